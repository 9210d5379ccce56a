"""The one description of a packet's type, whatever it was declared with."""

from __future__ import annotations

from typing import Literal

import msgspec

Kind = Literal[
    "any", "bool", "int", "float", "str", "bytes", "decimal", "date", "time", "datetime", "duration", "uuid",
    "enum", "list", "map", "array", "record",
]  # fmt: skip


class Type(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    nullable: bool = False
    name: str = ""  # of a record or an enum
    fields: tuple[Field, ...] = ()  # of a record
    item: Type | None = None  # a list's items, or a map's values
    key: Type | None = None  # a map's keys
    choices: tuple[tuple[str, str | int], ...] = ()  # an enum's names and values
    proto: str = ""  # the scalar that a .proto file chose, such as "int32"; it bounds the values

    # What a table declares beyond the kind. Only sinks read these, and each default means "not declared".
    bits: int = 0  # of an int or a float
    unsigned: bool = False
    precision: int | None = None  # all digits of a decimal
    scale: int | None = None  # digits after the point: of a decimal, or of the seconds of a time
    zone: str | None = None  # of a datetime or a time: its name, or "" where the values have none
    length: int | None = None  # the most that text or bytes have; the exact length of a list or an array
    json: bool = False  # a JSON document: its text where the kind is "str", and its decoded value where it is "any"
    native: str = ""  # the source's own type, for a sink of the same system, such as "postgresql:numeric(10,2)"
    primary_key: tuple[str, ...] = ()  # of a record


class Field(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: Type
    tag: int
    required: bool = True  # False where the receiver has a default for it


ANY = Type("any")
REST = "*"  # as a field of a target: every other column comes along under its own name
