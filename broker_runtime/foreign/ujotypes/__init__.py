"""Titan's value types, in pure Python. A container is a view of the plain packet, so the edge costs no conversion."""

from broker_runtime.foreign.ujotypes.tools.ujo_to_python import ujo_to_python
from broker_runtime.foreign.ujotypes.variants import *  # noqa: F403
from broker_runtime.foreign.ujotypes.variants import __all__ as _variants

__all__ = ["ujo_to_python"]
__all__ += _variants
