"""The columns and values of a result, from what MySQL's protocol says of them."""

from datetime import UTC, datetime
from typing import Any

from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.converters import conversions

from broker_runtime.builtin.sql.columns import TableColumn

_BINARY = 63  # in place of a character set
_MOST_PLACES = 6
_INTEGERS = {
    FIELD_TYPE.TINY: "tinyint", FIELD_TYPE.SHORT: "smallint", FIELD_TYPE.INT24: "mediumint", FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
}  # fmt: skip
_TIMES = {FIELD_TYPE.TIMESTAMP: "timestamp", FIELD_TYPE.DATETIME: "datetime", FIELD_TYPE.TIME: "time"}
_PLAIN = {
    FIELD_TYPE.FLOAT: "float", FIELD_TYPE.DOUBLE: "double", FIELD_TYPE.DATE: "date", FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.JSON: "json", FIELD_TYPE.GEOMETRY: "geometry", FIELD_TYPE.NULL: "",
}  # fmt: skip


def column_of(field: Any) -> TableColumn:
    return TableColumn(field.name, _declared(field))


def origin_of(field: Any) -> tuple[str, str]:
    """The table and the column that a field shows; no table for an expression."""
    schema = field.db.decode()
    return f"{schema}.{field.org_table}" if schema and field.org_table else field.org_table, field.org_name


def refined(column: TableColumn, stored: TableColumn | None) -> TableColumn:
    """With the table's own type, which tells more. The kinds differ where an alias looks like another column."""
    if stored is None or stored.type("mysql", True).kind != column.type("mysql", True).kind:
        return column
    return column._replace(declared=stored.declared)


def _declared(field: Any) -> str:
    code, unsigned = field.type_code, bool(field.flags & FLAG.UNSIGNED)
    if code in _INTEGERS:
        return _INTEGERS[code] + " unsigned" * unsigned
    if code in _TIMES:
        return f"{_TIMES[code]}({min(field.scale, _MOST_PLACES)})"
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        digits = field.length - (not unsigned) - bool(field.scale)  # less the sign and the point
        return f"decimal({min(max(digits, field.scale, 1), 65)},{field.scale})"
    if code == FIELD_TYPE.BIT:
        return f"bit({field.length})"
    return _PLAIN.get(code, "longblob" if field.charsetnr == _BINARY else "longtext character set utf8mb4")


def _datetime(text: str) -> datetime | str:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return text  # such as 0000-00-00


def _zoned(text: str) -> datetime | str:
    moment = _datetime(text)
    return moment if isinstance(moment, str) else moment.replace(tzinfo=UTC)


CONVERSIONS = conversions | {FIELD_TYPE.TIMESTAMP: _zoned, FIELD_TYPE.DATETIME: _datetime}
