"""Loads a brick, be it one of ours or written for another system."""

import sys
from pathlib import Path
from typing import Any

from broker_runtime import foreign
from broker_runtime.engine.step.loading import Entry, import_entry, pick_brick


def load_brick(entry: Entry, folder: Path) -> Any:
    """The brick's function or class. What the user's module raises is passed on."""
    foreign.install()
    module = import_entry(entry, folder)
    if "pyleus" in sys.modules and not entry.name:
        from broker_runtime.foreign.pyleus.main_block import component_in

        if component := component_in(module):
            return component
    return with_host(pick_brick(module, entry.name))


def with_host(brick: Any) -> Any:
    """A Titan 0.1 brick is a bare function, and so has no base class that names its host."""
    if getattr(brick, "__name__", "") == "do_brick_processing":
        from broker_runtime.foreign.titanfe.host import TitanHost

        brick.COMPOSER_HOST = TitanHost
    return brick
