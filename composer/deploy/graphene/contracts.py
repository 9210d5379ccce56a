"""The rpcs and .proto files of a Graphene export.

The orchestrator merges all files into one namespace, and passes a message on as it is. So names are given out for the
whole solution at once, and both ends of a connection use one message.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.types import Type
from broker_runtime.data.blueprint import ConnectedTo, Connection, Node, Operation, OperationSignature
from broker_runtime.serving.models.graphene_rpcs import GrapheneRpcs, InputRpc, OutputRpc
from broker_runtime.serving.models.settings import PROTO, settings_of
from composer.build.codegen.contract import Contract, Line, ProtoMessage, ProtoRpc, type_name
from composer.build.codegen.render import proto_text
from composer.check.plan import Plan
from composer.spec.proto_files import read_proto

EMPTY = "Empty"


@dataclass
class Exported:
    container: str
    rpcs: GrapheneRpcs | None = None  # None for a service
    proto: bytes = b""
    operations: list[Operation] = field(default_factory=list)


def contracts_of(plan: Plan, containers: dict[str, str]) -> dict[str, Exported]:
    """By component. `containers` names the node that each belongs to."""
    blueprint, names = plan.blueprint, Contract.bare()
    exported = {node.name: Exported(containers[node.name]) for node in blueprint.nodes}
    for node in (node for node in blueprint.nodes if node.kind == "service"):
        exported[node.name].proto = (proto := plan.parts[node.name].sources[PROTO]).read_bytes()
        names.reserve([*read_proto(proto).messages, *(rpc.service for rpc in read_proto(proto).rpcs)])
    for node in (node for node in blueprint.nodes if node.kind != "service"):
        exported[node.name].rpcs = GrapheneRpcs(names.new_name(f"{node.name}_service"))

    ways = {}
    for connection in sorted(blueprint.connections, key=lambda one: one.source_port != DEFAULT_PORT):
        sender, receiver = blueprint.node(connection.source), blueprint.node(connection.target)
        sent = receiver.takes if receiver.kind == "service" else sender.gives
        message = names.packet_message(sent, f"{sender.name}_output").lstrip(".")
        out = _outlet(
            exported[sender.name].rpcs, sender, connection, message, sent, bool(blueprint.inputs(sender.name))
        )
        ways[connection] = out, _inlet(exported[receiver.name].rpcs, receiver, connection, message, sent)

    for node in blueprint.nodes:
        own = exported[node.name]
        for signature, way in _signatures(node, own.rpcs):
            leaving = [one for one in blueprint.outputs(node.name) if ways[one][0] == way]
            targets = [ConnectedTo(containers[one.target], OperationSignature(ways[one][1])) for one in leaving]
            own.operations.append(Operation(signature, targets))
        if own.rpcs:
            own.proto = _proto(own.rpcs.service, [one.operation_signature for one in own.operations], names)
    return exported


def _outlet(
    rpcs: GrapheneRpcs | None, sender: Node, connection: Connection, message: str, sent: Type, answers: bool
) -> str:
    """The rpc that the packets leave by; empty where they are the answer to an input."""
    if rpcs is None:
        return ""
    port = connection.source_port
    if answers and rpcs.answer is None and port == DEFAULT_PORT:
        rpcs.answer = OutputRpc("", port, message, sent)
    for outlet in filter(None, (rpcs.answer, *rpcs.outlets)):
        if (outlet.port, outlet.message) == (port, message):
            return outlet.rpc
    rpcs.outlets.append(OutputRpc(_rpc_name("next", port, rpcs), port, message, sent))
    return rpcs.outlets[-1].rpc


def _inlet(rpcs: GrapheneRpcs | None, receiver: Node, connection: Connection, message: str, sent: Type) -> str:
    if rpcs is None:
        return settings_of(receiver).method.rpartition("/")[2]
    port = connection.target_port
    for inlet in rpcs.inlets:
        if (inlet.port, inlet.message) == (port, message):
            return inlet.rpc
    rpcs.inlets.append(InputRpc(_rpc_name("process", port, rpcs), port, message, sent))
    return rpcs.inlets[-1].rpc


def _rpc_name(verb: str, port: str, rpcs: GrapheneRpcs) -> str:
    name = verb + ("" if port == DEFAULT_PORT else type_name(port))
    taken = [one.rpc for one in rpcs.inlets] + [one.rpc for one in rpcs.outlets]
    return f"{name}_{len(taken) + 1}" if name in taken else name


def _signatures(node: Node, rpcs: GrapheneRpcs | None) -> Iterator[tuple[OperationSignature, str]]:
    if rpcs is None:
        given = settings_of(node)
        name = given.method.rpartition("/")[2]
        yield OperationSignature(name, given.request, given.reply, given.request_stream, given.reply_stream), ""
        return
    for inlet in rpcs.inlets:
        answer = rpcs.answer.message if rpcs.answer else EMPTY
        yield OperationSignature(inlet.rpc, inlet.message, answer, False, bool(rpcs.answer)), ""
    for outlet in rpcs.outlets:
        yield OperationSignature(outlet.rpc, EMPTY, outlet.message), outlet.rpc


def _proto(service: str, signatures: list[OperationSignature], names: Contract) -> bytes:
    own = Contract.bare()
    own.service, own.shared = service, names.shared
    own.rpcs = [
        ProtoRpc(
            one.operation_name, one.input_message_name, one.output_message_name, _about(one), one.output_message_stream
        )
        for one in signatures
    ]
    known = {message.name: message for message in (*names.messages, ProtoMessage(EMPTY))}
    wanted = [name for rpc in own.rpcs for name in (rpc.input, rpc.output) if name in known]
    for name in wanted:  # it grows
        words = (word for line in known[name].fields for word in re.findall(r"\w+", line.type))
        wanted += [word for word in dict.fromkeys(words) if word in known and word not in wanted]
    own.messages = [
        ProtoMessage(name, list(map(_without_optional, known[name].fields))) for name in dict.fromkeys(wanted)
    ]
    return proto_text(own)


def _about(signature: OperationSignature) -> str:
    if signature.input_message_name == EMPTY:
        return "The next packet. After a source's last, the status is NOT_FOUND."
    return "Every result of a packet." if signature.output_message_stream else "Takes a packet."


def _without_optional(line: Line) -> Line:
    """The orchestrator compiles as proto2, where proto3's `optional` is a mistake. A oneof says the same."""
    if not line.type.startswith("optional "):
        return line
    opening = f"oneof {line.name}_if_set {{\n    {line.type.removeprefix('optional ')}"
    return Line(opening, line.name, line.tag, f"{line.comment}\n  }}")
