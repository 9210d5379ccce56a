"""The cache of a brick that a test runs."""

import inspect
import sys
from pathlib import Path
from typing import Any

from broker_runtime.data.blueprint import Caching
from broker_runtime.engine.step.shape import Shape, host_of
from composer.check.caching import caching_of
from composer.check.plan import Part
from composer.check.sources import find_code, staged_name
from composer.errors import UsageError
from composer.spec.keys import CacheKeys


def caching_for(brick: Any, shape: Shape, has_packets: bool) -> Caching:
    module = sys.modules.get(brick.__module__)
    if "<" in brick.__qualname__ or id(getattr(module, brick.__name__, None)) != id(brick):
        raise UsageError("A cache goes by the brick's text, so define the brick at the top of a module.")
    if not has_packets or host_of(brick) or (shape.batch and not shape.aligned):
        raise UsageError("Only a brick that takes packets one by one, or in ALIGNED batches, can have a cache.")
    code = find_code(Path.cwd(), f"{inspect.getfile(inspect.unwrap(brick))}:{brick.__name__}")
    sources = dict(sorted((staged_name(code.root, file), file) for file in code.files))
    return caching_of(code, Part("brick", code.entry, sources), CacheKeys())
