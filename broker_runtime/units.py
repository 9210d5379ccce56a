"""Durations, sizes and rates, as numbers or with a unit."""

import re
from fractions import Fraction
from typing import Any, ClassVar, Self, cast

_AMOUNT = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]{1,18})?)\s*(/?[a-zA-Z]*)\s*")


class Quantity:
    UNITS: ClassVar[dict[str, int | Fraction]]
    WANTED: ClassVar[str]
    LEAST: ClassVar[float] = 0
    MOST: ClassVar[float] = 1e18

    @classmethod
    def parse(cls, value: Any) -> Self:
        found = _AMOUNT.fullmatch(value) if isinstance(value, str) else None
        if found and found[2].lower() in cls.UNITS:
            value = Fraction(found[1]) * cls.UNITS[found[2].lower()]
        if type(value) not in (int, float, Fraction) or not cls.LEAST <= value <= cls.MOST:
            raise ValueError(f"Expected {cls.WANTED}")
        return cls(value)  # type: ignore[call-arg]

    @classmethod
    def default(cls, number: float) -> Self:
        """For a setting's declaration. It stays a plain number, as msgspec writes no other into a schema."""
        return cast(Self, number)

    @classmethod
    def was_given(cls, setting: float) -> bool:
        """As against being the setting's `default`."""
        return isinstance(setting, cls)


class Duration(Quantity, float):
    """Seconds."""

    UNITS = {"": 1, "ms": Fraction(1, 1000), "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    WANTED = 'a duration, such as 2 (seconds), "500ms", "2s", "5m", "1h" or "1d"'


class Period(Duration):
    """A timeout, or the time between two polls."""

    LEAST, MOST = 0.0009, 366 * 86400
    WANTED = 'a duration from "1ms" to "366d", such as 2 (seconds), "500ms", "2s", "5m" or "1h"'


class Size(Quantity, int):
    """Bytes."""

    UNITS = {"": 1, "b": 1} | {
        prefix + suffix: (1024 if "i" in suffix else 1000) ** power
        for power, prefix in enumerate("kmgt", 1)
        for suffix in ("", "b", "i", "ib")
    }
    WANTED = 'a size, such as "512Mi", "2Gi", "500MB" or a number of bytes'


class Rate(Quantity, float):
    """Times a second."""

    UNITS = {"": 1} | {f"/{unit}": 1 / Fraction(seconds) for unit, seconds in Duration.UNITS.items() if unit}
    LEAST, MOST = 1 / 86400, 1e7
    WANTED = 'a rate, such as "50/s", "3000/m" or "1000/h"'


def from_unit(declared: type, value: Any) -> Any:
    """The `dec_hook` with which msgspec reads quantities."""
    if isinstance(declared, type) and issubclass(declared, Quantity):
        return declared.parse(value)
    raise NotImplementedError
