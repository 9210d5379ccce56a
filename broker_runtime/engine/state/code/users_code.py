"""The user's modules, and all that their text says. Each part is worked out when it is first asked for."""

import os
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from broker_runtime.engine.state.code.bindings import Binding, bindings_of
from broker_runtime.engine.state.code.caching import Caching
from broker_runtime.engine.state.code.drawing import Drawing
from broker_runtime.engine.state.code.source import Source
from broker_runtime.engine.state.code.writing import TRAINS, Writing
from broker_runtime.system.debugging import originals
from broker_runtime.system.owners import owner


def users_modules(folder: Path, known: dict[str, bool], package: str = "") -> dict[str, ModuleType]:
    """Those in `folder` or of `package`. `known` remembers the answer for each module, as there may be thousands."""
    within = os.path.join(folder, "")  # noqa: PTH118 (pathlib would take ten times as long)
    for name in sys.modules.keys() - known.keys():
        known[name] = False
        if "@" in name:  # one member's copy
            known[name] = name.partition("@")[2] == owner()
            continue
        with suppress(AttributeError, KeyError):
            # Asked in the usual way, a lazy module would load.
            file = object.__getattribute__(sys.modules[name], "__file__")
            is_ours = name.partition(".")[0] == "broker_runtime"
            is_inside = file.startswith(within) and "site-packages" not in file.removeprefix(within)
            known[name] = not is_ours and (is_inside or name.partition(".")[0] == package)
    return {name.partition("@")[0]: sys.modules[name] for name, own in known.items() if own and name in sys.modules}


class UsersCode:
    def __init__(
        self, modules: dict[str, ModuleType], options: Mapping[str, Any], secrets: Collection[str], launch: str
    ) -> None:
        self.modules = modules
        self._options, self._secrets, self._launch = options, secrets, launch

    def owns(self, definition: Any) -> bool:
        """For a class or a function."""
        return getattr(definition, "__module__", None) in self.modules

    @cached_property
    def files(self) -> set[str]:
        files = (module.__file__ or "" for module in self.modules.values())
        return {os.path.normpath(originals.get(file, file)) for file in files}

    @cached_property
    def source(self) -> Source:
        return Source(self.modules.values())

    @cached_property
    def trains(self) -> bool:
        return not TRAINS.isdisjoint(self.source.called)

    @cached_property
    def drawing(self) -> Drawing:
        return Drawing(self.source, self._bindings, self._options, self._secrets, self._launch)

    @cached_property
    def writing(self) -> Writing:
        return Writing(self.source, self._bindings)

    @cached_property
    def caching(self) -> Caching:
        return Caching(self.source, self._bindings, self.writing)

    @cached_property
    def _bindings(self) -> dict[str, list[Binding]]:
        return bindings_of(self.source)
