"""Keeps one solution's images in the engine current."""

from composer.images.assemble import Assembled
from composer.images.base import HOST, LOCAL_BASES, local_name
from composer.images.engine import Engine
from composer.images.progress import say


class Loader:
    def __init__(self, engine: Engine, prefix: str) -> None:
        self._engine, self._prefix = engine, prefix
        self._present = engine.names(f"{prefix}/*", LOCAL_BASES)
        self._unseen = set(self._present)

    def load(self, name: str, built: Assembled) -> None:
        # The generated Dockerfile starts from the host base by this name.
        base = {local_name(built.base.image): built.base.image} if built.base.name == HOST else {}
        for wanted, image in (base | {name: built.image}).items():
            if wanted not in self._present:
                say(f"Loading {wanted}")
                self._learn_layers(built.base.origin)
                self._engine.load(wanted, image)
                self._present.add(wanted)

    def remove_all_but(self, names: set[str]) -> None:
        for name in self._present - names:
            if name.startswith(f"{self._prefix}/"):
                self._engine.remove(name)

    def _learn_layers(self, base: str) -> None:
        for name in {base, *self._unseen}:
            self._engine.inspect(name)
        self._unseen.clear()
