from typing import ClassVar

from broker_runtime.foreign.ujotypes.variants.base import UjoBase


class _Integer(UjoBase):
    __slots__ = ()
    HOLDS = int
    VALUES: ClassVar[range]

    def __init__(self, value: int) -> None:
        super().__init__(value)
        self.plain = int(value)
        if self.plain not in self.VALUES:
            raise OverflowError(f"{type(self).__name__} cannot hold {value}")


class UjoInt8(_Integer):
    __slots__ = ()
    VALUES = range(-(2**7), 2**7)


class UjoInt16(_Integer):
    __slots__ = ()
    VALUES = range(-(2**15), 2**15)


class UjoInt32(_Integer):
    __slots__ = ()
    VALUES = range(-(2**31), 2**31)


class UjoInt64(_Integer):
    __slots__ = ()
    VALUES = range(-(2**63), 2**63)


class UjoUInt8(_Integer):
    __slots__ = ()
    VALUES = range(2**8)


class UjoUInt16(_Integer):
    __slots__ = ()
    VALUES = range(2**16)


class UjoUInt32(_Integer):
    __slots__ = ()
    VALUES = range(2**32)


class UjoUInt64(_Integer):
    __slots__ = ()
    VALUES = range(2**64)


class UjoInt(UjoInt64, UjoInt32, UjoInt16, UjoInt8, UjoUInt64, UjoUInt32, UjoUInt16, UjoUInt8):
    """An integer from a packet or a container, which counts as any width."""

    __slots__ = ()
    VALUES = range(-(2**63), 2**64)
