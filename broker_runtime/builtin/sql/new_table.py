"""The columns that the sink makes: from the sender's type or, where that says too little, from the values.

A guess follows the values one by one, so it does not depend on how they are batched.
"""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

from broker_runtime.api.types import Type
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import Database

KINDS: dict[type, str] = {
    NoneType: "any", bool: "bool", int: "int", float: "float", Decimal: "decimal", str: "str", bytes: "bytes",
    date: "date", time: "time", datetime: "datetime", timedelta: "duration", UUID: "uuid",
}  # fmt: skip
# What a guess becomes when a value of another kind comes. Each of these holds the earlier values exactly.
WIDER = {
    "int": {"long": "long", "float": "float", "decimal": "decimal"},
    "long": {"float": "decimal", "decimal": "decimal"},  # too long for a float
}
UNSETTLED = ("any", *WIDER)
EXACT_IN_FLOAT = 2**53
MOST_DIMENSIONS = 16_000  # of pgvector
MOST_DIGITS = {"postgresql": (1000, 1000), "mysql": (65, 30), "sqlite": (0, 0)}
LONGEST_VARCHAR = 10_485_760


def new_column(database: Database, name: str, type_: Type, values: Sequence[Any], is_key: bool) -> TableColumn:
    # A brick's annotations are not enforced, so only a table's own NOT NULL is taken over.
    nullable = not is_key and (type_.nullable or not type_.native)
    if declared := _native(database, type_, is_key) or _declared(database, type_, is_key):
        return TableColumn(name, declared, nullable)
    return guessed(database, TableColumn(name, "", nullable, guess="any"), values, is_key)


def guessed(database: Database, column: TableColumn, values: Sequence[Any], is_key: bool) -> TableColumn:
    """The column as it has to be for these values too."""
    guess = column.guess
    for kind in _kinds_in_order(values):
        guess = kind if guess == "any" else WIDER.get(guess, {}).get(kind, guess)
    if guess == "vector":
        length = len(next(value for value in values if value is not None))
        return column._replace(declared=_vector(database, length), guess=guess)
    return column._replace(declared=_of_kind(database, "int" if guess == "long" else guess, is_key), guess=guess)


def _kinds_in_order(values: Sequence[Any]) -> list[str]:
    classes = set(map(type, values)) - {NoneType}
    if classes == {int}:
        return [_kind_of(max(map(abs, filter(None, values)), default=0))]
    if len(classes) == 1:
        return [_kind_of(next(value for value in values if value is not None))]
    return list(dict.fromkeys(_kind_of(value) for value in values if value is not None))


def _kind_of(value: Any) -> str:
    kind = next((KINDS[base] for base in type(value).__mro__ if base in KINDS), "json")
    if kind == "int" and abs(value) > EXACT_IN_FLOAT:
        return "long" if abs(value) < 2**63 else "decimal"
    if kind in ("datetime", "time") and value.tzinfo:
        return "zoned" if kind == "datetime" else "zoned time"
    is_embedding = getattr(value, "ndim", 0) == 1 and value.dtype.kind == "f" and value.dtype.itemsize <= 4
    return "vector" if is_embedding else kind


def _native(database: Database, type_: Type, is_key: bool) -> str:
    """A table of the same system has the very type, if this server knows it."""
    dialect, _, declared = type_.native.partition(":")
    if dialect != database.address.dialect or not database.has_type(declared):
        return ""
    if is_key and dialect == "mysql" and declared.partition(" ")[0].endswith(("text", "blob")):
        return ""  # no index takes it
    # As a key, this one would make SQLite refuse all but integers.
    return "int" if is_key and dialect == "sqlite" and declared == "integer" else declared


def _declared(database: Database, type_: Type, is_key: bool) -> str:
    """Empty where only the values can tell."""
    dialect = database.address.dialect
    kind: str = "json" if type_.json else type_.kind
    match kind:
        case "any" | "enum":
            return ""
        case "int":
            return _integer(database, type_)
        case "float" if 0 < type_.bits <= 32:
            return database.TYPES["float32"]
        case "decimal" if type_.precision and _has_room(database, type_.precision, type_.scale or 0):
            return f"decimal({type_.precision},{type_.scale or 0})"
        case "str" if dialect == "postgresql" and 0 < (type_.length or 0) <= LONGEST_VARCHAR:
            return f"varchar({type_.length})"
        case "datetime" if type_.zone is None:
            return ""
        case "datetime" | "time" if type_.zone:
            kind = "zoned" if kind == "datetime" else "zoned time"
        case "list" | "array" if type_.length and type_.item and type_.item.kind == "float":
            return _vector(database, type_.length) if 0 < type_.item.bits <= 32 else database.TYPES["json"]
        case "array":
            return ""
        case "list" | "map" | "record":
            kind = "json"
    return _of_kind(database, kind, is_key)


def _integer(database: Database, type_: Type) -> str:
    if type_.proto in ("uint64", "fixed64") or (type_.unsigned and type_.bits == 64):
        return "decimal(20,0)" if _has_room(database, 20, 0) else database.TYPES["decimal"]
    signed_bits = (type_.bits or 64) + type_.unsigned
    return database.TYPES["int16" if signed_bits <= 16 else "int32" if signed_bits <= 32 else "int"]


def _has_room(database: Database, precision: int, scale: int) -> bool:
    most_digits, most_places = MOST_DIGITS[database.address.dialect]
    return precision <= most_digits and 0 <= scale <= min(precision, most_places)


def _vector(database: Database, length: int) -> str:
    has_pgvector = database.address.dialect == "postgresql" and database.has_type("vector")
    return f"vector({length})" if has_pgvector and 0 < length <= MOST_DIMENSIONS else database.TYPES["json"]


def _of_kind(database: Database, kind: str, is_key: bool) -> str:
    keyed = {"str": "key", "any": "key", "bytes": "bytes key"} if is_key else {}
    return database.TYPES[keyed.get(kind, kind)]
