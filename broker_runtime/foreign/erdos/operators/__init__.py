"""The operators that come with ERDOS."""

from broker_runtime.foreign.erdos.operators import map, window

__all__ = ["map", "window"]
