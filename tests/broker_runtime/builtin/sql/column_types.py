"""Every column type of each server, with a strategy for the SQL literals of its values."""

import json
from datetime import datetime
from decimal import Decimal

from hypothesis import strategies as st


def quoted(text):
    return "'" + str(text).replace("'", "''") + "'"


def in_hex(data):
    return f"x'{data.hex()}'"


def among(*values):
    return st.sampled_from(values)


def signed(bits):
    return st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) | among(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def unsigned(bits):
    return st.integers(0, 2**bits - 1) | among(2**bits - 1)


def decimals(precision, scale):
    return st.integers(1 - 10**precision, 10**precision - 1).map(lambda number: f"{Decimal(f'{number}e{-scale}'):f}")


def texts(most=12, lowest="\x01"):
    letters = st.characters(codec="utf-8", min_codepoint=ord(lowest)) | among(*"\\\"',{}\n\t %?.")
    tricky = [text for text in ("007", "1e3", "NULL", "null", "\\N", "\\.", "a ", "", "[1]") if len(text) <= most]
    return st.text(letters, max_size=most) | among(*tricky)


def finite(width):
    return st.floats(width=width, allow_nan=False, allow_infinity=False)


def moments(places, first=datetime(1, 1, 2), last=datetime(9999, 12, 30)):
    return st.datetimes(first, last).map(lambda at: at.isoformat(" ", "microseconds")[: 20 + places].rstrip("."))


def documents(lowest="\x01"):
    leaves = st.none() | st.booleans() | signed(70) | finite(64) | texts(4, lowest)
    nested = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(texts(2), inner), max_leaves=4)
    return nested.map(json.dumps) | among("null", '{"n": 0.1234567890123456789012}', "[1.0, 1.00]", '"text"')


def _array(items):
    cells = st.none() | items.map(lambda item: '"' + str(item).replace("\\", "\\\\").replace('"', '\\"') + '"')
    return st.lists(cells, max_size=3).map(lambda row: "{" + ",".join(cell or "NULL" for cell in row) + "}")


_DAYS = st.dates() | among("infinity", "-infinity", "0044-03-15 BC", "12345-01-01")
_BEYOND = among("infinity", "-infinity", "0044-03-15 12:00:00 BC", "12345-01-01 00:00:00.5")
_SPANS = among(
    "1 day", "24:00:00", "36:00:00", "1 day -01:00:00", "-1 days -00:00:00.000001", "1 mon", "-1 years 3 days"
)
_FLOATS = among("NaN", "Infinity", "-Infinity", "-0")
_POSTGRESQL = {
    "boolean": st.booleans(), "smallint": signed(16), "integer": signed(32), "bigint": signed(64), "oid": unsigned(32),
    "real": finite(32) | _FLOATS, "double precision": finite(64) | _FLOATS,
    "numeric": decimals(50, 20) | decimals(80, 40) | _FLOATS, "numeric(12,2)": decimals(12, 2) | among("NaN"),
    "numeric(38,10)": decimals(38, 10), "numeric(50,0)": decimals(50, 0), "numeric(3,-2)": decimals(3, -2),
    "numeric(2,5)": decimals(2, 5), "money": decimals(15, 2),
    "text": texts(), "varchar(5)": texts(5), "char(4)": texts(4), "name": texts(), '"char"': among("a", "7"),
    "bytea": st.binary(max_size=8).map(lambda data: "\\x" + data.hex()), "uuid": st.uuids(),
    "date": _DAYS, "timestamp": moments(6) | _BEYOND, "timestamp(0)": moments(0), "timestamptz": moments(6) | _BEYOND,
    "time": st.times() | among("24:00:00"), "timetz": among("12:00:00+05:30", "00:00:00.5-08", "24:00:00+00"),
    "interval": _SPANS | signed(50).map("{} microseconds".format), "interval(0)": among("1 day 00:00:01"),
    "json": documents() | among('{"a":1,  "a":2}'), "jsonb": documents(), "jsonpath": among("$.a[*] ? (@ > 1)"),
    "xml": among("<a b='1'>é</a>"), "inet": among("10.0.0.1", "::1/64"), "cidr": among("10.0.0.0/8"),
    "macaddr": among("08:00:2b:01:02:03"), "macaddr8": among("08:00:2b:01:02:03:04:05"), "pg_lsn": among("16/B374D848"),
    "bit(3)": among("010"), "varbit(8)": among("", "0011"), "tsvector": among("a:1 fat:2"), "tsquery": among("a & !b"),
    "point": among("(0.1,2)"), "line": among("{1,2,3}"), "lseg": among("[(0,0),(1,1)]"), "box": among("(1,1),(0,0)"),
    "path": among("((0,0),(1,1))"), "polygon": among("((0,0),(1,1),(1,0))"), "circle": among("<(0,0),1.5>"),
    "int4range": among("[1,3)", "empty"), "int8range": among("(,5)"), "numrange": among("[1.10,2)"),
    "daterange": among("[2024-01-01,infinity)"), "tsrange": among("[2024-01-01,)"), "tstzrange": among("[2024-01-01,)"),
    "int4multirange": among("{[1,2),[5,7)}"), "tid": among("(0,1)"), "xid": unsigned(31),
    "pg_snapshot": among("10:20:14"),
    "mood": among("sad", "It's fine"), "mood[]": among("{sad}"), "pair": among("(1,a)", "(,)"), "positive": among(1, 7),
    "integer[]": _array(signed(32)) | among("{{1,2},{3,4}}", "[0:1]={1,2}"), "text[]": _array(texts()),
    "numeric(6,2)[]": _array(decimals(6, 2)), "real[]": _array(finite(32) | _FLOATS), "date[]": _array(_DAYS),
    "timestamptz[]": _array(moments(6) | _BEYOND), "jsonb[]": _array(documents()), "interval[]": _array(_SPANS),
    "bytea[]": _array(among("\\x00ff")), "boolean[]": _array(st.booleans()),
    "box[]": among("{(1,1),(0,0);(2,2),(0,0)}"),
}  # fmt: skip
POSTGRESQL_TYPES = """
    DO $$ BEGIN
        CREATE TYPE mood AS ENUM ('sad', 'It''s fine'); CREATE TYPE pair AS (a int, b text);
        CREATE DOMAIN positive AS numeric(4,1) CHECK (VALUE > 0);
    EXCEPTION WHEN duplicate_object THEN END $$"""
POSTGRESQL = {declared: values.map(quoted) for declared, values in _POSTGRESQL.items()}


def _utf8(values):
    return values.map(lambda text: f"_utf8mb4 {in_hex(str(text).encode())}")


_ZERO = among("0000-00-00", "2024-00-00")
_SHAPES = {
    "point": "POINT(0.1 2)", "linestring": "LINESTRING(0 0,1 1)", "polygon": "POLYGON((0 0,1 1,1 0,0 0))",
    "multipoint": "MULTIPOINT(0 0,1 1)", "multilinestring": "MULTILINESTRING((0 0,1 1))", "geometry": "POINT(1 1)",
    "multipolygon": "MULTIPOLYGON(((0 0,1 1,1 0,0 0)))", "geometrycollection": "GEOMETRYCOLLECTION(POINT(1 1))",
}  # fmt: skip
_INTEGERS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
MYSQL = {
    **{name: signed(bits) for name, bits in _INTEGERS.items()},
    **{f"{name} unsigned": unsigned(bits) for name, bits in _INTEGERS.items()},
    **{f"{size}text": _utf8(texts(lowest="\0")) for size in ("tiny", "", "medium", "long")},
    **{f"{size}blob": st.binary(max_size=8).map(in_hex) for size in ("tiny", "", "medium", "long")},
    **{name: among(f"ST_GeomFromText('{shape}')") for name, shape in _SHAPES.items()},
    "boolean": among(0, 1, 7), "bit(1)": unsigned(1), "bit(9)": unsigned(9), "bit(64)": unsigned(64),
    "float": finite(32).map("{:.17e}".format), "double": finite(64).map("{:.17e}".format), "float(7,2)": decimals(7, 2),
    "decimal(12,2)": decimals(12, 2), "decimal(65,30)": decimals(65, 30), "int(5) zerofill": unsigned(16),
    "char(4)": _utf8(texts(4)), "varchar(5)": _utf8(texts(5)), "varchar(5) character set latin1": _utf8(among("é€")),
    "binary(3)": st.binary(max_size=3).map(in_hex), "varbinary(3)": st.binary(max_size=3).map(in_hex),
    "enum('Yes','it''s','2','1','5%')": among("Yes", "it's", "1", "5%").map(quoted),
    "set('a','B')": among("", "a,B").map(quoted), "json": _utf8(documents()), "year": among(0, 1901, 2155),
    "date": (st.dates() | _ZERO).map(quoted), "datetime": (moments(0) | _ZERO).map(quoted),
    "datetime(6)": moments(6).map(quoted),
    "timestamp(3) NULL": (moments(3, datetime(1971, 1, 1), datetime(2038, 1, 1)) | among("0000-00-00")).map(quoted),
    "time": among("838:59:59", "-838:59:59", "00:00:00").map(quoted),
    "time(6)": (st.times() | among("-00:00:00.000001", "-30:00:00.5")).map(quoted),
}  # fmt: skip
MARIADB = MYSQL | {"uuid": st.uuids(version=4).map(quoted), "inet4": among("'10.0.0.1'"), "inet6": among("'::1'")}

# Any column holds any value.
_ANYTHING = (
    signed(64)
    | finite(64).map(repr)
    | among("9e999", "'2024-01-02T03:04:05Z'", "'2024-01-02'", "1.50")
    | texts().map(quoted)
    | st.binary(max_size=4).map(in_hex)
)
SQLITE = dict.fromkeys(
    [
        "integer",
        "real",
        "text",
        "blob",
        "",
        "numeric",
        "decimal(10,2)",
        "boolean",
        "date",
        "datetime",
        "varchar(2)",
        "json",
    ],
    _ANYTHING,
)

BY_SERVER = {"postgresql": POSTGRESQL, "mysql": MYSQL, "mariadb": MARIADB, "sqlite": SQLITE}
