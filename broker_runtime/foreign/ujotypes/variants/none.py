from broker_runtime.foreign.ujotypes.variants.base import UjoBase


class UjoNone(UjoBase):
    __slots__ = ()
    HOLDS = type(None)

    def __init__(self) -> None:
        self.plain = None

    def __reduce__(self) -> str | tuple[type, tuple[()]]:
        """Bricks test for the one instance with `is`, also after their state was put back."""
        return "UJO_VARIANT_NONE" if self is UJO_VARIANT_NONE else (UjoNone, ())


UJO_VARIANT_NONE = UjoNone()
