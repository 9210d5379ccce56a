"""The modules here are named as those of ujotypes, since bricks import from them."""

from broker_runtime.foreign.ujotypes.variants.base import UjoBase
from broker_runtime.foreign.ujotypes.variants.boolean import UjoBool
from broker_runtime.foreign.ujotypes.variants.container import (
    UjoContainer,
    UjoList,
    UjoMap,
    read_buffer,
    read_file,
    variant_factory,
    write_buffer,
    write_file,
)
from broker_runtime.foreign.ujotypes.variants.float import UjoFloat16, UjoFloat32, UjoFloat64
from broker_runtime.foreign.ujotypes.variants.integer import (
    UjoInt8,
    UjoInt16,
    UjoInt32,
    UjoInt64,
    UjoUInt8,
    UjoUInt16,
    UjoUInt32,
    UjoUInt64,
)
from broker_runtime.foreign.ujotypes.variants.none import UJO_VARIANT_NONE, UjoNone
from broker_runtime.foreign.ujotypes.variants.string import UjoStringC, UjoStringUTF8
from broker_runtime.foreign.ujotypes.variants.timestamp import UjoTimestamp

UjoVariant = UjoBase

__all__ = [
    "UJO_VARIANT_NONE", "UjoBase", "UjoBool", "UjoContainer", "UjoFloat16", "UjoFloat32", "UjoFloat64", "UjoInt8",
    "UjoInt16", "UjoInt32", "UjoInt64", "UjoList", "UjoMap", "UjoNone", "UjoStringC", "UjoStringUTF8", "UjoTimestamp",
    "UjoUInt8", "UjoUInt16", "UjoUInt32", "UjoUInt64", "UjoVariant", "read_buffer", "read_file", "variant_factory",
    "write_buffer", "write_file",
]  # fmt: skip
