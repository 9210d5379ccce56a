"""Imports grpc, but leaves its asynchronous half, with asyncio and ssl, until something uses that.

They cost each process some 5 MiB. grpc has no switch for this, so import this module before it.
"""

import importlib
import sys
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)


def _import_grpc() -> None:
    deferred = [_Deferred(name) for name in ("asyncio", "grpc.aio") if name not in sys.modules]
    sys.modules.update({module.__name__: module for module in deferred})
    try:
        importlib.import_module("grpc")
    finally:
        for module in deferred:
            module.withdraw()


_import_grpc()
