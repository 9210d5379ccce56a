"""What spouts and bolts share."""

import logging
from typing import Any

from broker_runtime.foreign.pyleus.host import StormConfig, started

LOG_TRACE, LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR = range(5)
_LEVELS = (logging.DEBUG, logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)


class Component:
    OUTPUT_FIELDS: Any = None
    OPTIONS: Any = None

    options: dict[str, Any]
    conf: StormConfig
    context: dict[str, Any]
    _composer: Any  # its host

    def __init__(self, input_stream: Any = None, output_stream: Any = None) -> None:
        pass

    def initialize(self) -> None:
        pass

    def run(self) -> None:
        """Names this as its module's component. The runner takes it from there."""
        started.append(self)

    def log(self, msg: Any, level: int = LOG_INFO) -> None:
        self._composer.log.log(_LEVELS[level], "%s", msg)

    def log_trace(self, msg: Any) -> None:
        self.log(msg, LOG_TRACE)

    def log_debug(self, msg: Any) -> None:
        self.log(msg, LOG_DEBUG)

    def log_info(self, msg: Any) -> None:
        self.log(msg, LOG_INFO)

    def log_warn(self, msg: Any) -> None:
        self.log(msg, LOG_WARN)

    def log_error(self, msg: Any) -> None:
        self.log(msg, LOG_ERROR)

    def error(self, msg: Any) -> None:
        self.log(msg, LOG_ERROR)
