"""All that a component's generated files depend on, and what comes of it."""

from typing import Literal

import msgspec

from broker_runtime.api.types import Type
from broker_runtime.data.blueprint import OperationSignature
from broker_runtime.engine.step.loading import Entry

WRAPPER = "wrapper.py"
DESCRIPTORS = "descriptors.binpb"

Role = Literal["processor", "source", "sink", "intake"]  # the last is an endpoint with no reply


class Specification(msgspec.Struct, frozen=True):
    """It holds no option, replica count or path to data, so changing those rebuilds nothing."""

    name: str
    role: Role
    takes: Type
    gives: Type
    entry: Entry | None


class Generated(msgspec.Struct):
    files: dict[str, bytes]
    operations: list[OperationSignature]  # the first is the one that connections use
