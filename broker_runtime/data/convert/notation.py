"""How a source writes its values, and the ways in which reading one can fail."""

import re
import unicodedata
from functools import lru_cache
from typing import Any, Literal

import msgspec

MISSING: Any = msgspec.UNSET  # no value at all, so that the receiver's default applies
NULL_WORDS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "Null", "None", "\\N"})

Holds = Literal["str", "int", "float", "bool"]


class Notation(msgspec.Struct, frozen=True, kw_only=True):
    decimal: Literal[".", ",", "?", ""] = ""  # "" takes 1.234 as a fraction and doubts 1,234; "?" doubts both
    date_format: str = ""  # for strptime, or "unix" or "unix_ms"
    day_first: bool | None = None  # in 01/02/2024
    all_text: bool = False  # the source has no null of its own, so an empty cell stands for it
    holds: Holds = "str"  # what a column of text is to an untyped receiver


class Unreadable(ValueError):
    """A value does not fit its type. The message becomes the cause in a dead letter."""

    def __init__(self, value: Any, complaint: str) -> None:
        super().__init__(complaint if value is MISSING else f"{shown(value)} {complaint}")


class Ambiguous(Unreadable):
    """A value has two readings. The message names the setting that chooses."""


def shown(value: Any) -> str:
    text = "null" if value is None else f'"{value}"' if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."


@lru_cache(maxsize=4096)
def loose(name: str) -> str:
    """What two names share if they differ only in case, spaces, underscores, hyphens and dots."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold()) or name
