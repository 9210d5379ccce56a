"""Seeded Arrow tables with nested columns of every type that Parquet stores."""

import random
from decimal import Decimal

import pyarrow as pa

INTEGERS = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
TEXTS = ["", "01234", "1.50", "NULL", "née", "a\0b", " x ", "\U0001f600", "2024-01-01"]
FLOATS = [0.0, -0.0, 0.5, -65504.0, float("inf"), float("nan")]
TIMES = [
    *(pa.timestamp(unit, zone) for unit in ("ms", "us", "ns") for zone in (None, "UTC", "Europe/Oslo", "+05:30")),
    *(pa.duration(unit) for unit in ("s", "ms", "us", "ns")),
    *(pa.date32(), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
]
OTHERS = [
    *(pa.bool_(), pa.float16(), pa.float32(), pa.float64(), pa.null(), pa.uuid(), pa.json_()),
    *(pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.binary(3)),
    *(pa.decimal128(5, 2), pa.decimal128(38, 0), pa.decimal128(38, 38), pa.decimal256(76, 10)),
]


def random_table(seed, extremes):
    """With `extremes`, it has values that Python cannot hold, such as the year 200,000."""
    dice = random.Random(seed)
    fields = [_field(dice, f"c{number}", 3) for number in range(dice.randint(1, 5))]
    count = dice.choice([0, 1, 7, 40])
    columns = [_array(dice, field, count, extremes) for field in fields]
    table = pa.table(columns, schema=pa.schema(fields))
    return table.append_column("word", pa.array(dice.choices(TEXTS, k=count), pa.string()).dictionary_encode())


def _field(dice, name, depth):
    type_ = _type(dice, depth)
    if name[0] != "c" and pa.types.is_fixed_size_list(type_):  # pyarrow cannot read one under a null
        type_ = pa.list_(type_.value_field)
    return pa.field(name, type_, type_ == pa.null() or (dice.random() < 0.7 and not pa.types.is_fixed_size_list(type_)))


def _type(dice, depth):
    match dice.choice(["leaf", "leaf", "struct", "list", "map"]) if depth else "leaf":
        case "struct":
            return pa.struct([_field(dice, f"f{number}", depth - 1) for number in range(dice.randint(1, 3))])
        case "list":
            return dice.choice([pa.list_, pa.large_list, lambda item: pa.list_(item, 2)])(
                _field(dice, "element", depth - 1)
            )
        case "map":
            return pa.map_(dice.choice([pa.string(), pa.int16()]), _field(dice, "value", depth - 1))
    return dice.choice(dice.choice([INTEGERS, TIMES, OTHERS, OTHERS]))


def _array(dice, field, count, extremes, hidden=()):
    """Lists are empty in the `hidden` rows, whose record is null, as older versions of pyarrow need."""
    type_ = field.type
    nulls = [field.nullable and dice.random() < 0.25 for _ in range(count)]
    mask = pa.array(nulls, pa.bool_())
    if pa.types.is_struct(type_):
        hidden = {*hidden, *(row for row in range(count) if nulls[row])}
        children = [_array(dice, child, count, extremes, hidden) for child in type_]
        return pa.StructArray.from_arrays(children, fields=list(type_), mask=mask)
    if pa.types.is_fixed_size_list(type_):
        items = _array(dice, type_.value_field, 2 * count, extremes)
        return pa.FixedSizeListArray.from_arrays(items, type=type_, mask=mask)
    if not pa.types.is_nested(type_):
        return _leaves(dice, type_, nulls, extremes)
    lengths = [0 if null or row in hidden else dice.randint(0, 3) for row, null in enumerate(nulls)]
    offsets = [sum(lengths[:row]) for row in range(count + 1)]
    if pa.types.is_map(type_):
        keys = pa.array([key for length in lengths for key in range(length)], pa.int16()).cast(type_.key_type)
        items = _array(dice, type_.item_field, sum(lengths), extremes)
        return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), keys, items, type_, mask=mask)
    kind, width = (pa.ListArray, pa.int32()) if pa.types.is_list(type_) else (pa.LargeListArray, pa.int64())
    items = _array(dice, type_.value_field, sum(lengths), extremes)
    return kind.from_arrays(pa.array(offsets, width), items, type_, mask=mask)


def _leaves(dice, type_, nulls, extremes):
    storage = getattr(type_, "storage_type", type_)
    values = [None if null else dice.choice(_choices(type_, extremes)) for null in nulls]
    array = pa.array(values, pa.float64()).cast(storage) if storage == pa.float16() else pa.array(values, storage)
    return array if storage is type_ else type_.wrap_array(array)


def _choices(type_, extremes):
    types = pa.types
    if types.is_integer(type_):
        bits = type_.bit_width - types.is_signed_integer(type_)
        return [0, 1, 2**bits - 1, -(2**bits) * types.is_signed_integer(type_)]
    if types.is_floating(type_):
        return FLOATS + [0.1, 1e-30] * (type_ != pa.float16())
    if types.is_decimal(type_):
        return [Decimal(f"{digits}E-{type_.scale}") for digits in (0, 10, 1 - 10**type_.precision)]
    if types.is_time(type_):
        return [0, 1000, 86_399_000, 1 if extremes else 0]
    if types.is_temporal(type_):
        return [0, -1, 1, 700_001, *([2 ** (type_.bit_width - 1) - 1] if extremes else [])]
    special = {pa.bool_(): [False, True], pa.null(): [None], pa.binary(3): [b"\0\xff1"]}
    if isinstance(type_, pa.BaseExtensionType):
        return [bytes(range(16))] if type_ == pa.uuid() else ['{"a": 1.10}', "null"]
    return special.get(type_) or (TEXTS if "string" in str(type_) else [b"", b"\xff\0"])
