"""The names of other systems' packages, such as `titanfe`. Each subpackage here answers to its own bare name.

They are importable only once `install` is called, which happens where a brick is loaded and nowhere else.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

NAMES = ("erdos", "pyleus", "titanfe", "ujotypes")


def install() -> None:
    if _ALIASES not in sys.meta_path:
        sys.meta_path.insert(0, _ALIASES)


class _Aliases:
    """`titanfe.brick` is the very module `broker_runtime.foreign.titanfe.brick`, so saved state loads under either."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in NAMES or not importlib.util.find_spec(f"{__name__}.{name}"):
            return None
        loader: Any = self
        return ModuleSpec(name, loader)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"{__name__}.{module.__name__}")


_ALIASES = _Aliases()
