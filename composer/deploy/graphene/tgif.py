"""TGIF.json: how Acumos describes one component, with its messages and the place of its image."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from broker_runtime.api.types import Type
from broker_runtime.data.blueprint import Blueprint, Node
from composer.build.codegen.contract import Contract, ProtoMessage
from composer.generated import NOTICE, write_generated

FILE = "TGIF.json"
_DEEPEST = 8  # each use of a message is written out in full


def write_all(blueprint: Blueprint, images: Mapping[str, str], folder: Path) -> None:
    for node in blueprint.leads:
        if (folder / node.name).is_dir():
            image = node.settings.get("image", "") if node.kind == "service" else images[node.name]
            write_generated(folder / node.name / FILE, json.dumps(_describe(blueprint, node, image), indent=2) + "\n")


def _describe(blueprint: Blueprint, node: Node, image: str) -> dict[str, Any]:
    rpc = node.operation_signature_list[0].operation_signature.operation_name
    rpc = node.settings["method"].rpartition("/")[2] if node.kind == "service" else rpc
    contract, nothing = Contract.bare(), Type("record", name="Empty")
    takes = node.takes if blueprint.inputs(node.name) else nothing
    no_response = {"format": [], "version": ""}

    def request(type_: Type, hint: str) -> dict[str, Any]:
        name = "Empty" if type_ is nothing else contract.packet_message(type_, hint).lstrip(".")
        messages = {message.name: message for message in contract.messages}
        return {"format": [_message(name, messages, "")], "version": ""}

    provides = [{"route": rpc, "request": request(takes, "Input"), "response": no_response}]
    gives = nothing if node.kind == "sink" else node.gives
    calls = [{"config_key": rpc, "request": request(gives, "Output"), "response": no_response}]
    return {
        "notice": NOTICE,
        "self": {"name": node.name, "version": blueprint.version, "description": "", "component_type": "Docker"},
        "streams": {},
        "services": {"calls": calls, "provides": provides},
        "parameters": [],
        "auxiliary": {},
        "artifacts": [{"type": "docker image", "uri": image}] if image else [],
    }


def _message(name: str, messages: dict[str, ProtoMessage], outer_tag: str) -> dict[str, Any]:
    arguments = []
    for line in messages.get(name, ProtoMessage(name)).fields:
        rule, _, kind = ("", "", line.type) if line.type.startswith("map<") else line.type.rpartition(" ")
        kind, tag = kind.lstrip("."), f"{outer_tag}{line.tag}"
        nested = kind in messages and tag.count(".") < _DEEPEST
        inner = {"complexType": _message(kind, messages, f"{tag}.")} if nested else {}
        arguments.append({**inner, "name": line.name, "rule": rule, "tag": tag, "type": kind})
    return {"messageName": name, "messageargumentList": arguments}
