"""What every syntax is parsed into, and the limits that all of them keep to."""

from dataclasses import dataclass
from typing import Any

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 64
MAX_VALUES = 200_000
TOO_DEEP = f'This is nested more than {MAX_DEPTH} levels deep. Move such data to a file, and name it in "files".'
TOO_MANY = f'This holds more than {MAX_VALUES:,} values, aliases counted. Move such data to a file in "files".'


@dataclass(slots=True)
class Item:
    """A value and where it stands. `value` is a scalar, a list of items, or `Pairs`."""

    value: Any
    start: int  # offsets in characters
    end: int
    key_start: int | None = None


class Pairs(list[tuple[str, Item]]):
    """An object's entries in the order written, repeated keys included."""


class UnreadableText(Exception):
    def __init__(self, offset: int, message: str) -> None:
        super().__init__(message)
        self.offset = offset
