"""Writes down a driver's graph as a solution file would have it, with the driver's own lines as positions."""

import base64
import dataclasses
import os
import re
import sys
from pathlib import Path
from typing import Any

from broker_runtime.foreign.erdos import shipping
from broker_runtime.foreign.erdos.driver_ends import Extract, Ingest
from broker_runtime.foreign.erdos.graph import Graph, IngestStream, LoopStream, Stream, Vertex
from broker_runtime.foreign.erdos.host import DATA, INPUT, MESSAGES
from broker_runtime.foreign.erdos.operator import Operator, OperatorConfig
from broker_runtime.foreign.erdos.shipping import Recipe
from composer.errors import InvalidSolution, Mistake
from composer.folders import home_of
from composer.generated import NOTICE, write_if_changed
from composer.spec.credentials import variable_within
from composer.spec.document import Document, Span, shown
from composer.spec.model import name_from_folder

OPERATORS = ("operator", "ingest", "extract")
_IN_EVERY_IMAGE = {"__main__", "broker_runtime", "cloudpickle", "composer", "google", "grpc", "msgspec"}
_MODULE = """# {notice}
from broker_runtime.foreign.erdos.shipping import unpack

Brick = unpack({text!r}, __file__, {ports!r})


def _local_modules():  # naming them here brings them along
    {imports}
"""


class DriverTranslation:
    def __init__(self, graph: Graph, file: Path, local: bool) -> None:
        self._file, self._local, self._keys = file, local, graph.keys
        self._document = Document(shown(file))
        self._known = set(graph.vertices)
        self._inputs = {
            vertex: [(port, self._resolved(stream, vertex)) for port, stream in vertex.inputs]
            for vertex in graph.vertices
        }
        self._start_the_unfed()
        self._names: dict[Vertex, str] = {}
        for vertex in self._inputs:
            self._names[vertex] = self._free_name(vertex)

    def document(self) -> Document:
        spans, connections = self._document.spans, list[dict[str, Any]]()
        for vertex, inputs in self._inputs.items():
            spans["components", self._names[vertex]] = Span(vertex.line, 0, 0)
            for index, (port, stream) in enumerate(inputs):
                spans["connections", len(connections)] = Span(vertex.line, 0, 0)
                connections.append(self._connection(stream, vertex, port, index))
        components = {self._names[vertex]: self._component(vertex) for vertex in self._inputs}
        name = name_from_folder(Path(self._file.stem))
        self._document.value = as_json(
            {"name": name, **self._keys, "components": components, "connections": connections}
        )
        return self._document

    def _resolved(self, stream: Any, reader: Vertex) -> Stream:
        while isinstance(stream, LoopStream | IngestStream):
            stream = stream.stream
        if stream is None:
            raise self._mistake(reader, "A LoopStream that this reads is never closed. Call its set(stream).")
        if stream.vertex not in self._known:
            raise self._mistake(reader, "This reads a stream that was made before reset(). Make it again.")
        return stream  # type: ignore[no-any-return]

    def _start_the_unfed(self) -> None:
        """The runner wants each component connected, and each loop fed. An input that ends at once does both."""
        readers: dict[Vertex, list[Vertex]] = {vertex: [] for vertex in self._inputs}
        for vertex, inputs in self._inputs.items():
            for _, stream in inputs:
                readers[stream.vertex].append(vertex)
        start = Vertex("operator", Recipe(Operator, OperatorConfig(), writes=1), "start")
        sources = [vertex for vertex, inputs in self._inputs.items() if not inputs and readers[vertex]]
        reached: set[Vertex] = set()
        for vertex in [*sources, *(vertex for vertex in readers if vertex.kind in OPERATORS)]:
            if vertex not in reached and vertex not in sources:
                self._inputs[vertex].append(("start", Stream(start, 0)))
                self._inputs[start] = []
            frontier = {vertex}
            while frontier := frontier - reached:
                reached |= frontier
                frontier = {reader for each in frontier for reader in readers[each]}

    def _free_name(self, vertex: Vertex) -> str:
        uses = vertex.uses.operator if isinstance(vertex.uses, Recipe) else vertex.uses
        own = vertex.name or getattr(uses, "__name__", None) or Path(str(uses).rpartition(":")[2]).stem
        name = stem = re.sub(r"[^A-Za-z0-9_-]+", "-", own).strip("-_")[:56] or vertex.kind
        taken, number = {"connector", *map(str.lower, self._names.values())}, 1
        while name.lower() in taken:
            name = f"{stem}-{(number := number + 1)}"
        return name

    def _connection(self, stream: Stream, reader: Vertex, port: str | None, index: int) -> dict[str, Any]:
        output = stream.output
        if stream.vertex.kind in OPERATORS:
            output = f"{MESSAGES if reader.kind in OPERATORS else DATA}{output}"
            if reader.kind in OPERATORS and ("event_time" in stream.vertex.keys or "mapping" in stream.keys):
                raise self._mistake(reader, '"event_time" and "mapping" are for data that goes to bricks and sinks.')
        port = port or (f"{INPUT}{index}" if reader.kind in OPERATORS else None)
        target = self._names[reader] + (f".{port}" if port else "")
        return {"from": f"{self._names[stream.vertex]}.{output}", "to": target, **stream.keys}

    def _component(self, vertex: Vertex) -> dict[str, Any]:
        if vertex.kind not in OPERATORS:
            given = vertex.uses if isinstance(vertex.uses, str | Path) else self._shipped(vertex, vertex.uses)
            return {vertex.kind: given, **vertex.keys}
        if vertex.keys.get("replicas", 1) != 1:
            raise self._mistake(vertex, "An operator runs as one process. Put the work in a brick, with replicas.")
        if vertex.kind == "operator":
            recipe = vertex.uses
        else:
            ingests = vertex.kind == "ingest"
            ends = {"writes": 1} if ingests else {"reads": 1}
            recipe = Recipe(Ingest if ingests else Extract, OperatorConfig(), (vertex.uses,), **ends)  # type: ignore[arg-type]
        inputs = self._inputs[vertex]
        plain = [index for index, (_, stream) in enumerate(inputs) if stream.vertex.kind not in OPERATORS]
        file = self._shipped(vertex, dataclasses.replace(recipe, plain=plain))
        return {"brick": file, "replicas": 1, **({} if inputs else {"live": True}), **vertex.keys}

    def _shipped(self, vertex: Vertex, brick: Any) -> str:
        """Write the module that stands for it, and return its path."""
        try:
            data, modules = shipping.pack(brick)
        except Exception as error:
            mend = "Open files, locks and connections in the operator's __init__ or the brick's setup."
            raise self._mistake(vertex, f"This cannot be sent to its process: {error}. {mend}") from None
        root = self._file.parent
        foreign = {
            name for name in modules if name.partition(".")[0] not in {*_IN_EVERY_IMAGE, *sys.stdlib_module_names}
        }
        own = {
            name for name in foreign if any((root / f"{name.partition('.')[0]}{end}").exists() for end in ("", ".py"))
        }
        if not self._local:
            self._check_for_image(vertex, data, foreign - own)
        streams = [stream for inputs in self._inputs.values() for _, stream in inputs if stream.vertex is vertex]
        text = _MODULE.format(
            notice=NOTICE,
            text=base64.b64encode(data).decode(),
            ports=tuple(sorted({str(stream.output) for stream in streams})),
            imports=f"import {', '.join(sorted(own))}" if own else "pass",
        )
        file = home_of(self._file) / "flow" / f"{self._names[vertex]}_brick.py"
        write_if_changed(file, text.encode())
        return os.path.relpath(file, root)

    def _check_for_image(self, vertex: Vertex, data: bytes, packages: set[str]) -> None:
        stated = "requirements" in vertex.keys or (self._file.parent / "requirements.txt").is_file()
        if packages and not stated and {**self._keys, **vertex.keys}.get("base_image", "host") == "host":
            names = ", ".join(sorted({name.partition(".")[0] for name in packages}))
            message = f"This uses {names}, which its image would lack. Add a requirements.txt beside the driver."
            self._document.mistakes.append(self._mistake(vertex, message).mistakes[0])
        if name := variable_within(data):
            message = f"The value of ${name} would be in this image. Read it within the operator or brick."
            raise self._mistake(vertex, message)

    def _mistake(self, vertex: Vertex, message: str) -> InvalidSolution:
        return InvalidSolution([Mistake(shown(self._file), vertex.line, "", message)])


def as_json(value: Any) -> Any:
    """As JSON would have it."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return (
        value.total_seconds() if hasattr(value, "total_seconds") else str(value) if isinstance(value, Path) else value
    )
