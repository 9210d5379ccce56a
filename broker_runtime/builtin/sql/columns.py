"""What a declared SQL type holds."""

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from broker_runtime.api.types import ANY, Kind, Type
from broker_runtime.builtin.sql.address import Dialect

_KINDS: dict[Kind, str] = {
    "bool": r"bool(ean)?",
    "int": r"(unsigned )?(tiny|small|medium|big ?)?(int(eger|[248])?|serial[248]?)|year|oid",
    "float": r"real|float[48]?|double",
    "decimal": r"dec(imal)?|numeric|number",
    "str": r"n?(var)?char(acter|2)?|(tiny|medium|long|ci)?text|clob|blob sub_type text|enum|set|bpchar|name",
    "bytes": r"bytea|(tiny|medium|long)?blob|(var)?binary",
    "datetime": r"datetime|timestamp(tz)?",
    "date": r"date",
    "time": r"time(tz)?",
    "duration": r"interval",
    "uuid": r"uuid",
}
_BITS = {
    "tinyint": 8, "smallint": 16, "int2": 16, "year": 16, "mediumint": 32, "int": 32, "integer": 32, "int4": 32,
    "oid": 32, "real": 32, "float4": 32,
}  # fmt: skip
_MYSQL_BYTES = re.compile(r"geom\w*|(multi)?(point|linestring|polygon)|vector")


class TableColumn(NamedTuple):
    name: str
    declared: str  # in lower case outside quotes, such as "numeric(38,10)"
    nullable: bool = True
    has_default: bool = False
    generated: bool = False  # the server computes it
    guess: str = ""  # where Composer chose its type from values, the kind that it took them for
    as_text: bool = False  # the driver does not know its type, and gives the server's text

    @property
    def word(self) -> str:
        """The type's first word, such as "numeric"."""
        return re.split(r"\W", self.declared, maxsplit=1)[0]

    @property
    def is_array(self) -> bool:
        return self.declared.endswith("]")

    @property
    def is_json(self) -> bool:
        return self.word in ("json", "jsonb")

    @property
    def has_zone(self) -> bool:
        return "with time zone" in self.declared or self.word in ("timestamptz", "timetz")

    @property
    def item(self) -> "TableColumn":
        """Of an array."""
        return TableColumn(self.name, self.declared.rstrip("[] "))

    @property
    def sizes(self) -> list[int]:
        found = re.match(r"[^(]*\((\s*\d+\s*(,\s*-?\d+\s*)?)\)", self.declared)
        return list(map(int, found[1].split(","))) if found else []

    def type(self, dialect: Dialect, json_as_text: bool = False) -> Type:
        """Of the values that reading it gives."""
        if self.as_text:
            found = Type("str")
        elif self.is_array:
            found = Type("list", item=self.item.type(dialect, json_as_text))
        elif dialect == "sqlite":
            found = _in_sqlite(self)
        elif self.is_json:
            found = Type("str" if json_as_text else "any", json=True)
        else:
            found = _in_mysql(self) if dialect == "mysql" else _in_postgresql(self)
        return replace(found, nullable=self.nullable, native=f"{dialect}:{self.declared}" if self.declared else "")


@lru_cache(maxsize=1024)
def kind_of(declared: str) -> Kind:
    return next((kind for kind, names in _KINDS.items() if re.match(rf"({names})\b", declared)), "any")


def _in_sqlite(column: TableColumn) -> Type:
    """Dates, decimals and the like are stored as numbers or as text, as the writer chose."""
    kind = kind_of(column.declared)
    return Type(kind) if kind in ("int", "float", "str") else ANY


def _in_postgresql(column: TableColumn) -> Type:
    if kind_of(column.declared) == "any":
        return ANY if column.word == "record" or not column.declared else Type("str")
    found = _measured(column, places=6, zoned=column.has_zone)
    return replace(found, unsigned=True) if column.word == "oid" else found


def _in_mysql(column: TableColumn) -> Type:
    if column.word == "bit":
        return Type("bool") if column.sizes in ([], [1]) else Type("int", bits=64, unsigned=True)
    if column.word in ("uuid", "inet4", "inet6"):
        return Type("str")
    if _MYSQL_BYTES.fullmatch(column.word):
        return Type("bytes")
    found = _measured(column, places=0, zoned=column.word == "timestamp")
    if found.kind == "time":
        return Type("duration", scale=found.scale)  # it runs to 838 hours
    if found.kind == "float":
        return Type("float", bits=32 if column.word == "float" else 64)
    return replace(found, unsigned=found.kind == "int" and "unsigned" in column.declared)


def _measured(column: TableColumn, places: int, zoned: bool) -> Type:
    kind, sizes = kind_of(column.declared), column.sizes
    match kind:
        case "int" | "float":
            return Type(kind, bits=_BITS.get(column.word, 64))
        case "decimal" if sizes:
            # PostgreSQL lets the scale be negative, or above the precision.
            precision, scale = sizes[0], sizes[1] if sizes[1:] else 0
            return Type(kind, precision=max(precision, precision - scale, scale), scale=max(scale, 0))
        case "datetime" | "time":
            return Type(kind, scale=sizes[0] if sizes else places, zone="UTC" if zoned else "")
        case "duration":
            return Type(kind, scale=places)
        case "str" | "bytes" if sizes:
            return Type(kind, length=sizes[0])
    return Type(kind)
