"""Completes `build/COMPONENT/` as a context that `docker build` takes as it is."""

import json
import re
from pathlib import Path

from composer.build.images import layout, store
from composer.build.images.assemble import Assembled
from composer.build.images.layers import Layer
from composer.build.images.recipe import SITE_HOOK, ImageRecipe, apt_command, runtime_files
from composer.build.images.requirements import without_credentials
from composer.folders import TEMPLATES
from composer.generated import NOTICE, sync_folder, write_generated

_ADDED = "image"  # the folder of all that goes into the image beside the component's code, laid out as it is there


def write_context(recipe: ImageRecipe, built: Assembled) -> None:
    dockerfile = recipe.context / "Dockerfile"
    # Of the component's own code, the last layer, only the names show in what is written here.
    inputs = (built.image.layers[:-1], built.image.settings, sorted(recipe.code), built.base.origin)
    stamp = store.key_of(*inputs, _requirements(built), (TEMPLATES / "Dockerfile.j2").read_bytes())[:16]
    parts = ("requirements.txt", _ADDED, ".dockerignore")
    if all((recipe.context / name).exists() for name in ("Dockerfile", *parts)) and stamp in dockerfile.read_text():
        return
    added: dict[str, bytes | Path] = {
        f"{layout.RUNTIME}/{name}": it for name, it in (runtime_files() | SITE_HOOK).items()
    }
    for layer in built.other_packages:
        added |= _unpacked(layer)
    sync_folder(recipe.context / _ADDED, {**added, **recipe.baked})
    write_generated(recipe.context / "requirements.txt", _listing(_requirements(built)))
    write_generated(
        recipe.context / ".dockerignore", _listing(["**/.composer-files.json", "**/__pycache__", "**/.env"])
    )
    write_generated(dockerfile, _dockerfile(recipe, built, stamp))


def _listing(lines: list[str]) -> str:
    return "\n".join((f"# {NOTICE}", *lines, ""))


def _requirements(built: Assembled) -> list[str]:
    remote = [without_credentials(line) for line in built.requirements.index_options if re.search("https?://", line)]
    return [*remote, *map(built.requirements.line, built.wheels)]


def _unpacked(layer: Layer) -> dict[str, bytes]:
    import tarfile

    with tarfile.open(layer.blob.path) as tar:
        files = ((member.name, tar.extractfile(member)) for member in tar if not member.name.endswith(".pyc"))
        return {name: file.read() for name, file in files if file}


def _dockerfile(recipe: ImageRecipe, built: Assembled, stamp: str) -> str:
    import jinja2

    settings = recipe.own_settings(built.base)
    packages = recipe.part.system_packages
    tops = sorted({name.partition("/")[0] for name in recipe.code})
    kept = sorted({f"/{layout.HOME}", *(f"/{name.partition('/')[0]}" for name in recipe.baked)})
    template: jinja2.Template = jinja2.Template((TEMPLATES / "Dockerfile.j2").read_text(), keep_trailing_newline=True)
    return template.render(
        notice=NOTICE,
        stamp=stamp,
        base=built.base.origin,
        system_packages=f"RUN {apt_command(packages)}\n" if packages else "",
        layout=layout,
        added=_ADDED,
        copy_code="".join(f"COPY {json.dumps([top, f'/{layout.COMPONENT}/{top}'])}\n" for top in tops),
        kept=" ".join(kept),
        copy_kept="\n".join(f"COPY --from=build {folder} {folder}" for folder in kept),
        make_volumes="".join(f"RUN mkdir -p -m 1777 /{folder}\n" for folder in recipe.volumes),
        env=_pairs(settings["Env"]),
        labels=_pairs(settings["Labels"]),
        settings=settings,
        port=next(iter(settings["ExposedPorts"])),
        health_check=json.dumps(layout.HEALTH_CHECK),
        command=json.dumps(recipe.command),
    )


def _pairs(values: dict[str, str]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\$]', r"\\\g<0>", re.sub(r"[\r\n]", " ", text)) + '"'

    return " \\\n    ".join(f"{quoted(key)}={quoted(value)}" for key, value in values.items())
