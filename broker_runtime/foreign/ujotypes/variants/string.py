from broker_runtime.foreign.ujotypes.variants.base import UjoBase


class UjoStringC(UjoBase):
    __slots__ = ()
    HOLDS = str


class UjoStringUTF8(UjoBase):
    __slots__ = ()
    HOLDS = str


class UjoString(UjoStringUTF8, UjoStringC):
    """Text from a packet or a container, which counts as either kind."""

    __slots__ = ()
