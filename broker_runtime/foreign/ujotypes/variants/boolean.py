from broker_runtime.foreign.ujotypes.variants.base import UjoBase


class UjoBool(UjoBase):
    __slots__ = ()
    HOLDS = bool
