"""System libraries that popular wheels link against, which this machine may have and a slim base does not."""

from composer.build.images import store
from composer.build.images.image import Image
from composer.build.images.layers import Layer
from composer.build.images.survey import members

PACKAGES = {
    "libgomp.so.1": "libgomp1",
    "libexpat.so.1": "libexpat1",
    "libGL.so.1": "libgl1",
    "libglib-2.0.so.0": "libglib2.0-0",
}


def missing_packages(base: Image, dependencies: list[Layer]) -> list[str]:
    """Debian's, for those that something among the `dependencies` names and no layer has."""
    needed = {name for layer in dependencies for name in _look_into(layer, reads=True)[1]}
    present = {name for layer in (*base.layers, *dependencies) if needed for name in _look_into(layer, reads=False)[0]}
    return sorted(PACKAGES[name] for name in needed - present)


def _look_into(layer: Layer, reads: bool) -> tuple[list[str], list[str]]:
    """Those that it has, and those that it needs."""

    def look() -> tuple[list[str], list[str]]:
        present, needed = set(), set[str]()
        for name, file in members(layer):
            present.add(last := name.rpartition("/")[2])
            tail = b""
            while reads and file and ".so" in last and (chunk := file.read(store.CHUNK)):
                needed.update(it for it in PACKAGES if b"\0%b\0" % it.encode() in tail + chunk)
                tail = chunk[-32:]
        return sorted(present & PACKAGES.keys()), sorted(needed)

    return store.remember(("libraries", layer.diff_id, reads), tuple[list[str], list[str]], look)
