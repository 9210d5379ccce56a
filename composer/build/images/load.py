"""Keeps one solution's images in the engine current."""

from typing import TYPE_CHECKING

from composer.build.images import glance
from composer.build.images.assemble import Assembled
from composer.build.images.base import HOST, LOCAL_BASES, local_name
from composer.build.images.progress import say

if TYPE_CHECKING:
    from composer.build.images.engine import Engine


class ImageLoader:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        patterns = (f"{prefix}/*", LOCAL_BASES)
        seen = glance.image_names(*patterns)
        self._present = _engine().names(*patterns) if seen is None else seen
        self._unseen = set(self._present)

    def load(self, name: str, built: Assembled) -> None:
        # The generated Dockerfile starts from the host base by this name.
        base = {local_name(built.base.image): built.base.image} if built.base.name == HOST else {}
        for wanted, image in (base | {name: built.image}).items():
            if wanted not in self._present:
                say(f"Loading {wanted}")
                self._learn_layers(built.base.origin)
                _engine().load(wanted, image)
                self._present.add(wanted)

    def remove_all_but(self, names: set[str]) -> None:
        for name in self._present - names:
            if name.startswith(f"{self._prefix}/"):
                _engine().remove(name)

    def _learn_layers(self, base: str) -> None:
        for name in {base, *self._unseen}:
            _engine().inspect(name)
        self._unseen.clear()


def _engine() -> "Engine":
    from composer.build.images.engine import connect

    return connect(". With no engine, use `compose push` or --archive")
