"""What a driver calls to describe its flow. This only takes notes; `composer.flow` makes a solution of them."""

from __future__ import annotations

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.foreign.erdos.message import Message, StreamClosed, is_top
from broker_runtime.foreign.erdos.operator import Operator, OperatorConfig
from broker_runtime.foreign.erdos.shipping import MAIN, Recipe
from broker_runtime.foreign.erdos.streams import ReadStream, WriteStream


@dataclass(eq=False)
class Vertex:
    kind: str  # "operator", "ingest", "extract", "brick", "broker" or "sink"
    uses: Any  # a Recipe; a name or a path; or a brick's function or class
    name: str | None
    keys: dict[str, Any] = field(default_factory=dict)
    inputs: list[tuple[str | None, Any]] = field(default_factory=list)  # ports and streams
    line: int = 1


@dataclass
class Graph:
    vertices: list[Vertex] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)
    ends: list[IngestStream | ExtractStream] = field(default_factory=list)


class NodeHandle(ABC):
    """A flow that `run_async` has started."""

    @abstractmethod
    def wait(self) -> None:
        """Until the flow has ended."""

    @abstractmethod
    def shutdown(self) -> None:
        """Stop the flow, once what was sent into it has been processed."""


@dataclass(frozen=True, eq=False)
class Stream(ReadStream):
    """An output of a vertex."""

    vertex: Vertex
    output: int | str
    keys: dict[str, Any] = field(default_factory=dict)

    def port(self, name: str) -> Stream:
        """Another output port of the same brick."""
        return replace(self, output=name)

    def via(self, **keys: Any) -> Stream:
        """With the keys of a connection: `grouping`, `first` and `mapping`."""
        return replace(self, keys=self.keys | keys)


class LoopStream(ReadStream):
    """Stands for a stream that does not exist yet."""

    stream: Any = None

    def set(self, stream: ReadStream) -> None:
        self.stream = stream


class IngestStream(WriteStream):
    """Takes messages from the driver. `keys` are those of an inlet, such as `event_time`."""

    def __init__(self, name: str = "ingest", **keys: Any) -> None:
        super().__init__(name)
        self.stream = Stream(_add(Vertex("ingest", len(current.ends), name, keys)), 0)
        current.ends.append(self)


class ExtractStream:
    """Brings a stream's messages and watermarks to the driver."""

    def __init__(self, read_stream: ReadStream, name: str = "extract") -> None:
        self.name = name
        self.receive: Callable[[bool], Message | None] | None = None  # takes whether to wait
        self._closed = False
        _add(Vertex("extract", len(current.ends), name, inputs=_inputs([read_stream])))
        current.ends.append(self)

    def is_closed(self) -> bool:
        return self._closed

    def read(self) -> Message:
        message = self._next(wait=True)
        assert message
        return message

    def try_read(self) -> Message | None:
        return self._next(wait=False)

    def _next(self, wait: bool) -> Message | None:
        if self.receive is None:
            raise RuntimeError("This stream is not part of a running flow. Call erdos.run_async() first.")
        if self._closed:
            raise StreamClosed("This stream is closed, as its top watermark has been read.")
        message = self.receive(wait)
        self._closed = message is not None and is_top(message)
        return message


current = Graph()
launch: Callable[[Graph, str | None], NodeHandle] | None = None  # set by `composer.flow`


def connect(
    op_type: type[Operator], config: OperatorConfig, read_streams: Iterable[Any], *args: Any, **kwargs: Any
) -> list[Stream]:
    """Add the operator `op_type(*read_streams, *write_streams, *args, **kwargs)`, and return its outputs."""
    if not (inspect.isclass(op_type) and issubclass(op_type, Operator) and isinstance(config, OperatorConfig)):
        raise TypeError("connect takes a subclass of erdos.Operator, an OperatorConfig, and a list of streams.")
    inputs = _inputs(list(read_streams))
    streams = [stream for _, stream in inputs]
    _check_call(op_type.connect, f"{op_type.__name__}.connect", streams, {})
    writes = op_type.connect(*streams) or []
    writes = [writes] if isinstance(writes, WriteStream) else list(writes)
    _check_call(op_type.__init__, op_type.__name__, [None, *streams, *writes, *args], kwargs)
    recipe = Recipe(op_type, config, args, kwargs, len(inputs), len(writes))
    vertex = _add(Vertex("operator", recipe, config.name, dict(config.keys), inputs))
    return [Stream(vertex, number) for number in range(len(writes))]


def broker(kind: str, /, name: str | None = None, **keys: Any) -> Stream:
    """Add a broker, with the keys that it has in a solution file."""
    return Stream(_add(Vertex("broker", kind, name, keys)), DEFAULT_PORT)


def brick(uses: Any, inputs: Any = (), /, name: str | None = None, **keys: Any) -> Stream:
    """Add a function, a class, or a brick as a solution names it. `inputs` are streams, or streams by port."""
    return Stream(_add(Vertex("brick", uses, name, keys, _inputs(inputs))), DEFAULT_PORT)


def sink(kind: str, inputs: Any, /, name: str | None = None, **keys: Any) -> None:
    _add(Vertex("sink", kind, name, keys, _inputs(inputs)))


def configure(**keys: Any) -> None:
    """Set keys of the solution as a whole, such as `name`, `env` or `base_image`."""
    current.keys |= keys


def reset() -> None:
    """Begin a new graph. The streams of the old one cannot be used in it."""
    global current
    current = Graph()


def run(graph_filename: str | None = None, start_port: int = 9000) -> None:
    run_async(graph_filename, start_port).wait()


def run_async(graph_filename: str | None = None, start_port: int = 9000) -> NodeHandle:
    """`start_port` has no effect: local processes talk over Unix sockets, and open no port."""
    if launch is None:
        raise RuntimeError("A flow cannot be started from within a component.")
    return launch(current, graph_filename)


def _add(vertex: Vertex) -> Vertex:
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") != MAIN:
        frame = frame.f_back
    vertex.line = frame.f_lineno if frame else 1
    current.vertices.append(vertex)
    return vertex


def _inputs(given: Any) -> list[tuple[str | None, Any]]:
    several = given if isinstance(given, list | tuple) else [given]
    inputs: list[tuple[str | None, Any]] = (
        [*given.items()] if isinstance(given, Mapping) else [(None, s) for s in several]
    )
    for _, stream in inputs:
        if not isinstance(stream, Stream | LoopStream | IngestStream):
            raise TypeError(f"Expected a stream, but got {stream!r}. connect returns a list: (stream,) = connect(...).")
    return inputs


def _check_call(function: Any, name: str, arguments: list[Any], keywords: dict[str, Any]) -> None:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{name} does not take the streams and arguments that it is given: {error}.") from None
