"""The labels of every picture, and the two formats that another tool lays out."""

import re

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.blueprint import Blueprint, Connection, Node


def node_label(node: Node) -> tuple[str, str]:
    uses = node.uses if node.kind == "brick" else f"{node.uses} {node.kind}"
    replicas = f"{node.scaling.min}-{node.scaling.max}" if node.scaling else node.replicas
    return node.name + (f" x{replicas}" if node.most_replicas > 1 else ""), _printable(uses)


def connection_label(connection: Connection) -> str:
    words = [
        connection.source_port if connection.source_port != DEFAULT_PORT else "",
        f"to {connection.target_port}" if connection.target_port != DEFAULT_PORT else "",
        f"by {', '.join(connection.fields)}" if connection.fields else connection.grouping,
        "first" if connection.first else "",
    ]
    return _printable(", ".join(filter(None, words)))


def dot(blueprint: Blueprint) -> str:
    lines = [f"digraph {_dot_text(blueprint.name)} {{", "  rankdir=LR;"]
    for node in blueprint.nodes:
        shape = "box" if node.kind == "brick" else "cylinder"
        lines.append(f"  {_dot_text(node.name)} [label={_dot_text(*node_label(node))}, shape={shape}];")
    for connection in blueprint.connections:
        looks = [f"label={_dot_text(label)}"] if (label := connection_label(connection)) else []
        looks += ["style=dashed", "constraint=false"] if connection.back_edge else []
        attributes = f" [{', '.join(looks)}]" if looks else ""
        lines.append(f"  {_dot_text(connection.source)} -> {_dot_text(connection.target)}{attributes};")
    return "\n".join([*lines, "}"])


def mermaid(blueprint: Blueprint) -> str:
    # Names such as "end" are Mermaid's own words, so nodes go by number.
    ids = {node.name: f"n{number}" for number, node in enumerate(blueprint.nodes, 1)}
    lines = ["flowchart LR"]
    for node in blueprint.nodes:
        text = _mermaid_text(*node_label(node))
        lines.append(f"  {ids[node.name]}[{text if node.kind == 'brick' else f'({text})'}]")
    for connection in blueprint.connections:
        arrow = "-.->" if connection.back_edge else "-->"
        arrow += f"|{_mermaid_text(label)}|" if (label := connection_label(connection)) else ""
        lines.append(f"  {ids[connection.source]} {arrow} {ids[connection.target]}")
    return "\n".join(lines)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _dot_text(*lines: str) -> str:
    return '"' + "\\n".join(re.sub(r'["\\]', r"\\\g<0>", line).replace("&", "&amp;") for line in lines) + '"'


def _mermaid_text(*lines: str) -> str:
    return '"' + "<br>".join(re.sub(r"[^\w ./,:-]", lambda found: f"#{ord(found[0])};", line) for line in lines) + '"'
