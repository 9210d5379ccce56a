"""Writes each component's folder: its .proto file, its wrapper and its code."""

import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from broker_runtime.api.types import ANY
from broker_runtime.data.blueprint import Blueprint, ConnectedTo, Node, Operation, OperationSignature
from broker_runtime.engine.step.loading import CONTENTS, MEMBERS
from broker_runtime.serving.endpoint.paths import is_endpoint, reply_type
from composer.build.codegen.specification import DESCRIPTORS, WRAPPER, Generated, Role, Specification
from composer.check.plan import Plan
from composer.folders import PROTOS, RUNTIME, TEMPLATES, cache_folder
from composer.generated import listed_files, remove_folder, sync_folder, write_if_changed


def stage(plan: Plan, folder: Path) -> dict[str, Path]:
    """Bring `folder/COMPONENT/` up to date, one for a whole group, and describe each one's RPCs in the blueprint."""
    nodes = plan.blueprint.nodes
    cache = cache_folder("wrappers")
    generated = {node.name: _generate(_specify(node, plan), cache) for node in nodes}
    for lead in plan.blueprint.leads:
        sources = {f"app/{path}": source for path, source in plan.parts[lead.name].sources.items()}
        own = dict(_files_of_group(plan, lead, generated)) if lead.together else sources
        sync_folder(folder / lead.name, {**generated[lead.name].files, **own})
    for node in nodes:
        node.proto_uri = f"{folder.name}/{node.together or node.name}/{node.name}.proto"
    _connect(plan.blueprint, {name: it.operations for name, it in generated.items()})
    staged = {lead.name: folder / lead.name for lead in plan.blueprint.leads}
    _remove_former_components(folder, set(staged))
    return staged


def _files_of_group(plan: Plan, lead: Node, generated: dict[str, Generated]) -> Iterator[tuple[str, bytes | Path]]:
    """Each member has its own copy of its code. `app` is a container's working folder, for what they all include."""
    for name in (node.name for node in plan.blueprint.group(lead.name)):
        part, files = plan.parts[name], generated[name].files
        yield f"{name}.proto", files[f"{name}.proto"]
        yield f"{MEMBERS}/{name}/{CONTENTS}", msgspec.msgpack.encode((part.entry, files[DESCRIPTORS]))
        yield from ((f"{MEMBERS}/{name}/app/{path}", source) for path, source in part.sources.items())
        yield from ((f"app/{path}", source) for path, source in part.sources.items() if source.suffix != ".py")


def _specify(node: Node, plan: Plan) -> Specification:
    if is_endpoint(node):
        reply = reply_type(plan.blueprint, node.name)
        return Specification(node.name, "processor" if reply else "intake", node.takes, reply or ANY, None)
    role: Role = "sink" if node.kind == "sink" else "processor" if plan.blueprint.inputs(node.name) else "source"
    takes = ANY if role == "source" else node.takes
    return Specification(node.name, role, takes, node.gives, plan.parts[node.name].entry)


def _generate(specification: Specification, cache: Path) -> Generated:
    cached = cache / hashlib.sha256(_generator_stamp() + msgspec.json.encode(specification)).hexdigest()
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(cached.read_bytes(), type=Generated)
    from composer.build.codegen.render import render

    generated = render(specification)
    write_if_changed(cached, msgspec.msgpack.encode(generated))
    return generated


@functools.cache
def _generator_stamp() -> bytes:
    """Changes when Composer's own generator does."""
    folders = (Path(__file__).parent, TEMPLATES, PROTOS, RUNTIME / "engine" / "rpc")
    files = [entry for folder in folders for entry in os.scandir(folder) if entry.is_file()]
    return repr(sorted((file.path, file.stat().st_size, file.stat().st_mtime_ns) for file in files)).encode()


def _connect(blueprint: Blueprint, operations: dict[str, list[OperationSignature]]) -> None:
    def entrance(name: str) -> OperationSignature:
        return OperationSignature(operations[name][0].operation_name)

    for name, (main, *others) in operations.items():
        targets = dict.fromkeys(connection.target for connection in blueprint.outputs(name))
        connected = Operation(main, [ConnectedTo(target, entrance(target)) for target in targets])
        blueprint.node(name).operation_signature_list = [connected, *(Operation(other, []) for other in others)]


def _remove_former_components(folder: Path, current: set[str]) -> None:
    for path in folder.glob("*"):
        if path.name not in current and {WRAPPER, f"{path.name}.proto"} <= listed_files(path):
            remove_folder(path)
