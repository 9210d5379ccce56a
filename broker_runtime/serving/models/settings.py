"""What the blueprint says of a service, once it has been checked."""

import msgspec

from broker_runtime.data.blueprint import GRPC_PORT, Node

DESCRIPTORS = "model.binpb"  # in the member's `app` folder
PROTO = "model.proto"
SHARED_FOLDER = "/shared"


class ServiceSettings(msgspec.Struct, kw_only=True, omit_defaults=True):
    method: str  # such as "/Predict/predict"
    request: str  # full names of messages
    reply: str
    request_stream: bool = False
    reply_stream: bool = False
    gives_nothing: bool = False

    image: str = ""
    address: str = ""
    container: str = ""  # components that agree in this share one
    port: int = GRPC_PORT
    outbound: bool = False
    shared_folder: str = ""

    in_flight: int = 1
    timeout: float | None = None
    keep: list[str] = []


def settings_of(node: Node) -> ServiceSettings:
    """With variables unfilled."""
    return msgspec.convert(node.settings, ServiceSettings)
