"""The operators that come with ERDOS."""

from broker_runtime.dialects.erdos.operators import map, window

__all__ = ["map", "window"]
