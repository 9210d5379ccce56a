"""What all Ujo values share."""

from typing import Any, ClassVar


class UjoBase:
    """As it is, it holds a value that Ujo has no type for, such as bytes or a decimal."""

    __slots__ = ("plain",)
    HOLDS: ClassVar[type] = object

    def __init__(self, value: Any) -> None:
        if not isinstance(value, self.HOLDS):
            raise TypeError(f"{type(self).__name__} doesn't accept values of type {type(value).__name__}")
        self.plain: Any = value

    @property
    def value(self) -> Any:
        return self.plain

    def __eq__(self, other: object) -> bool:
        # A packet keeps no width, so a value must equal itself when it arrives.
        return isinstance(other, UjoBase) and self.HOLDS is other.HOLDS and bool(self.plain == other.plain)

    def __str__(self) -> str:
        return str(self.plain)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.plain!r})"
