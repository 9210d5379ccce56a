"""Flows written in Python: `from composer import flow as erdos`."""

from broker_runtime.foreign.erdos import *  # noqa: F403
from broker_runtime.foreign.erdos import __all__ as __all__
from broker_runtime.foreign.erdos import graph as _graph
from composer.flow.running import RunningFlow as _RunningFlow

_graph.launch = _graph.launch or _RunningFlow
