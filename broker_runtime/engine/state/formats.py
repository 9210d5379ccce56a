"""The versions of saved state, and how an earlier one is read. A pickle names modules, so a move is a new version.

1  A bare pickle, from release 0.1.0.
2  A header, and the modules where they are now.
"""

import importlib
import io
import pickle
from typing import Any

from broker_runtime.errors import RunError

FORMAT_VERSION = 2
_MAGIC = b"STATE"
HEADER = _MAGIC + bytes([FORMAT_VERSION])

_RUNTIME = "broker_runtime."
_MOVED_SINCE_1 = {
    "codec": "data.codec",
    "dead_letters": "data.dead_letters",
    "dialects": "foreign",
    "library": "builtin.bricks",
    "schema.types": "api.types",
    "schema": "data.schema",
    "state": "engine.state",
    "times": "data.times",
}


def load(data: bytes) -> Any:
    if not data.startswith(_MAGIC):
        return load_format_1(data)
    version = data[len(_MAGIC)]
    if version > FORMAT_VERSION:
        raise RunError(
            f"Its saved state has format {version}, and this Composer reads up to {FORMAT_VERSION}. "
            "Upgrade Composer, or start with --fresh to discard it."
        )
    return pickle.loads(memoryview(data)[len(HEADER) :])


def load_format_1(data: bytes) -> Any:
    return _Format1(io.BytesIO(data)).load()


class _Format1(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name == "subimport":  # a module that a lambda uses
            return lambda used: importlib.import_module(_present_name(used))
        return super().find_class(_present_name(module), name)


def _present_name(module: str) -> str:
    for old, new in _MOVED_SINCE_1.items():
        if f"{module}.".startswith(f"{_RUNTIME}{old}."):
            return module.replace(_RUNTIME + old, _RUNTIME + new, 1)
    return module
