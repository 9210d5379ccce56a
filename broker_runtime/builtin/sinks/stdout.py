"""Prints each packet as one line of JSON."""

import sys
from typing import Any

from broker_runtime.api.plugin import Rejected, Settings, Sink
from broker_runtime.encoding.json_text import encode_lines
from broker_runtime.encoding.rows import sift
from broker_runtime.errors import RunError


class StdoutSink(Sink[Settings]):
    """Prints packets as they come, so some may be printed again after a crash."""

    SETTINGS = Settings
    STAGES = False

    def recover(self, receipt: Any) -> None:
        pass

    def write(self, packets: list[Any]) -> list[Rejected]:
        pieces, rejected = sift(packets, encode_lines)
        try:
            sys.stdout.buffer.writelines(pieces)
            sys.stdout.buffer.flush()
        except OSError as error:
            raise RunError(f"Cannot write to the standard output: {error.strerror}.") from None
        return rejected

    def stage(self) -> None:
        pass

    def publish(self, receipt: Any) -> None:
        pass


PLUGIN = StdoutSink
