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


class Field(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: Type
    tag: int
    required: bool = True  # False where the receiver has a default for it


ANY = Type("any")
REST = "*"  # as a field of a target: every other column comes along under its own name
