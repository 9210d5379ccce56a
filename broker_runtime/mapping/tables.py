"""Source and target tables: a record type, laid out as one row for each basic field."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from broker_runtime.api.types import ANY, Field, Kind, Type

SAMPLED_DEPTH = 8
SAMPLED_KEYS = 10_000

_KINDS: dict[type, Kind] = {bool: "bool", int: "int", float: "float", str: "str", bytes: "bytes"}


@dataclass(frozen=True)
class Row:
    tag: str  # such as "1.3.2"
    name: str  # such as "order.address.city"
    type: Type
    required: bool = True
    repeated: bool = False  # lies within a repeated message


def members(type_: Type) -> tuple[Field, ...]:
    """The fields of a record, or of the record that a list repeats."""
    return type_.item.fields if type_.kind == "list" and type_.item else type_.fields


def table_rows(table: Type) -> list[Row]:
    rows = []
    for field in members(table):
        inner = table_rows(field.type)
        if not inner:
            rows.append(Row(str(field.tag), field.name, field.type, field.required))
        for row in inner:
            required, repeated = field.required and row.required, row.repeated or field.type.kind == "list"
            rows.append(Row(f"{field.tag}.{row.tag}", f"{field.name}.{row.name}", row.type, required, repeated))
    return rows


def source_table(columns: Mapping[str, Type] | Iterable[str], name: str = "") -> Type:
    """The table of these columns, in order. Its `name` is how messages speak of it, such as "days.csv"."""
    types = columns if isinstance(columns, Mapping) else dict.fromkeys(columns, ANY)
    fields = tuple(Field(column, type_, tag) for tag, (column, type_) in enumerate(types.items(), 1))
    return Type("record", name=name, fields=fields)


def unnamed_columns(count: int) -> list[str]:
    """The names of columns that have none. They fill a receiver's fields in order."""
    return [f"column_{position}" for position in range(1, count + 1)]


def table_of_records(records: Sequence[Any], name: str = "") -> Type | None:
    """The source table that a sample of decoded JSON shows, or None where it holds no objects."""
    table = _type_of([record for record in records if isinstance(record, dict)], SAMPLED_DEPTH)
    return replace(table, name=name) if table.fields else None


def _table_of(records: list[dict[Any, Any]], depth: int) -> Type:
    columns: dict[str, list[Any]] = {}
    for record in records:
        for key, value in record.items():
            columns.setdefault(str(key), []).append(value)
    if len(columns) > SAMPLED_KEYS:
        return ANY
    for column in columns.values():
        if len(column) < len(records):
            column.append(None)
    return source_table({key: _type_of(column, depth) for key, column in columns.items()})


def _type_of(values: Sequence[Any], depth: int) -> Type:
    present = [value for value in values if value is not None]
    classes = set(map(type, present))
    if classes == {dict} and depth:
        if (found := _table_of(present, depth - 1)) is ANY:
            return ANY
    elif classes == {list} and depth:
        found = Type("list", item=_type_of([item for value in present for item in value], depth - 1))
    elif classes == {int, float}:
        found = Type("float")
    else:
        found = Type(_KINDS.get(classes.pop(), "any")) if len(classes) == 1 else ANY
    return replace(found, nullable=len(present) < len(values))
