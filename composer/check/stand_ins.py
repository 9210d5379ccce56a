"""Modules that stand in for libraries which only a brick's image has. The prober loads this, as it does the format.

Whatever is taken from one is a class that says nothing of a type, and that leaves a function it decorates as it is.
"""

import sys
from collections.abc import Collection, Iterator
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any


class _Unknown(type):
    STANDS_IN = True  # so no annotation is refused for it

    def __getattr__(cls, name: str) -> Any:
        # The brick's own subclasses must not seem to have every hook, nor a stand-in every protocol.
        if name.startswith("_") or cls is not Unknown:
            raise AttributeError(name)
        return cls

    def __call__(cls, *arguments: Any, **_: Any) -> Any:
        decorates = len(arguments) == 1 and isinstance(arguments[0], FunctionType | type)
        return arguments[0] if decorates else Unknown

    def __getitem__(cls, _: Any) -> Any:
        return cls

    def __iter__(cls) -> Iterator[Any]:
        return iter(())


class Unknown(metaclass=_Unknown):
    pass


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return Unknown


class _Importer:
    def __init__(self, modules: Collection[str]) -> None:
        self._prefixes = tuple(f"{module}." for module in modules)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if f"{name}.".startswith(self._prefixes) else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def stand_in_for(modules: Collection[str]) -> None:
    sys.meta_path.insert(0, _Importer(modules))
