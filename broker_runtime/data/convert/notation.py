"""How a source writes its values, and the ways in which reading one can fail."""

from typing import Any, Literal, Self

import msgspec

MISSING: Any = msgspec.UNSET  # no value at all, so that the receiver's default applies
NULL_WORDS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "Null", "None", "\\N"})
_CALLED = {
    "dict": "an object", "list": "an array", "str": "a string", "bool": "true or false", "NoneType": "null",
    "int": "a number", "float": "a number", "Decimal": "a number",
}  # fmt: skip

Holds = Literal["str", "int", "float", "bool"]


class Notation(msgspec.Struct, frozen=True, kw_only=True):
    decimal: Literal[".", ",", "?", ""] = ""  # "" takes 1.234 as a fraction and doubts 1,234; "?" doubts both
    date_format: str = ""  # for strptime, or "unix" or "unix_ms"
    day_first: bool | None = None  # in 01/02/2024
    all_text: bool = False  # the source has no null of its own, so an empty cell stands for it
    holds: Holds = "str"  # what a column of text is to an untyped receiver


PLAIN = Notation()


class Unreadable(ValueError):
    """A value does not fit its type. The message becomes the cause in a dead letter."""

    def __init__(self, value: Any, complaint: str) -> None:
        self.problem = complaint if value is MISSING else f"{shown(value)} {complaint}"
        self._path = ""

    def __str__(self) -> str:
        return f"In {self.field}: {self.problem}" if self.field else self.problem

    @property
    def field(self) -> str:
        """Such as items[2].price."""
        return self._path.removeprefix(".")

    def within(self, step: str | int) -> Self:
        self._path = (f"[{step}]" if isinstance(step, int) else f".{step}") + self._path
        return self

    def sentence(self, whole: str) -> str:
        """For a caller, about the field, or else about the `whole`, such as "The request"."""
        subject = f'The field "{self.field}"' if self.field else whole
        return f"{subject} {self.problem}" if isinstance(self, Malformed) else f"{subject} does not fit: {self.problem}"


class Absent(Unreadable):
    """A cell has no value, and its field needs one."""

    def __init__(self, found: str) -> None:
        super().__init__(MISSING, f'The value is {found}. To allow that, declare the field with "| None" or a default.')
        self._found = found

    def sentence(self, whole: str) -> str:
        """A caller cannot change what is declared."""
        subject = f'The field "{self.field}"' if self.field else whole
        return (
            f"{subject} is missing." if self._found == "missing" else f"{subject} needs a value, but is {self._found}."
        )


class Malformed(Unreadable):
    """A value is absent, or of a class that its policy does not take."""

    @classmethod
    def expecting(cls, wanted: type, value: Any) -> Self:
        must_be, found = (_CALLED.get(each.__name__, f"of the type {each.__name__}") for each in (wanted, type(value)))
        return cls(MISSING, f"must be {must_be}, but is {found}.")


class Ambiguous(Unreadable):
    """A value has two readings. The message names the setting that chooses."""


def shown(value: Any) -> str:
    text = "null" if value is None else f'"{value}"' if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."
