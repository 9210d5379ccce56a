"""What the canvas draws for a text. No brick is imported and no data is read, so it is quick and outlasts mistakes."""

from collections import Counter
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import Any

from broker_runtime.builtin.bricks.catalogue import READY_MADE
from broker_runtime.data.blueprint import Blueprint, Connection, Node
from composer.check.ready_made import is_ready_made
from composer.errors import InvalidSolution
from composer.spec.books import book_file
from composer.spec.books.reading import read_book
from composer.spec.document import SUFFIXES, read_document
from composer.spec.frontends import load
from composer.spec.frontends.foreign import translation_of
from composer.spec.keys import KEYS_BY_KIND
from composer.spec.model import Solution
from composer.workflows.pictures.layout import lay_out


@dataclass
class Box:
    name: str
    kind: str
    uses: str
    keys: dict[str, Any] = field(default_factory=dict)  # as the file has them
    inputs: tuple[str, ...] = ()  # ports that are known without asking the brick
    outputs: tuple[str, ...] = ()
    opens: str = ""  # an application's solution
    column: int = 0
    row: int = 0


@dataclass
class Wire:
    connection: Connection
    place: str = ""  # what mistakes call it
    index: int = 0  # in "connections"
    step: int = 0  # within a chain
    keys: dict[str, Any] = field(default_factory=dict)


@dataclass
class Drawing:
    kind: str  # "solution", "book", "channel", or "foreign" for a format that is shown but not edited
    readable: bool = True
    keys: dict[str, Any] = field(default_factory=dict)
    boxes: list[Box] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)


def drawing_of(file: Path, text: str) -> Drawing:
    try:
        drawing = _book(file) if book_file(file) else _solution(file, text)
    except InvalidSolution:
        return Drawing("book" if book_file(file) else "solution" if _has_syntax(file) else "foreign", readable=False)
    names = {box.name for box in drawing.boxes}
    drawing.wires = [wire for wire in drawing.wires if {wire.connection.source, wire.connection.target} <= names]
    if drawing.boxes:
        _arrange(drawing)
    return drawing


def _has_syntax(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def _solution(file: Path, text: str) -> Drawing:
    document = read_document(file, text) if _has_syntax(file) else None
    if document is None or translation_of(file, document):
        solution = load(file)
        boxes = [Box(name, it.kind, it.uses) for name, it in solution.components.items()]
        return Drawing("foreign", boxes=boxes, wires=[Wire(link.connection, link.at.place) for link in solution.links])
    keys = document.value
    if not isinstance(keys, dict) or not isinstance(components := keys.get("components") or {}, dict):
        raise InvalidSolution([])
    boxes = [_box(name, given if isinstance(given, dict) else {}, file.parent) for name, given in components.items()]
    wires = _wires(load(file, text), keys.get("connections", [])) if components else []
    own = {key: value for key, value in keys.items() if key not in ("components", "connections")}
    return Drawing("solution", keys=own, boxes=boxes, wires=wires)


def _box(name: str, given: dict[str, Any], root: Path) -> Box:
    kind = next((kind for kind in KEYS_BY_KIND if kind in given), "service" if "address" in given else "brick")
    box = Box(name, kind, str(given.get(kind) or ""), given)
    if kind == "brick" and is_ready_made(box.uses, root):
        box.inputs, box.outputs = READY_MADE[box.uses].inputs, READY_MADE[box.uses].ports
    return box


def _wires(solution: Solution, stated: list[Any]) -> list[Wire]:
    wires, steps = [], Counter[int]()
    for link in solution.links:
        index = int(link.at.path[1])
        keys = stated[index] if isinstance(stated[index], dict) else {}
        wires.append(Wire(link.connection, link.at.place, index, steps[index], keys))
        steps[index] += 1
    return wires


def _book(file: Path) -> Drawing:
    book = read_book(file)
    drawing = Drawing(book.programme.kind, keys={"name": book.programme.name})
    for it in book.applications:
        facts = {
            "solution": it.solution,
            "command": " ".join(it.command),
            "image": it.image,
            "schedule": it.timetable and f"{it.timetable.expression} ({it.timetable.timezone})",
            "after": ", ".join(it.after),
        }
        keys = {key: value for key, value in facts.items() if value}
        drawing.boxes.append(Box(it.name, "application", it.solution or " ".join(it.command), keys, opens=it.solution))
        drawing.wires += [Wire(Connection(source=earlier, target=it.name)) for earlier in it.after]
    return drawing


def _arrange(drawing: Drawing) -> None:
    order = {box.name: number for number, box in enumerate(drawing.boxes)}
    steps = {(it.connection.source, it.connection.target): it.connection.source_port for it in drawing.wires}
    while loop := _loop_in(list(steps)):
        del steps[min(pairwise(loop), key=lambda step: order[step[1]])]
    nodes = [Node(container_name=name, kind="brick", uses="") for name in order]
    connections = [Connection(source=ends[0], target=ends[1], source_port=port) for ends, port in steps.items()]
    for column, slots in enumerate(lay_out(Blueprint(name="", nodes=nodes, connections=connections)).columns):
        for row, slot in enumerate(slots):
            if isinstance(slot, str):
                drawing.boxes[order[slot]].column, drawing.boxes[order[slot]].row = column, row


def _loop_in(steps: list[tuple[str, str]]) -> list[str]:
    sorter = TopologicalSorter[str]()
    for source, target in steps:
        sorter.add(target, source)
    try:
        sorter.prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
