"""What a declared SQL type holds."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from broker_runtime.api.types import Kind, Type
from broker_runtime.builtin.sql.address import Dialect

_KINDS: dict[Kind, str] = {
    "bool": r"bool(ean)?",
    "int": r"(unsigned )?(tiny|small|medium|big ?)?(int(eger|[248])?|serial[248]?)|year",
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


class Column(NamedTuple):
    name: str
    declared: str  # in lower case, such as "numeric(38,10)"
    nullable: bool = True
    has_default: bool = False

    @property
    def kind(self) -> Kind:
        return "list" if self.declared.endswith("]") else kind_of(self.declared)

    @property
    def sizes(self) -> list[int]:
        found = re.search(r"\(([\d, ]+)\)", self.declared)
        return list(map(int, found[1].split(","))) if found else []

    def type(self, dialect: Dialect) -> Type:
        kind = self.kind
        if dialect == "mysql" and kind == "time":
            kind = "duration"  # it runs to 838 hours
        if dialect == "sqlite" and kind not in ("int", "float", "str"):
            kind = "any"  # stored as a number or as text, as the writer chose
        item = Type(kind_of(self.declared), nullable=True) if kind == "list" else None
        return replace(Type(kind, item=item), nullable=self.nullable)


def kind_of(declared: str) -> Kind:
    return next((kind for kind, names in _KINDS.items() if re.match(rf"({names})\b", declared)), "any")
