import math
import struct
from typing import ClassVar

from broker_runtime.foreign.ujotypes.variants.base import UjoBase


class UjoFloat64(UjoBase):
    __slots__ = ()
    HOLDS = float


class _Narrow(UjoBase):
    __slots__ = ()
    HOLDS = float
    FORMAT: ClassVar[str]

    def __init__(self, value: float) -> None:
        super().__init__(value)
        try:
            [self.plain] = struct.unpack(self.FORMAT, struct.pack(self.FORMAT, value))
        except OverflowError:
            self.plain = math.copysign(math.inf, value)


class UjoFloat32(_Narrow):
    __slots__ = ()
    FORMAT = "<f"


class UjoFloat16(_Narrow):
    __slots__ = ()
    FORMAT = "<e"


class UjoFloat(UjoFloat64, UjoFloat32, UjoFloat16):
    """A number from a packet or a container, which counts as any width."""

    __slots__ = ()
    FORMAT = "<d"
