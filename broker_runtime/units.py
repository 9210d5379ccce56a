"""Durations and sizes, as numbers or with a unit."""

import re
from fractions import Fraction
from typing import Any, ClassVar, Self

_AMOUNT = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]{1,18})?)\s*([a-zA-Z]*)\s*")


class Quantity:
    UNITS: ClassVar[dict[str, int | Fraction]]
    WANTED: ClassVar[str]

    @classmethod
    def parse(cls, value: Any) -> Self:
        if type(value) in (int, float) and 0 <= value < 1e18:
            return cls(value)  # type: ignore[call-arg]
        found = _AMOUNT.fullmatch(value) if isinstance(value, str) else None
        if not found or found[2].lower() not in cls.UNITS:
            raise ValueError(f"Expected {cls.WANTED}")
        return cls(Fraction(found[1]) * cls.UNITS[found[2].lower()])  # type: ignore[call-arg]


class Duration(Quantity, float):
    """Seconds."""

    UNITS = {"": 1, "ms": Fraction(1, 1000), "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    WANTED = 'a duration, such as 2 (seconds), "500ms", "2s", "5m", "1h" or "1d"'


class Size(Quantity, int):
    """Bytes."""

    UNITS = {"": 1, "b": 1} | {
        prefix + suffix: (1024 if "i" in suffix else 1000) ** power
        for power, prefix in enumerate("kmgt", 1)
        for suffix in ("", "b", "i", "ib")
    }
    WANTED = 'a size, such as "512Mi", "2Gi", "500MB" or a number of bytes'
