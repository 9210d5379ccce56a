"""What the user does on the canvas, as edits of the solution's text."""

import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from broker_runtime.api.brick import DEFAULT_PORT
from composer.errors import UsageError
from composer.spec.document import KeyPath
from composer.spec.editing import Editor
from composer.studio.drawing import Wire, drawing_of

_CONNECTABLE = re.compile(r"[^.\s,<>]+")


class Set(Struct, tag="set", tag_field="do"):
    path: KeyPath
    value: Any


class Unset(Struct, tag="unset", tag_field="do"):
    path: KeyPath


class Connect(Struct, tag="connect", tag_field="do"):
    keys: dict[str, Any]  # those of a connection object
    replacing: tuple[int, int] | None = None  # a wire's index and step


class Rename(Struct, tag="rename", tag_field="do"):
    old: str
    new: str


class Remove(Struct, tag="remove", tag_field="do"):
    components: list[str] = []
    wires: list[tuple[int, int]] = []


Change = Set | Unset | Connect | Rename | Remove


def changed(file: Path, text: str, changes: list[Change]) -> str:
    editor = Editor(file, text)
    for change in changes:
        match change:
            case Set(path, value):
                editor.set(path, value)
            case Unset(path):
                _unset(editor, path)
            case Connect(keys, replacing):
                _connect(editor, keys, replacing)
            case Rename(old, new):
                _rename(editor, old, new)
            case Remove(components, wires):
                _remove(editor, drawing_of(file, editor.text).wires, components, wires)
    return editor.text


def _unset(editor: Editor, path: KeyPath) -> None:
    """An object of settings that this empties goes too."""
    outermost = 3 if path[:1] == ("components",) else 1
    while len(path) > outermost and list(editor.get(path[:-1]) or ()) == [path[-1]]:
        path = path[:-1]
    editor.remove(path)


def _connect(editor: Editor, keys: dict[str, Any], replacing: tuple[int, int] | None) -> None:
    for end in ("from", "to"):
        name, _, port = str(keys.get(end, "")).partition(".")
        if not _CONNECTABLE.fullmatch(name + port.replace(".", "")):
            raise UsageError(f'"{keys.get(end, "")}" cannot be an end of a connection. Leave out spaces and commas.')
        keys[end] = name if port in ("", DEFAULT_PORT) else f"{name}.{port}"
    stated = f"{keys['from']} -> {keys['to']}" if len(keys) == 2 else keys
    if replacing is None:
        return editor.append(("connections",), stated)
    at = ("connections", replacing[0])
    old = editor.get(at)
    if isinstance(old, dict):
        for key in old.keys() - keys.keys():
            editor.remove((*at, key))
        for key, value in keys.items():
            editor.set((*at, key), value)
    elif str(old).count("->") == 1:
        editor.set(at, stated)
    else:
        _cut(editor, replacing[0], {replacing[1]})
        editor.append(("connections",), stated)


def _rename(editor: Editor, old: str, new: str) -> None:
    if not _CONNECTABLE.fullmatch(new):
        raise UsageError(f'"{new}" cannot name a component. Use letters, digits, - and _.')
    editor.rename(("components", old), new)
    _regroup(editor, {old: [new]})
    mention = re.compile(rf"((?:^|->)\s*){re.escape(old)}(?=\s*$|\s*->|\.)")
    for index, stated in enumerate(editor.get(("connections",)) or ()):
        for within in (("from",), ("to",)) if isinstance(stated, dict) else ((),):
            at: KeyPath = ("connections", index, *within)
            if isinstance(ends := editor.get(at), str):
                editor.set(at, mention.sub(lambda found: found[1] + new, ends))


def _remove(editor: Editor, wires: list[Wire], components: list[str], chosen: list[tuple[int, int]]) -> None:
    steps: dict[int, set[int]] = {}
    for wire in wires:
        if (wire.index, wire.step) in chosen or {wire.connection.source, wire.connection.target} & {*components}:
            steps.setdefault(wire.index, set()).add(wire.step)
    for index in sorted(steps, reverse=True):
        _cut(editor, index, steps[index])
    for name in components:
        editor.remove(("components", name))
    _regroup(editor, {name: [] for name in components})


def _regroup(editor: Editor, changes: dict[str, list[str]]) -> None:
    """`together` follows its components' names. A group that is left with one goes."""
    groups = editor.get(("together",))
    for index, group in reversed(list(enumerate(groups if isinstance(groups, list) else ()))):
        at: KeyPath = ("together", index, "components") if isinstance(group, dict) else ("together", index)
        if isinstance(names := editor.get(at), list):
            now = [it for name in names for it in changes.get(str(name), [name])]
            if now != names:
                editor.set(at, now) if len(now) > 1 else editor.remove(("together", index))


def _cut(editor: Editor, index: int, steps: set[int]) -> None:
    """Take these steps out of a connection. What is left of a chain stays."""
    stated = editor.get(("connections", index))
    ends = stated.split("->") if isinstance(stated, str) else []
    chains, start = [], 0
    for step in sorted({*steps, len(ends) - 1}):
        if len(kept := ends[start : step + 1]) > 1:
            # In the middle of a chain a port is left by, and at its end it would be entered by.
            last = kept[-1] if step == len(ends) - 1 else kept[-1].partition(".")[0]
            chains.append("->".join([*kept[:-1], last]).strip())
        start = step + 1
    if not chains:
        return editor.remove(("connections", index))
    editor.set(("connections", index), chains[0])
    for chain in chains[1:]:
        editor.append(("connections",), chain)
