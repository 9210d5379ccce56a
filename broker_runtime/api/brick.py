"""The base class of a brick, and its line to the runner."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

DEFAULT_PORT = "A"
DEFAULT_STREAM = "default"
LONGEST_RETRY = 86400.0


class Retry(Exception):
    """Raise this to have the whole brick wait, as after HTTP 429. The packet is then tried again, however often."""

    def __init__(self, after: float = 1.0) -> None:
        self.after = min(max(float(after), 0.001), LONGEST_RETRY)
        super().__init__(f"again in {self.after:g} s")


def _refuse(packet: Any, cause: str) -> None:
    raise ValueError(cause)


class Adapter:
    """A brick's line to the runner."""

    def __init__(
        self, emit: Callable[[Any, str], None], log: logging.Logger, set_aside: Callable[[Any, str], None] = _refuse
    ) -> None:
        self._emit = emit
        self.log = log
        self.terminated = False
        self.stop_processing: Callable[[], None] | None = None
        self.set_aside = set_aside  # makes a dead letter of a packet, with its cause
        self.on_checkpoint: Callable[[], None] = lambda: None

    def emit_new_packet(self, value: Any, port: str | None = DEFAULT_PORT) -> None:
        """Send `value`, as it is now, from `port`. Any thread may call this."""
        self._emit(value, port or DEFAULT_PORT)

    def checkpoint(self) -> None:
        """In an inlet: its state covers exactly what it has sent. It goes on from here after a stop or a crash."""
        self.on_checkpoint()


def output_streams(declared: Any) -> dict[str, tuple[str, ...] | None]:
    """The field names by port, from any form that OUTPUT_FIELDS may take."""
    if declared is None:
        return {}
    streams = declared if isinstance(declared, Mapping) else {DEFAULT_STREAM: declared}
    return {
        DEFAULT_PORT if stream == DEFAULT_STREAM else stream: (
            None if fields is None else tuple(getattr(fields, "_fields", fields))
        )
        for stream, fields in streams.items()
    }


class BrickBase:
    """A brick with a life cycle. Define `process` or `process_batch`; all else is optional."""

    OPTIONS: Sequence[str] | Mapping[str, Any] = ()  # names, or names with their defaults
    PORTS: Sequence[str] = ()
    TRANSIENT: Sequence[str] = ()
    OUTPUT_FIELDS: Any = None

    # The runner sets these before `__init__`.
    adapter: Adapter
    parameters: dict[str, Any]
    conf: dict[str, Any]
    context: dict[str, Any]

    def __init__(self, adapter: Adapter, parameters: dict[str, Any] | None = None) -> None:
        self.adapter = adapter
        self.parameters = {} if parameters is None else parameters

    @property
    def options(self) -> dict[str, Any]:
        return self.parameters

    def setup(self) -> None:
        """Runs first in every process, so also after a crash; the saved state is put back after it."""

    def initialize(self) -> None:
        """Runs right after `setup`, and counts as part of it."""

    def finish(self) -> Any:
        """Runs once, when every input has ended. It may return, yield or emit packets."""

    def teardown(self) -> None:
        """Runs when the run ends or is stopped."""

    def on_tick(self) -> Any:
        """Runs as often as the component's `tick` says."""

    def on_watermark(self, time: Any) -> Any:
        """Runs after every packet whose event time is before `time`."""

    def emit(self, row: Sequence[Any], stream: str | None = None) -> None:
        """Send `row` as a packet whose field names are those in OUTPUT_FIELDS."""
        port = DEFAULT_PORT if stream in (None, DEFAULT_STREAM) else stream
        fields = output_streams(self.OUTPUT_FIELDS).get(port)
        if fields is None:
            raise ValueError(f'emit() needs OUTPUT_FIELDS for the stream "{stream or DEFAULT_STREAM}".')
        if isinstance(row, str | Mapping) or len(row) != len(fields):
            raise ValueError(f"emit() takes one value for each of {', '.join(fields)}, but got {row!r}.")
        self.adapter.emit_new_packet(dict(zip(fields, row, strict=True)), port)


class InletBrickBase(BrickBase):
    """An inlet that is told when the run is being stopped."""

    def stop_processing(self) -> None:
        """Runs on another thread than `process`, and should make that return."""
