"""Takes what a driver defined, lambdas included, to the component that runs it.

The driver never runs there. Its classes and functions travel by value, into a module that stands for it.
"""

import base64
import inspect
import io
import os
import pickle
import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from broker_runtime.foreign.erdos.operator import Operator, OperatorConfig

MAIN = "__main__"
_replaced: list[ModuleType] = []


@dataclass
class Recipe:
    operator: type[Operator]
    config: OperatorConfig
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)
    reads: int = 0
    writes: int = 0
    plain: list[int] = field(default_factory=list)  # the inputs that bricks or brokers feed


def pack(brick: Any) -> tuple[bytes, set[str]]:
    """`brick` is a Recipe, or a brick's function or class. Also returns the modules that it refers to."""
    driver = vars(sys.modules[MAIN])
    # Any of these may turn up in a message, which names its class.
    classes = {name: it for name, it in driver.items() if _is_drivers(it) and _is_data_class(it)}
    packer = _Packer()
    return packer.packed((driver.get("__file__", ""), classes, brick)), packer.modules


def unpack(text: str, file: str, ports: tuple[str, ...] = ()) -> Any:
    """The brick. `file` is the generated module that calls this."""
    _stand_in_for_composer()
    _replaced.append(sys.modules[MAIN])
    driver = sys.modules[MAIN] = ModuleType(MAIN)
    unpickler = _Unpacker(io.BytesIO(base64.b64decode(text)))
    original, classes, brick = unpickler.load()
    vars(driver).update(classes)
    # This path lies in the component's folder, so the globals count as state, and still leads to the driver.
    here = Path(file).parent
    driver.__file__ = f"{here}/{os.path.relpath(original, here)}" if Path(original).is_file() else file
    if not isinstance(brick, Recipe):
        if brick.__module__ not in sys.modules:  # it came by value, as a lambda does
            brick.__module__ = MAIN
        declaring = brick if inspect.isclass(brick) else sys.modules[brick.__module__]
        declaring.PORTS = [*getattr(declaring, "PORTS", ()), *ports]  # type: ignore[union-attr]
        return brick
    from broker_runtime.foreign.erdos.host import OperatorHost

    definitions = {f"driver {name}": it for name, it in vars(driver).items() if _is_drivers(it)}
    if _is_drivers(brick.operator):
        vars(driver).setdefault(brick.operator.__name__, brick.operator)
    return type("Brick", (), {"COMPOSER_HOST": OperatorHost, "RECIPE": brick, "DEFINITIONS": definitions})


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self.modules: set[str] = set()
        self._globals: dict[str, Any] = {}
        self._classes: Counter[str] = Counter()
        self.globals_ref[id(vars(sys.modules[MAIN]))] = self._globals

    def packed(self, value: Any) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def persistent_id(self, value: Any) -> str | None:
        return MAIN if value is self._globals else None

    def reducer_override(self, value: Any) -> Any:
        if inspect.ismodule(value):
            self.modules.add(value.__name__)
        elif inspect.isclass(value) or inspect.isroutine(value):
            self.modules.add(getattr(value, "__module__", None) or MAIN)
        reduced = super().reducer_override(value)
        if not inspect.isclass(value) or reduced is NotImplemented:
            return reduced
        # cloudpickle tells classes apart by a random id, which would make every build a new image.
        self._classes[value.__qualname__] += 1
        steady = f"{value.__qualname__} {self._classes[value.__qualname__]}"
        arguments = (steady if type(it) is str and re.fullmatch("[0-9a-f]{32}", it) else it for it in reduced[1])
        return reduced[0], tuple(arguments), *reduced[2:]


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, name: Any) -> dict[str, Any]:
        return vars(sys.modules[MAIN])


def _is_drivers(value: Any) -> bool:
    return (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__ == MAIN


def _is_data_class(value: Any) -> bool:
    if not inspect.isclass(value) or issubclass(value, Operator) or hasattr(value, "process"):
        return False
    try:
        _Packer().packed(value)
    except Exception:
        return False
    return True


def _stand_in_for_composer() -> None:
    """An image holds the runtime alone, but the user's code names the API `composer.flow`."""
    if "composer" not in sys.modules and not find_spec("composer"):
        sys.modules["composer"] = ModuleType("composer")
    sys.modules.setdefault("composer.flow", sys.modules["broker_runtime.foreign.erdos"])
