"""An SVG picture, with no need of Graphviz."""

from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from composer.workflows.pictures.layout import Grid, Slot, lay_out
from composer.workflows.pictures.text import connection_label, node_label

MARGIN, HEIGHT, ROW, LETTER, LANE = 24, 48, 76, 7.4, 22
INK = "#44505c"
FILLS = {"broker": "#dcecfb", "brick": "#fff4d6", "sink": "#def3e1", "service": "#ece3f8"}


class Bounds(NamedTuple):
    left: float
    right: float
    y: float  # of its middle


def svg(blueprint: Blueprint) -> str:
    layout = lay_out(blueprint)
    boxes = _boxes(blueprint, layout)
    bottom = max(box.y for box in boxes.values()) + HEIGHT / 2
    loops = [connection for connection in blueprint.connections if connection.back_edge]
    width, height = max(box.right for box in boxes.values()) + MARGIN, bottom + LANE * len(loops) + MARGIN
    picture = _add(None, "svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width:g} {height:g}", width=width)
    picture.attrib |= {"font-family": "monospace", "font-size": "12", "text-anchor": "middle"}
    _add(picture, "title", blueprint.name)
    marker = _add(picture, "marker", id="tip", refX=8, refY=4, markerWidth=8, markerHeight=8, orient="auto")
    _add(marker, "path", d="M0 0L8 4L0 8z", fill=INK)
    _add(picture, "rect", width="100%", height="100%", fill="white")
    for number, route in layout.routes.items():
        _draw_route(picture, blueprint.connections[number], [boxes[slot] for slot in route])
    for lane, loop in enumerate(loops, 1):
        _draw_loop(picture, loop, boxes[loop.source], boxes[loop.target], bottom + lane * LANE)
    for node in blueprint.nodes:
        _draw_node(picture, node, boxes[node.name])
    indent(picture)
    return tostring(picture, encoding="unicode")


def _boxes(blueprint: Blueprint, layout: Grid) -> dict[Slot, Bounds]:
    letters: dict[Slot, int] = {node.name: max(map(len, node_label(node))) for node in blueprint.nodes}
    labels: dict[Slot, int] = {}
    for connection in blueprint.connections:
        labels[connection.source] = max(labels.get(connection.source, 0), len(connection_label(connection)))
    boxes, left, rows = {}, MARGIN, max(map(len, layout.columns))
    for column in layout.columns:
        right = left + 24 + round(LETTER * max(letters.get(slot, 0) for slot in column))
        for row, slot in enumerate(column):
            boxes[slot] = Bounds(left, right, MARGIN + HEIGHT / 2 + ROW * (row + (rows - len(column)) / 2))
        left = right + 56 + round(LETTER * max(labels.get(slot, 0) for slot in column))
    return boxes


def _draw_node(picture: Element, node: Node, box: Bounds) -> None:
    group, middle = _add(picture, "g"), (box.left + box.right) / 2
    size = {"width": box.right - box.left, "height": HEIGHT, "rx": 4 if node.kind == "brick" else 16}
    _add(group, "rect", x=box.left, y=box.y - HEIGHT / 2, fill=FILLS[node.kind], stroke=INK, **size)
    name, uses = node_label(node)
    _add(group, "text", name, x=middle, y=box.y - 4, font_weight="bold")
    _add(group, "text", uses, x=middle, y=box.y + 13, fill=INK)


def _draw_route(picture: Element, connection: Connection, boxes: list[Bounds]) -> None:
    path = f"M{boxes[0].right} {boxes[0].y}"
    for start, end in pairwise(boxes):
        middle = (start.right + end.left) / 2
        path += f"H{start.right}C{middle} {start.y} {middle} {end.y} {end.left} {end.y}"
    _draw_arrow(picture, connection, path, (boxes[0].right + boxes[1].left) / 2, (boxes[0].y + boxes[1].y) / 2)


def _draw_loop(picture: Element, connection: Connection, start: Bounds, end: Bounds, lane: float) -> None:
    path = f"M{start.right} {start.y + 14}h14V{lane}H{end.left - 18}V{end.y + 14}h18"
    _draw_arrow(picture, connection, path, (start.right + end.left) / 2, lane)


def _draw_arrow(picture: Element, connection: Connection, path: str, x: float, y: float) -> None:
    dashes = "5 4" if connection.back_edge else "none"
    _add(picture, "path", d=path, fill="none", stroke=INK, stroke_dasharray=dashes, marker_end="url(#tip)")
    if label := connection_label(connection):
        _add(picture, "text", label, x=x, y=y - 5, stroke="white", stroke_width=4, paint_order="stroke")


def _add(parent: Element | None, tag: str, text: str | None = None, /, **attributes: object) -> Element:
    spelled = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    element = Element(tag, spelled) if parent is None else SubElement(parent, tag, spelled)
    element.text = text
    return element
