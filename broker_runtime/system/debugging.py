"""What `breakpoint()` and a failed call do in a run: nothing much, or under `--debug`, give a prompt."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from broker_runtime.system.process import RUNNERS_POOL, leave

SWITCH = "COMPOSER_HAS_TERMINAL"
ADVICE = "A debugger needs the terminal, which `compose run --debug` gives to the bricks."

originals: dict[str, str] = {}  # the user's own files, by the staged copies that are shown as them
_post_mortem: list[Callable[[BaseException], None]] = []


def pass_over_breakpoints() -> None:
    if _hook_is_ours_to_set():
        sys.breakpointhook = lambda *_, **__: _say_once()


def debug(root: Path, staged: Collection[Path]) -> None:
    """An editor's debugger is left to itself, and only needs to see the files that it has open."""
    threading.Thread(target=_end_with, args=(os.getppid(),), name=f"{RUNNERS_POOL} parent", daemon=True).start()
    sys.path_hooks.insert(0, lambda folder: _finder(folder, root, staged))
    sys.path_importer_cache.clear()
    if "pydevd" in sys.modules:
        return
    from broker_runtime.system import prompt

    if _hook_is_ours_to_set():
        sys.breakpointhook = prompt.stop_here
    if os.isatty(0):
        _post_mortem.append(prompt.examine)


def post_mortem(error: BaseException) -> None:
    for examine in _post_mortem:
        examine(error)


def _end_with(parent: int) -> None:
    """It is in no process group that would be ended for it."""
    while os.getppid() == parent:
        time.sleep(0.5)
    leave(1)


def _hook_is_ours_to_set() -> bool:
    return sys.breakpointhook is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT")


@cache
def _say_once() -> None:
    logging.warning("breakpoint() is passed over. %s", ADVICE)


def _finder(folder: str, root: Path, staged: Collection[Path]) -> FileFinder:
    apps = [it for it in staged if Path(folder).is_relative_to(it)]
    if not apps:
        raise ImportError("It is none of the user's.")

    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> Any:
            parts = (".." if part == "_up" else part for part in Path(self.path).relative_to(apps[0]).parts)
            if Path(original := os.path.normpath(root.joinpath(*parts))).is_file():
                originals[self.path] = original
            return self.source_to_code(self.get_data(self.path), originals.get(self.path, self.path))

    return FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES), (Loader, [".py"]))
