from datetime import datetime

from broker_runtime.foreign.ujotypes.variants.base import UjoBase


class UjoTimestamp(UjoBase):
    __slots__ = ()
    HOLDS = datetime
