"""From a recipe to an image: base, dependencies, runtime, baked files, component."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from composer.build.images import store
from composer.build.images.base import Base, Bases
from composer.build.images.bytecode import Compiler, compiler_for
from composer.build.images.dependencies import is_index_wheel, other_layer, wheel_layers
from composer.build.images.image import Image
from composer.build.images.layers import Folder, Layer, fingerprint, write_layer
from composer.build.images.layout import COMPONENT, RUNTIME
from composer.build.images.libraries import missing_packages
from composer.build.images.lock import Lock, Pin
from composer.build.images.platforms import MACHINES
from composer.build.images.progress import say
from composer.build.images.recipe import SITE_HOOK, ImageRecipe, apt_command, runtime_files, runtime_stamps
from composer.build.images.requirements import Requirements
from composer.build.images.survey import stdlib_bytecode, survey
from composer.errors import UsageError


@dataclass(frozen=True)
class Assembled:
    image: Image
    base: Base
    requirements: Requirements
    wheels: list[Pin]
    other_packages: list[Layer]


class Assembler:
    def __init__(self, root: Path, lock: Lock, base_image: str = "") -> None:
        self._root, self._lock, self._base_image = root, lock, base_image
        self._bases = Bases(lock)

    def assemble(self, recipe: ImageRecipe, architecture: str) -> Assembled:
        part = recipe.part
        plain = self._bases.find(part.base_image or self._base_image, part.python, architecture)
        base = _with_system_packages(plain, part.system_packages, part.name) if part.system_packages else plain
        compiler = compiler_for(base.python)
        platform = f"{MACHINES[architecture]}-{survey(plain.image).libc}"
        needs = Requirements(
            part.name, part.requirements, recipe.runtime_requirements, self._root, base.python, platform
        )
        pins = needs.pins(self._lock)
        wheels = [pin for pin in pins if is_index_wheel(pin)]
        others = [other_layer(needs, pin, base, compiler) for pin in pins if not is_index_wheel(pin)]
        unpacked = wheel_layers(needs, wheels, compiler.for_libraries())
        if part.requirements and (missing := missing_packages(base.image, [*unpacked, *others])):
            say(
                f"{part.name}: its requirements name libraries that {plain.name} lacks. "
                f'If it then fails to import them, add "system_packages": {json.dumps(missing)}.'
            )
        layers = (
            *base.image.layers,
            *stdlib_bytecode(plain.image, compiler),
            *unpacked,
            *others,
            _runtime_layer(compiler.for_libraries()),
            *([_baked_layer(recipe)] if recipe.baked else []),
            _component_layer(recipe, compiler),
        )
        return Assembled(Image(architecture, _settings(recipe, base), layers), plain, needs, wheels, others)


def _with_system_packages(base: Base, packages: Sequence[str], component: str) -> Base:
    if not survey(base.image).apt:
        raise UsageError(
            f'{component} has "system_packages", but its base ({base.name}) has no apt-get. '
            'Name a Debian or Ubuntu image as its "base_image".'
        )

    def install() -> Image:
        from composer.build.images.builder import install_system_packages

        return install_system_packages(base.image, packages, component)

    return replace(base, image=store.remember(("system", base.image.id, apt_command(packages)), Image, install))


def _settings(recipe: ImageRecipe, base: Base) -> dict[str, object]:
    own = recipe.own_settings(base)
    env = [f"{name}={value}" for name, value in (base.image.env | own["Env"]).items()]
    return {**own, "Env": env, "Labels": (base.image.settings.get("Labels") or {}) | own["Labels"]}


def _runtime_layer(compiler: Compiler) -> Layer:
    def make() -> Layer:
        files = {f"{RUNTIME}/{name}": entry for name, entry in (runtime_files() | SITE_HOOK).items()}
        return write_layer("Composer's runtime", compiler.with_bytecode(files))

    def by_content() -> Layer:
        return store.remember(("runtime", fingerprint(runtime_files()), compiler.version), Layer, make)

    return store.remember(("runtime", runtime_stamps(), compiler.version), Layer, by_content)


def _baked_layer(recipe: ImageRecipe) -> Layer:
    # Models are too large to read at every build.
    stamps = [(name, str(path), path.stat().st_ctime_ns, path.stat().st_size) for name, path in recipe.baked.items()]
    return store.remember(("baked", stamps), Layer, lambda: write_layer("files", recipe.baked))


def _component_layer(recipe: ImageRecipe, compiler: Compiler) -> Layer:
    code = {f"{COMPONENT}/{name}": path for name, path in recipe.code.items()}
    folders = {recipe.workdir: Folder(), **dict.fromkeys(recipe.volumes, Folder(0o1777))}

    def make() -> Layer:
        return write_layer("component", {**folders, **compiler.with_bytecode(code, checked=True)})

    return store.remember(("component", fingerprint(code), folders, compiler.version), Layer, make)
