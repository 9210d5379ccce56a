"""The columns of a table that the sink has to create, from the sender's type or else from the packets."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from broker_runtime.api.types import Type
from broker_runtime.builtin.sql.database import Database
from broker_runtime.encoding.rows import as_record

KINDS: dict[type, str] = {
    bool: "bool", int: "int", float: "float", Decimal: "decimal", str: "str", bytes: "bytes", date: "date",
    time: "time", datetime: "datetime", timedelta: "duration", UUID: "uuid",
}  # fmt: skip
UNSETTLED = ("any", "int")  # later packets may show that these guesses were too narrow


def kind_of_values(values: Sequence[Any]) -> str:
    present = [value for value in values if value is not None]
    kinds = {next((KINDS[base] for base in kind.__mro__ if base in KINDS), "json") for kind in set(map(type, present))}
    if "int" in kinds and any(type(value) is int and abs(value) >= 2**63 for value in present):
        kinds.add("decimal")
    if kinds == {"datetime"} and present[0].tzinfo:
        return "zoned"
    if len(kinds) > 1 and kinds <= {"int", "float", "decimal"}:
        return "decimal" if "decimal" in kinds else "float"
    return "any" if not kinds else kinds.pop() if len(kinds) == 1 else "json" if "json" in kinds else "str"


def kinds_of(takes: Type, packets: list[Any]) -> tuple[dict[str, str], dict[str, str]]:
    """The kind of each column, and those of them that are unsettled guesses."""
    records = list(map(as_record, packets))
    declared = {field.name: field.type for field in takes.fields}
    kinds, guesses = dict[str, str](), dict[str, str]()
    for name in declared or dict.fromkeys(name for record in records for name in record):
        kind: str = declared[name].kind if declared else "any"
        if kind in ("any", "datetime", "enum"):
            kind = kind_of_values([record.get(name) for record in records])
            guesses |= {str(name): kind} if kind in UNSETTLED else {}
        elif kind == "int" and declared[name].proto in ("uint64", "fixed64"):
            kind = "decimal"
        kinds[str(name)] = "json" if kind in ("list", "map", "array", "record") else kind
    return kinds, guesses


def definitions(database: Database, kinds: dict[str, str], key: Sequence[str]) -> list[str]:
    keyed = {"str": "key", "any": "key", "bytes": "bytes key"}
    columns = [
        f"{database.name(name)} {database.TYPES[keyed.get(kind, kind) if name in key else kind]}"
        + " NOT NULL" * (name in key)
        for name, kind in kinds.items()
    ]
    return columns + [f"PRIMARY KEY ({database.names(key)})"] * bool(key)
