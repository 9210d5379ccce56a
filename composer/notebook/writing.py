"""Writes a flow down as the value of a solution file, and the files that this names."""

from __future__ import annotations

import base64
import inspect
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.builtin import packed
from broker_runtime.foreign.erdos import shipping
from composer.errors import UsageError
from composer.notebook.source_text import module_for
from composer.spec.frontends.driver_graph import as_json

_PICKLED = '''"""{name} is pickled, as its source cannot stand by itself. It needs this version of Python."""
from broker_runtime.foreign.erdos.shipping import unpack

Brick = unpack({text!r}, __file__, {ports!r})


def _imports():  # naming them here brings local modules along
    {imports}
'''


@dataclass(frozen=True, eq=False)
class Stage:
    kind: str  # "brick", "broker" or "sink"; or "packets", which `uses` then holds
    uses: Any
    name: str
    keys: dict[str, Any]
    inputs: tuple[Output, ...]
    ports: set[str] = field(default_factory=set)  # that any flow has asked for; this one may leave them unconnected


@dataclass(frozen=True)
class Output:
    stage: Stage
    port: str
    into: str = ""  # the receiver's port
    keys: dict[str, Any] = field(default_factory=dict)  # of the connection


@dataclass
class Written:
    components: dict[str, dict[str, Any]] = field(default_factory=dict)
    connections: list[Any] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # by path from the solution's folder
    modules: dict[str, set[str]] = field(default_factory=dict)  # that each brick of the caller's imports
    code: dict[str, bytes] = field(default_factory=dict)  # by brick, as text or as a pickle

    def value(self, keys: dict[str, Any]) -> dict[str, Any]:
        return dict(as_json({**keys, "components": self.components, "connections": self.connections}))


def names_of(outputs: tuple[Output, ...]) -> dict[Stage, str]:
    """Of all that lead to them, senders first."""
    names: dict[Stage, str] = {}

    def add(stage: Stage) -> None:
        if stage in names:
            return
        for output in stage.inputs:
            add(output.stage)
        own = stage.name or getattr(stage.uses, "__name__", "") or Path(str(stage.uses).rpartition(":")[2]).stem
        name = stem = re.sub(r"[^A-Za-z0-9_-]+", "-", own).strip("-_")[:56] or stage.kind
        taken, number = {"connector", *map(str.lower, names.values())}, 1
        while name.lower() in taken:
            name = f"{stem}-{(number := number + 1)}"
        names[stage] = name

    for output in outputs:
        add(output.stage)
    return names


def connections_of(names: dict[Stage, str]) -> list[Any]:
    connections: list[Any] = []
    for stage, name in names.items():
        for output in stage.inputs:
            sender = names[output.stage] + f".{output.port}" * (output.port != DEFAULT_PORT)
            receiver = name + f".{output.into}" * bool(output.into)
            connections.append(
                {"from": sender, "to": receiver, **output.keys} if output.keys else f"{sender} -> {receiver}"
            )
    return connections


def write(outputs: tuple[Output, ...], root: Path, within: str = "") -> Written:
    """Its own files go `within` that folder of `root`."""
    names = names_of(outputs)
    written = Written(connections=connections_of(names))
    for stage, name in names.items():
        if stage.kind == "packets":
            written.files[path := f"{within}data/{name}.packets"] = stage.uses
            own = {"brick": f"{packed.__name__}:read", "files": {"file": path}, "requirements": []}
        elif stage.kind == "brick" and not isinstance(stage.uses, str | Path):
            own = {"brick": _brick(stage, name, root, within, written)}
        else:
            own = {stage.kind: stage.uses}
        written.components[name] = own | stage.keys
    return written


def _brick(stage: Stage, name: str, root: Path, within: str, written: Written) -> str:
    brick = stage.uses
    if not (inspect.isfunction(inspect.unwrap(brick)) or inspect.isclass(brick)):
        raise UsageError(f"A brick is a function or a class, and {brick!r} is neither. Give arguments as options=.")
    module = sys.modules.get(brick.__module__)
    if brick.__module__ != "__main__" and id(getattr(module, brick.__name__, None)) == id(brick):
        file = Path(inspect.getfile(module))  # type: ignore[arg-type]
        written.modules[name] = {brick.__module__}
        is_installed = "site-packages" in file.parts or brick.__module__.partition(".")[0] in sys.stdlib_module_names
        return f"{brick.__module__ if is_installed else os.path.relpath(file, root)}:{brick.__name__}"
    path, ports = f"{within}bricks/{name.replace('-', '_')}_brick.py", sorted(stage.ports)
    if found := module_for(brick, ports):
        text, written.modules[name], entry = *found, brick.__name__
        written.code[name] = text.encode()
    else:
        text, entry = _pickled(brick, name, ports, written), "Brick"
    written.files[path] = text.encode()
    return f"{path}:{entry}"


def _pickled(brick: Any, name: str, ports: list[str], written: Written) -> str:
    try:
        data, modules = shipping.pack(brick)
    except Exception as error:
        mend = "Open files, locks and connections in the setup of a class."
        raise UsageError(f"{name} cannot be sent to its process: {error}. {mend}") from None
    modules = {
        it for it in modules if it.partition(".")[0] not in ("__main__", "cloudpickle", *sys.stdlib_module_names)
    }
    imports = f"import {', '.join(sorted(modules))}" if modules else "pass"
    written.code[name], written.modules[name] = data, modules
    return _PICKLED.format(name=name, text=base64.b64encode(data).decode(), ports=tuple(ports), imports=imports)
