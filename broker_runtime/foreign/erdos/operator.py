from typing import Any
from uuid import UUID

from broker_runtime.foreign.erdos.profiling import Trace


class OperatorConfig:
    """`keys` are those of a brick in a solution file, such as `requirements`, `env` or `resources`."""

    def __init__(
        self,
        name: str | None = None,
        flow_watermarks: bool = True,
        log_file_name: str | None = None,
        csv_log_file_name: str | None = None,
        profile_file_name: str | None = None,
        **keys: Any,
    ) -> None:
        self.name = name
        self.flow_watermarks = flow_watermarks
        self.log_file_name = log_file_name
        self.csv_log_file_name = csv_log_file_name
        self.profile_file_name = profile_file_name
        self.keys = keys


class Operator:
    """Its `__init__` gets the read streams, the write streams, and then the arguments given to `erdos.connect`."""

    # These are set before `__init__`, which need not call that of this class.
    _id: UUID
    _config: OperatorConfig
    _trace: Trace

    def __init__(self, *streams: Any) -> None:
        pass

    @staticmethod
    def connect(*read_streams: Any) -> Any:
        """Takes one parameter for each read stream, and returns a list with a WriteStream() for each output."""
        raise NotImplementedError("An operator needs a static method connect(), which returns its write streams.")

    def run(self) -> None:
        """Runs first. Callbacks begin once it has returned."""

    def destroy(self) -> None:
        """Runs once all read streams are closed and `run` has returned."""

    @property
    def id(self) -> UUID:
        return self._id

    @property
    def config(self) -> OperatorConfig:
        return self._config

    def add_trace_event(self, event: dict[str, Any]) -> None:
        self._trace.add(event)

    def get_runtime(self, event_name: str, percentile: float) -> float | None:
        """In microseconds, over the latest events of that name."""
        return self._trace.percentile(event_name, percentile)

    def save_trace_events(self, file_name: str) -> None:
        self._trace.save(file_name)
