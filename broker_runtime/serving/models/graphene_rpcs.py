"""The rpcs that an exported component shows to Graphene's orchestrator."""

from msgspec import Struct

from broker_runtime.api.types import Type


class InputRpc(Struct):
    rpc: str
    port: str
    message: str
    type: Type


class OutputRpc(Struct):
    rpc: str  # it takes Empty
    port: str
    message: str
    type: Type


class GrapheneRpcs(Struct):
    service: str
    inlets: list[InputRpc] = []
    answer: OutputRpc | None = None  # what every inlet's rpc streams back
    outlets: list[OutputRpc] = []
    descriptors: bytes = b""
    format_version: int = 1
