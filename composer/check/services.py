"""Reads a service's contract from its .proto file, and checks it against the way that it is connected."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from broker_runtime.api.types import ANY, Field, Type
from broker_runtime.data.blueprint import Mount
from broker_runtime.serving.models.settings import DESCRIPTORS, PROTO, SHARED_FOLDER, ServiceSettings, settings_of
from broker_runtime.system.wording import listed, quoted, suggestion
from composer.check.draft import Draft
from composer.check.mounts import check_readable, has_variable, on_host
from composer.errors import ComposerError
from composer.folders import cache_folder
from composer.generated import write_if_changed
from composer.spec.document import Location
from composer.spec.keys import ServiceKeys
from composer.spec.proto_files import Rpc, read_proto
from composer.spec.report import Report
from composer.spec.values import check_values

IN_FLIGHT = 16
_IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@-]*")
_ADDRESS = re.compile(r"[\w.-]+:\d{1,5}|\[[0-9A-Fa-f:]+\]:\d{1,5}|unix:.+")


def check_services(drafts: Mapping[str, Draft], root: Path, report: Report) -> None:
    sharing: dict[str, Draft] = {}
    for draft in drafts.values():
        keys = draft.component.keys
        if isinstance(keys, ServiceKeys):
            _check_place(draft, keys, report)
            if found := _find_rpc(draft, keys, root, report):
                _take_contract(draft, keys, *found, report)
                _check_sharing(draft, sharing.setdefault(keys.container or f"/{draft.name}", draft), report)


def _check_place(draft: Draft, keys: ServiceKeys, report: Report) -> None:
    at = draft.at
    if not keys.address and not _IMAGE.fullmatch(keys.service):
        report.refuse(at / "service", 'Expected an image, such as "models/price:1.2", or else an "address".')
    if keys.address and not has_variable(keys.address) and not _ADDRESS.fullmatch(keys.address):
        report.refuse(at / "address", f"Expected HOST:PORT, but got {quoted(keys.address)}.")
    check_values({"address": keys.address}, at, report)
    if keys.shared_folder and has_variable(keys.shared_folder):
        report.refuse(at / "shared_folder", "Name a folder without variables.")
    elif keys.shared_folder and not keys.address:
        draft.node.mounts.append(Mount("shared_folder", keys.shared_folder, SHARED_FOLDER, writable=True))


def _find_rpc(draft: Draft, keys: ServiceKeys, root: Path, report: Report) -> tuple[Path, Rpc] | None:
    if has_variable(keys.proto):
        report.refuse(draft.at / "proto", "This is read at build time, so it cannot hold a variable.")
    if not check_readable(root, keys.proto, draft.at / "proto", report):
        return None
    proto = on_host(root, keys.proto)
    try:
        rpcs = read_proto(proto).rpcs
    except ComposerError as error:
        report.refuse(draft.at / "proto", str(error).replace(f"{root}/", ""))
        return None
    found = [rpc for rpc in rpcs if not keys.rpc or f".{rpc.service}.{rpc.name}".endswith(f".{keys.rpc}")]
    names = [rpc.name for rpc in rpcs]
    if len(found) == 1:
        return proto, found[0]
    if not rpcs:
        report.refuse(draft.at / "proto", f"{keys.proto} has no service with an rpc. Name the model's own file.")
    elif found:
        choices = names if len(set(names)) == len(names) else [f"{rpc.service}.{rpc.name}" for rpc in found]
        report.refuse(draft.at / "rpc", f'Say in "rpc" which to call: {listed(choices)}.')
    else:
        mend = suggestion(keys.rpc, names, "It has")
        report.refuse(draft.at / "rpc", f"{keys.proto} has no rpc {quoted(keys.rpc)}.{mend}")
    return None


def _take_contract(draft: Draft, keys: ServiceKeys, proto: Path, rpc: Rpc, report: Report) -> None:
    node, contents = draft.node, read_proto(proto)
    takes, gives = contents.messages[rpc.input], contents.messages[rpc.output]
    _check_form(draft, keys, rpc, takes, gives, report)
    settings = ServiceSettings(
        method=rpc.path,
        request=rpc.full_input,
        reply=rpc.full_output,
        request_stream=rpc.input_stream,
        reply_stream=rpc.output_stream,
        gives_nothing=_is_empty(gives),
        image="" if keys.address else keys.service,
        address=keys.address,
        container=keys.container,
        port=keys.port,
        outbound=keys.outbound,
        shared_folder=keys.shared_folder,
        # Calls that give nothing are made for their effect, whose order counts.
        in_flight=keys.in_flight or (1 if _is_empty(gives) else IN_FLIGHT),
        timeout=None if keys.timeout is None else float(keys.timeout),
        keep=keys.keep,
    )
    node.settings, node.uses = msgspec.to_builtins(settings), keys.service or rpc.service
    node.takes = _with_kept(takes, keys.keep, takes) if draft.inputs else ANY
    node.gives, node.live = _with_kept(gives, keys.keep, takes), keys.live
    node.rate, node.ordered = None if keys.rate is None else float(keys.rate), keys.ordered
    node.code_digest = hashlib.sha256(contents.descriptors).hexdigest()
    write_if_changed(compiled := cache_folder("protos") / f"{node.code_digest}.binpb", contents.descriptors)
    draft.part = dataclasses.replace(draft.part, sources={DESCRIPTORS: compiled, PROTO: proto})


def _check_form(draft: Draft, keys: ServiceKeys, rpc: Rpc, takes: Type, gives: Type, report: Report) -> None:
    is_source = _is_empty(takes) and not rpc.input_stream
    _check_connections(draft, rpc, is_source, gives, report)
    _check_keys(draft.at, keys, rpc, is_source, report)
    _check_kept(draft.at, keys, rpc, takes, gives, report)


def _check_connections(draft: Draft, rpc: Rpc, is_source: bool, gives: Type, report: Report) -> None:
    at = draft.at
    if is_source and draft.inputs:
        report.refuse(draft.inputs[0].at, f"{rpc.name} takes {rpc.input}, so {draft.name} is a source. Turn the arrow.")
    elif not (is_source or draft.inputs or draft.miswired):
        report.refuse(at, f"{rpc.name} takes {rpc.input}, but nothing sends to {draft.name}. Connect a broker to it.")
    if _is_empty(gives) and draft.outputs:
        report.refuse(draft.outputs[0].at, f"{rpc.name} gives {rpc.output}, which is nothing. Remove this connection.")


def _check_keys(at: Location, keys: ServiceKeys, rpc: Rpc, is_source: bool, report: Report) -> None:
    if keys.live and not is_source:
        report.refuse(at / "live", 'Only an rpc that takes Empty can be live. Remove "live".')
    if isinstance(keys.replicas, int) and keys.replicas > 1 and (is_source or keys.container):
        report.refuse(at / "replicas", 'A source, and a model in a shared "container", run once. Remove "replicas".')
    for key in ("keep", "in_flight", "rate") if is_source or rpc.input_stream else ():
        if getattr(keys, key):
            report.refuse(at / key, f"This needs a call for each packet, and {rpc.name} is not called so. Remove it.")


def _check_kept(at: Location, keys: ServiceKeys, rpc: Rpc, takes: Type, gives: Type, report: Report) -> None:
    if keys.keep and not takes.kind == gives.kind == "record":
        report.refuse(at / "keep", f"{rpc.name} takes or gives a bare value, which has no room for fields. Remove it.")
    for name in {field.name for field in gives.fields}.intersection(keys.keep):
        report.refuse(at / "keep", f"{rpc.output} has a field {quoted(name)} of its own. Keep it under another name.")


def _check_sharing(draft: Draft, first: Draft, report: Report) -> None:
    def container(one: Draft) -> tuple[object, ...]:
        settings = settings_of(one.node)
        return settings.image, settings.port, settings.outbound, one.node.mounts, one.node.env, one.node.resources

    if container(draft) != container(first):
        keys = '"service", "port", "outbound", "shared_folder", "env" and "resources"'
        report.refuse(draft.at / "container", f"{first.name} shares this container. Give both the same {keys}.")


def _is_empty(message: Type) -> bool:
    return message.kind == "record" and not message.fields


def _with_kept(message: Type, names: list[str], request: Type) -> Type:
    own, known = {field.name for field in message.fields}, {field.name: field.type for field in request.fields}
    first_tag = max((field.tag for field in message.fields), default=0) + 1
    kept = [name for name in dict.fromkeys(names) if name not in own]
    fields = tuple(Field(name, known.get(name, ANY), tag) for tag, name in enumerate(kept, first_tag))
    return msgspec.structs.replace(message, fields=fields + message.fields) if fields else message
