"""`compose bundle`: a folder that runs on a machine with Docker alone."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from broker_runtime.data.blueprint import Mount, Node
from broker_runtime.system.bundled import LAST_FILE
from broker_runtime.system.variables import REFERENCE
from composer.build.images.progress import say
from composer.build.images.recipe import baked_mounts
from composer.check.mounts import has_variable, on_host
from composer.check.plan import Plan
from composer.deploy.description.bundle import PRIVATE, describe_bundle
from composer.deploy.description.service import Config, Data, Deployment, Scratch, Secret, Stored
from composer.deploy.docker import compose
from composer.errors import UsageError
from composer.generated import listed_files, sync_folder
from composer.spec.books import refuse_books
from composer.spec.document import shown
from composer.spec.own_files import is_made, public_files
from composer.workflows.build import Build, BuildSettings, write_archive
from composer.workflows.push import say_platforms, send

IMAGES = "images.tar"


def bundle(path: Path, settings: BuildSettings, registry: str = "", tags: Sequence[str] = ()) -> str:
    """Returns what to do next."""
    refuse_books(path)
    assert settings.out
    out = settings.out.absolute()
    _check_folder(out)
    job = Build(path, replace(settings, out=None), "bundle")
    plan = job.subject
    assert isinstance(plan, Plan)
    inputs = dict(_inputs(plan, out))
    archive = job.out / IMAGES
    images = send(job, registry, tags) if registry else write_archive(job, archive)
    if not registry:
        say(f"Wrote the images to {IMAGES}")
        say_platforms(job.images())
    deployment = describe_bundle(plan, images, out)
    configs = {config.file: config.content for config in deployment.mounted(Config)}
    sync_folder(out, {**inputs, **_placeholders(deployment), **configs, **({} if registry else {IMAGES: archive})})
    archive.unlink(missing_ok=True)
    compose.write_document(deployment, out)
    return "\n".join([f"Wrote {shown(out)}. To run it, in a copy of that folder:", *_next_steps(plan, bool(registry))])


def _check_folder(out: Path) -> None:
    if (out / PRIVATE / "keys" / "member" / LAST_FILE).exists():
        raise UsageError(f"{shown(out)} has been run, and holds that deployment's keys. Give --out a new folder.")
    if out.exists() and any(out.iterdir()) and not listed_files(out):
        raise UsageError(f"{shown(out)} holds other files. Give --out a new folder.")


def _inputs(plan: Plan, out: Path) -> Iterator[tuple[str, Path]]:
    """The files that it reads, by path in the bundle. A path that starts with a variable is the other machine's."""
    for node in plan.blueprint.nodes:
        for mount in node.mounts:
            if mount in baked_mounts(plan, node) or mount.source.startswith("${"):
                continue
            _check_within(plan, node, mount)
            is_output = mount.writable and not (mount.prefix or node.kind == "service")  # a database is added to
            for found in () if is_output else _named_by(plan.root, mount):
                files = public_files(found)
                if found.is_file() and not files:
                    mend = "Start its path with a variable, and put it on the other machine yourself."
                    raise UsageError(f"{node.name}: {shown(found)} is a secret, which no bundle holds. {mend}")
                # The solution's own folder also holds what builds and runs have left.
                within = (Path(found, it) for it in files if found != plan.root or not is_made(found / it, found))
                yield from ((os.path.relpath(it, plan.root), it) for it in within if not it.is_relative_to(out))


def _check_within(plan: Plan, node: Node, mount: Mount) -> None:
    if mount.source.startswith(("/", "~")) or os.path.normpath(mount.source).partition("/")[0] == "..":
        raise UsageError(
            f"{plan.file.name}: {node.name}.{mount.setting} is outside the solution's folder, and a bundle holds "
            "no path of this machine. Move it into the folder, or start the path with a variable such as ${DATA}."
        )


def _named_by(root: Path, mount: Mount) -> list[Path]:
    """A variable may come to name any of them."""
    pattern = f"{glob.escape(mount.source)}/{mount.rest}" if mount.rest else glob.escape(mount.source)
    if not has_variable(pattern) and (exact := on_host(root, f"{mount.source}/{mount.rest}")).exists():
        pattern = glob.escape(os.path.relpath(exact, root))
    pattern = REFERENCE.sub("*", pattern) + ("*" if mount.prefix else "")  # with a database's log
    return [root / it for it in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207


def _placeholders(deployment: Deployment) -> dict[str, bytes]:
    """Docker would make a missing folder as root, and not every way to copy keeps an empty one."""
    folders = [it.folder for it in deployment.mounted(Stored)] + [it.folder for it in deployment.mounted(Secret)]
    folders += [it.folder for it in deployment.mounted(Scratch) if it.folder]
    folders += [on_host(it.root, it.source) for it in deployment.mounted(Data) if it.writable and "${" not in it.source]
    return {os.path.relpath(folder / ".keep", deployment.root): b"" for folder in folders}


def _next_steps(plan: Plan, pushed: bool) -> Iterator[str]:
    if needed := sorted({name for _, name, default in plan.blueprint.variables if default is None}):
        yield f"# set {', '.join(needed)} in the shell or in .env"
    yield from [] if pushed else [f"docker load -i {IMAGES}"]
    yield "docker compose up"
