"""The rpcs that an exported component shows to Graphene's orchestrator."""

from msgspec import Struct

from broker_runtime.api.types import Type


class Inlet(Struct):
    rpc: str
    port: str
    message: str
    type: Type


class Outlet(Struct):
    rpc: str  # it takes Empty
    port: str
    message: str
    type: Type


class Face(Struct):
    service: str
    inlets: list[Inlet] = []
    answer: Outlet | None = None  # what every inlet's rpc streams back
    outlets: list[Outlet] = []
    descriptors: bytes = b""
    format_version: int = 1
