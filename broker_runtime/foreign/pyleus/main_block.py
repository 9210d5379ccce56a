"""A topology names a module, and only that module's `__main__` block says which class it runs."""

import ast
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from broker_runtime.foreign.pyleus.host import LOGGING_CONFIG, started
from broker_runtime.foreign.pyleus.storm.component import Component


def component_in(module: ModuleType) -> type | None:
    """None where the module has nothing to do with Pyleus."""
    classes = [value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Component)]
    if not classes:
        return None
    if not hasattr(module, "__component__"):
        own = [value for value in classes if value.__module__ == module.__name__]
        likely = [type(made) for made in started if type(made) in own] or own  # `run` may have no guard around it
        found = _run_main_block(module) or (likely[0] if len(likely) == 1 else None)
        vars(module)["__component__"] = found
    component: type | None = module.__component__
    return component


def _run_main_block(module: ModuleType) -> type | None:
    file = Path(module.__file__ or "")
    tree = ast.parse(file.read_bytes())
    guarded = [step for node in tree.body if _is_main_guard(node) for step in getattr(node, "body", ())]
    before, arguments, sys.argv = len(started), sys.argv, [str(file)]
    try:
        with _own_logging():
            exec(compile(ast.Module(guarded, []), file, "exec"), vars(module))
    except SystemExit:
        if len(started) == before:
            raise
    finally:
        sys.argv = arguments
    return type(started[-1]) if len(started) > before else None


def _is_main_guard(node: Any) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


@contextmanager
def _own_logging() -> Iterator[None]:
    """`basicConfig` does nothing beside the runner's handler. Where a module logs elsewhere, ours keeps warnings."""
    root = logging.getLogger()
    ours, root.handlers = root.handlers, []
    try:
        yield
        if config := os.environ.get(LOGGING_CONFIG):
            from logging.config import fileConfig

            fileConfig(next(path for folder in sys.path if (path := Path(folder, config)).is_file()), None, False)
    finally:
        on_console = any(getattr(handler, "stream", None) is sys.stderr for handler in root.handlers)
        theirs = [handler for handler in root.handlers if getattr(handler, "stream", None) is not sys.stderr]
        for handler in ours if theirs and not on_console else ():
            handler.setLevel(logging.WARNING)
        # Ours stands in for their console, as it keeps secrets out.
        root.handlers = ours + theirs
