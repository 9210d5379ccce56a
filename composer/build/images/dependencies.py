"""The layers of a component's requirements.

The runtime's own come first, as all images share them. Each large package has a layer to itself, so that NumPy is
compiled, stored and sent once however many sets of requirements hold it.
"""

import re
import tempfile
from collections.abc import Collection
from pathlib import Path

from composer.build.images import store
from composer.build.images.base import HOST, Base
from composer.build.images.bytecode import Compiler
from composer.build.images.distributions import Distribution, normal_name, read_distributions
from composer.build.images.layers import Layer, write_layer
from composer.build.images.layout import PACKAGES
from composer.build.images.lock import Pin
from composer.build.images.platforms import host_architecture
from composer.build.images.progress import say
from composer.build.images.requirements import Requirements, UvFailed
from composer.errors import UsageError
from composer.folders import RUNTIME_REQUIREMENTS
from composer.spec.own_files import public_files

_LARGE = 10 << 20
_MOST_LAYERS = 30  # engines stack about 125
_OF_THE_RUNTIME = {normal_name(re.split(r"[^\w.-]", line)[0]) for line in RUNTIME_REQUIREMENTS}


def is_index_wheel(pin: Pin) -> bool:
    return not pin.source and not pin.source_only


def wheel_layers(requirements: Requirements, pins: Collection[Pin], compiler: Compiler) -> list[Layer]:
    by_name = {pin.name: pin for pin in pins}
    target = (requirements.python, requirements.platform, compiler.version)

    def layer(group: list[Distribution]) -> Layer:
        title = ", ".join(f"{it.name} {by_name[it.name].version}" for it in group)
        inputs = ("wheels", [by_name[it.name] for it in group], target)
        return store.remember(inputs, Layer, lambda: _layer(title, group, compiler))

    def make() -> list[Layer]:
        say(f"Unpacking {len(pins)} packages for {requirements.component}")
        with tempfile.TemporaryDirectory(dir=store.folder("drafts")) as folder:
            requirements.unpack(pins, Path(folder))
            return [layer(group) for group in _groups(read_distributions(Path(folder)))]

    return store.remember(("wheel set", pins, target), list[Layer], make)


def other_layer(requirements: Requirements, pin: Pin, base: Base, compiler: Compiler) -> Layer:
    """A package that comes as source, or from a path or URL."""

    def make() -> Layer:
        say(f"Building {pin.name} for {requirements.component}")
        with tempfile.TemporaryDirectory(dir=store.folder("drafts")) as folder:
            return _layer(f"{pin.name} {pin.version}".strip(), _build(requirements, pin, base, Path(folder)), compiler)

    path = requirements.local_path(pin)
    inputs = (pin, _code_stamps(path) if path else (), base.image.id, requirements.platform, compiler.version)
    return store.remember(("package", *inputs), Layer, make)


def _build(requirements: Requirements, pin: Pin, base: Base, folder: Path) -> list[Distribution]:
    """Pure Python is the same wherever it is built. Native code must be built against the base's own libraries."""
    architecture, reason = base.image.architecture, ""
    try:
        requirements.unpack([pin], folder / "host")
        built = read_distributions(folder / "host")
        if base.name == HOST or not pin.source_only or all(distribution.is_pure for distribution in built):
            return built
    except UvFailed as error:
        if base.name == HOST or not pin.source_only:
            raise
        reason = f"\n{error}"
    if architecture != host_architecture():
        raise UsageError(
            f"{requirements.component}: {pin.name} has no wheel for linux/{architecture} and Python "
            f"{requirements.python}, and its source cannot be built for it here. Choose a version that has one, "
            f"or build on an {architecture} machine.{reason}"
        )
    from composer.build.images.builder import build_package

    return read_distributions(build_package(requirements, pin, base, folder / "engine"))


def _groups(distributions: list[Distribution]) -> list[list[Distribution]]:
    ours = [it for it in distributions if it.name in _OF_THE_RUNTIME]
    theirs = [it for it in distributions if it.name not in _OF_THE_RUNTIME]
    large = {it.name for it in sorted(theirs, key=lambda it: -it.size)[:_MOST_LAYERS] if it.size >= _LARGE}
    groups = [ours, *([it] for it in theirs if it.name in large), [it for it in theirs if it.name not in large]]
    return [group for group in groups if group]


def _layer(title: str, group: list[Distribution], compiler: Compiler) -> Layer:
    files = {f"{PACKAGES}/{name}": entry for distribution in group for name, entry in distribution.files.items()}
    return write_layer(title, compiler.with_bytecode(files))


def _code_stamps(path: Path) -> list[tuple[str, int]]:
    files = public_files(path).items()
    made_by_building = r"(build|dist)/|.*\.egg-info/"
    return [(str(file), file.stat().st_ctime_ns) for name, file in files if not re.match(made_by_building, name)]
