from broker_runtime.dialects.ujotypes.variants.base import UjoBase


class UjoBool(UjoBase):
    __slots__ = ()
    HOLDS = bool
