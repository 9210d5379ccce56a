"""The API of ERDOS 0.3, with additions for bricks, brokers and sinks. Scripts import it as `composer.flow`."""

import logging

from broker_runtime.foreign.erdos import operators, utils
from broker_runtime.foreign.erdos.graph import (
    ExtractStream,
    IngestStream,
    LoopStream,
    NodeHandle,
    brick,
    broker,
    configure,
    connect,
    reset,
    run,
    run_async,
    sink,
)
from broker_runtime.foreign.erdos.message import Message, StreamClosed, WatermarkMessage
from broker_runtime.foreign.erdos.operator import Operator, OperatorConfig
from broker_runtime.foreign.erdos.profiling import Profile, profile, profile_method
from broker_runtime.foreign.erdos.streams import ReadStream, WriteStream, add_watermark_callback
from broker_runtime.foreign.erdos.timestamp import Timestamp

logger = logging.getLogger("erdos")

__all__ = [
    "ExtractStream", "IngestStream", "LoopStream", "Message", "NodeHandle", "Operator", "OperatorConfig", "Profile",
    "ReadStream", "StreamClosed", "Timestamp", "WatermarkMessage", "WriteStream", "add_watermark_callback", "brick",
    "broker", "configure", "connect", "logger", "operators", "profile", "profile_method", "reset", "run", "run_async",
    "sink", "utils",
]  # fmt: skip
