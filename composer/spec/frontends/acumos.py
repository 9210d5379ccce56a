"""An Acumos or Graphene blueprint. Each operation of a model becomes a `service`, and each data broker one of ours."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from broker_runtime.api.types import Type
from broker_runtime.system.wording import quoted, suggestion
from composer.errors import ComposerError, InvalidSolution
from composer.folders import cache_folder
from composer.generated import write_if_changed
from composer.spec.document import Document, Location
from composer.spec.frontends.acumos_brokers import broker_keys
from composer.spec.frontends.acumos_format import AcumosBlueprint, AcumosNode, AcumosOperation, Signature, Target
from composer.spec.frontends.translation import Translation, legal_name
from composer.spec.model import name_from_folder
from composer.spec.proto_files import read_proto

Key = tuple[str, str]  # a container and one of its operations


@dataclass
class _Step:
    node: AcumosNode
    operation: str
    targets: list[Target]
    at: Location
    name: str = ""  # of its component
    takes: Type | None = None
    gives: Type | None = None


def translate(file: Path, document: Document) -> Translation:
    out = Translation(file, document)
    blueprint = _read(out)
    out.value["name"] = legal_name(blueprint.name or "") or name_from_folder(file.parent)
    steps = _steps(blueprint, out)
    shared = any(node.is_a("SharedFolder") for node in blueprint.nodes)
    operations = Counter(container for container, _ in steps)
    for step in steps.values():
        several = operations[step.node.container_name] > 1
        step.name = legal_name(step.node.container_name + f"-{step.operation}" * several)
        if step.node.is_a("DataBroker") and step.node.data_broker_map:
            if keys := broker_keys(step.node.data_broker_map, step.at / "data_broker_map", out):
                out.component(step.name, keys, step.at)
        elif not _is_joint(step.node):
            _add_service(step, steps, {"container": step.node.container_name if several else None}, shared, out)
    _connect(steps, out)
    _tell_differences(blueprint, out)
    return out


def _read(out: Translation) -> AcumosBlueprint:
    value = out.at.document.value
    if "relations" in value:
        problem = "This is the Design Studio's own document. Validate it there, and convert the blueprint.json."
    elif "notice" in value and "format_version" in value:
        problem = "Composer built this blueprint. Name the solution file that it was built from."
    elif not value["nodes"]:
        problem = "This blueprint has no model. Export the pipeline again."
    else:
        try:
            return msgspec.convert(value, AcumosBlueprint)
        except msgspec.ValidationError as error:
            problem = f"This is not a blueprint that Acumos or Graphene would write: {error}."
    raise InvalidSolution([out.at.mistake(problem)])


def _steps(blueprint: AcumosBlueprint, out: Translation) -> dict[Key, _Step]:
    called = {
        target.container: target.operation_signature for node in blueprint.nodes for target in node.depends_on or ()
    }
    entrance = next(iter(blueprint.input_operation_signatures or ()), Signature())
    steps = {}
    for index, node in enumerate(blueprint.nodes):
        only = AcumosOperation(called.get(node.container_name, entrance), node.depends_on)
        for operation in [] if node.is_a("SharedFolder") else node.operation_signature_list or [only]:
            name = operation.operation_signature.name
            steps[node.container_name, name] = _Step(node, name, operation.connected_to or [], out.at / "nodes" / index)
    # A model may offer operations that the pipeline does not use.
    reached = {
        (target.container, target.operation_signature.name) for step in steps.values() for target in step.targets
    }
    used = {key: step for key, step in steps.items() if step.targets or key in reached}
    kept = {container for container, _ in used or steps}
    for name, at in {name: step.at for (name, _), step in steps.items() if name not in kept}.items():
        mend = 'To call it, add it as a "service", with an endpoint in front.'
        out.notice(at, f"{name} has no connection, so it is left out. {mend}")
    return used or steps


def _is_joint(node: AcumosNode) -> bool:
    return any(map(node.is_a, ("DataMapper", "Splitter", "Collator")))


def _add_service(step: _Step, steps: dict[Key, _Step], keys: dict[str, Any], shared: bool, out: Translation) -> None:
    node = step.node
    if not node.image:
        out.refuse(step.at, f'{node.container_name} has no "image". Add it.')
    if not (proto := _proto_of(step, steps, out)):
        return
    try:
        contents = read_proto(proto)
    except ComposerError as error:
        return out.refuse(step.at, str(error).replace(f"{out.file.parent}/", ""))
    rpcs = {rpc.name: rpc for rpc in contents.rpcs}
    if not (rpc := rpcs.get(step.operation)):
        mend = suggestion(step.operation, rpcs, "It has")
        return out.refuse(step.at, f"{proto.name} has no rpc {quoted(step.operation)}.{mend}")
    step.takes, step.gives = contents.messages[rpc.input], contents.messages[rpc.output]
    place = f"protos/{legal_name(node.container_name)}.proto"
    out.files[place] = proto.read_bytes()
    image = re.sub(r"^https?://", "", node.image or "")
    own = {"service": image, "proto": place, "rpc": step.operation, "shared_folder": "shared" if shared else None}
    out.component(step.name, own | keys, step.at)


def _proto_of(step: _Step, steps: dict[Key, _Step], out: Translation) -> Path | None:
    name, uri, folder = step.node.container_name, PurePosixPath(step.node.proto_uri or ""), out.file.parent
    places = [f"microservice/{name}.proto", f"{name}.proto", f"{name}/model.proto", uri.name, str(uri)]
    for path in (folder / place for place in places):
        if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
            return path
    for sender in steps.values():
        text = sender.node.data_broker_map and sender.node.data_broker_map.protobufFile
        if text and any(target.container == name for target in sender.targets):
            data = text.encode()
            write_if_changed(path := cache_folder("protos") / hashlib.sha256(data).hexdigest() / "model.proto", data)
            return path
    source = f", which is {uri} in the platform's Nexus" if uri.name else ", which the blueprint does not name"
    out.refuse(step.at, f"{name} lacks its .proto file{source}. Put it at {places[0]}, beside the blueprint.")
    return None


def _connect(steps: dict[Key, _Step], out: Translation) -> None:
    fed = set()
    for step in (step for step in steps.values() if not _is_joint(step.node)):
        for receiver, tags in _receivers(step, steps, out):
            fed.add(receiver.name)
            mapping = dict(_by_tag(step.gives, receiver.takes, tags)) if step.gives and receiver.takes else {}
            link = {"from": step.name, "to": receiver.name, "mapping": mapping}
            out.connection(link if mapping else f"{step.name} -> {receiver.name}", step.at)
    for step in steps.values():
        if step.takes and step.takes.fields and step.name not in fed:
            out.component(name := f"{step.name}-requests", {"broker": "endpoint"}, step.at)
            out.connection(f"{name} -> {step.name}", step.at)
            out.notice(step.at, f"Nothing feeds {step.name}, so an endpoint takes its input. A broker can replace it.")
        if step.gives and step.gives.fields and not step.targets:
            out.component(name := f"{step.name}-results", {"sink": "jsonl", "path": f"out/{step.name}.jsonl"}, step.at)
            out.connection(f"{step.name} -> {name}", step.at)


def _receivers(
    step: _Step, steps: dict[Key, _Step], out: Translation, passed: tuple[str, ...] = ()
) -> Iterator[tuple[_Step, dict[str, str] | None]]:
    """Through copying splitters and mappers; each with the sender's tags by its own, where a mapper states them."""
    for target in step.targets:
        receiver = steps.get((target.container, target.operation_signature.name))
        if receiver is None or receiver.name in passed:
            problem = "is in a loop with no model" if receiver else "is not in the blueprint"
            out.refuse(step.at, f"Its receiver {target.container}.{target.operation_signature.name} {problem}.")
        elif not _is_joint(receiver.node):
            yield receiver, None
        elif (tags := _joint_tags(receiver, out)) is not None:
            for last, later in _receivers(receiver, steps, out, (*passed, receiver.name)):
                both = {own: tags[tag] for own, tag in later.items() if tag in tags} if later and tags else None
                yield last, both or later or tags or None


def _joint_tags(joint: _Step, out: Translation) -> dict[str, str] | None:
    node = joint.node
    if node.is_a("Splitter") and "copy" in str((node.splitter_map or {}).get("splitter_type")).lower():
        return {}
    if node.is_a("DataMapper") and node.data_map:
        fields = [field for one in node.data_map.get("map_inputs") or () for field in one.get("input_fields") or ()]
        pairs = ((str(field.get("mapped_to_field") or "null"), str(field.get("tag"))) for field in fields)
        return {own: tag for own, tag in pairs if own != "null"}
    nearest = 'a brick with several inputs, or the ready-made "join"' if node.is_a("Collator") else '"mapping"'
    lack = 'lacks its "data_map"' if node.is_a("DataMapper") else "cannot be converted"
    out.refuse(joint.at, f"{node.container_name} {lack}. Connect around it here; the solution can then use {nearest}.")
    return None


def _by_tag(sent: Type, taken: Type, tags: dict[str, str] | None) -> Iterator[tuple[str, str]]:
    """Acumos passes bytes on, so its fields meet by tag, where ours meet by name."""
    names = dict(_tagged(sent))
    for tag, name in _tagged(taken):
        source = names.get(tags.get(tag, "") if tags else tag)
        if source and source != name:
            yield name, source


def _tagged(message: Type) -> Iterator[tuple[str, str]]:
    for field in message.fields:
        if field.type.kind == "record":
            yield from ((f"{field.tag}.{tag}", f"{field.name}.{name}") for tag, name in _tagged(field.type))
        else:
            yield str(field.tag), field.name


def _tell_differences(blueprint: AcumosBlueprint, out: Translation) -> None:
    classic = any(node.depends_on is not None or node.data_broker_map or _is_joint(node) for node in blueprint.nodes)
    if classic:
        message = "Models of classic Acumos speak protobuf over HTTP. Each image here must serve gRPC, on port 8061."
        out.notice(out.at / "nodes", message)
    if "true" in str(blueprint.probeIndicator).lower():
        out.notice(out.at / "probeIndicator", 'There is no probe. Connect a "stdout" sink to what you want to see.')
