"""Spouts, bolts and tuples."""

from broker_runtime.api.brick import DEFAULT_STREAM
from broker_runtime.foreign.pyleus.storm.bolt import Bolt, SimpleBolt
from broker_runtime.foreign.pyleus.storm.component import LOG_DEBUG, LOG_ERROR, LOG_INFO, LOG_TRACE, LOG_WARN
from broker_runtime.foreign.pyleus.storm.spout import Spout
from broker_runtime.foreign.pyleus.tuples import StormTuple, is_heartbeat, is_tick

__all__ = [
    "DEFAULT_STREAM", "LOG_DEBUG", "LOG_ERROR", "LOG_INFO", "LOG_TRACE", "LOG_WARN", "Bolt", "SimpleBolt", "Spout",
    "StormTuple", "StormWentAwayError", "is_heartbeat", "is_tick",
]  # fmt: skip


class StormWentAwayError(Exception):
    """Never raised."""
