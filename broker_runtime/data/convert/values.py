"""Reads one value as a type. Nothing is wrapped or guessed."""

from functools import partial
from typing import Any

from broker_runtime.api.types import ANY, REST, Type
from broker_runtime.data.arrays import values_of
from broker_runtime.data.convert.cells import items_in, member, object_in
from broker_runtime.data.convert.notation import MISSING, NULL_WORDS, PLAIN, Absent, Malformed, Notation, Unreadable
from broker_runtime.data.convert.numbers import read_untyped
from broker_runtime.data.convert.policy import CELL, Policy
from broker_runtime.data.convert.scalars import CLASSES, Converter, at_once, scalar_reader
from broker_runtime.data.schema.records import is_instance


def converter(type_: Type, policy: Policy, notation: Notation = PLAIN, required: bool = True) -> Converter:
    """From a value to a plain value of `type_`, or to MISSING where a default applies. It raises Unreadable."""
    if type_.kind in _CONTAINERS:
        inner = Notation(date_format=notation.date_format, day_first=notation.day_first)
        read = _CONTAINERS[type_.kind](type_, policy, inner)
    elif type_.kind == "any":
        read = partial(read_untyped, notation=notation) if notation.holds != "str" else _unchanged
    else:
        read = scalar_reader(type_, policy, notation)
    if policy.takes is None:
        return _from_any_cell(read, type_, notation, required)
    return _from_classes(policy.takes.get(type_.kind, ()), read, type_, policy, required)


def _unchanged(value: Any) -> Any:
    return value


def _from_classes(classes: tuple[type, ...], read: Converter, type_: Type, policy: Policy, required: bool) -> Converter:
    is_bounded = type_.proto or (type_.kind == "float" and type_.bits)
    ready = {cls for cls in classes if not is_bounded and issubclass(cls, CLASSES.get(type_.kind, ()))}

    def convert(value: Any) -> Any:
        if type(value) in ready or (value is None and type_.nullable):
            return value
        if type(value) in classes:
            return read(value)
        if value is not MISSING:
            return _of_another_class(value, classes, read, type_)
        if required and not (type_.nullable and policy.absent_is_null):
            raise Malformed(MISSING, "is missing.")
        return None if required else MISSING

    return convert


def _of_another_class(value: Any, classes: tuple[type, ...], read: Converter, type_: Type) -> Any:
    is_array = is_instance(value, "numpy", "ndarray")
    if type_.kind == "any" or (type_.kind == "array" and is_array):
        return value
    if type_.kind == "list" and is_array and value.ndim:
        return read(values_of(value))
    raise Malformed.expecting(classes[0], value)


def _from_any_cell(read: Converter, type_: Type, notation: Notation, required: bool) -> Converter:
    keeps_text = type_.kind in ("str", "bytes", "any")
    null_words = NULL_WORDS - {word for choice in type_.choices for word in choice}
    if keeps_text:
        null_words = frozenset([""] if notation.all_text and type_.nullable and type_.kind != "any" else [])

    def convert(value: Any) -> Any:
        is_null_word = isinstance(value, str) and (value if keeps_text else value.strip()) in null_words
        if is_null_word or value is None or value is MISSING:
            return _for_no_value(value, type_, required)
        return read(value)

    return convert


def _for_no_value(cell: Any, type_: Type, required: bool) -> Any:
    if cell is MISSING and not required:
        return MISSING
    if type_.nullable or (type_.kind == "any" and cell is None):
        return None
    if not required:
        return MISSING
    if not isinstance(cell, str):
        found = "null" if cell is None else "missing"
    elif cell.strip():
        found = f'"{cell}"'
    elif type_.kind == "list":
        return []
    else:
        found = "empty"
    raise Absent(found)


def _within(step: str | int, convert: Converter, value: Any) -> Any:
    try:
        return convert(value)
    except Unreadable as error:
        raise error.within(step) from None


def _list_reader(type_: Type, policy: Policy, notation: Notation) -> Converter:
    item = type_.item or ANY
    convert = converter(item, policy, notation)

    def read(value: Any) -> list[Any]:
        items = items_in(value, item)
        ready = at_once(items, set(map(type, items)), item)
        return ready or [_within(index, convert, each) for index, each in enumerate(items)]

    return read


def _array_reader(type_: Type, policy: Policy, notation: Notation) -> Converter:
    item = type_.item or Type("float")
    read_row = _list_reader(Type("list", item=item), policy, notation)

    def read(value: Any) -> list[Any]:
        items = items_in(value, item)
        classes = set(map(type, items))
        if classes == {list}:
            return [_within(index, read, row) for index, row in enumerate(items)]
        return items if classes == {bool} else read_row(items)

    return read if policy.arrays_of_floats else _unchanged


def _map_reader(type_: Type, policy: Policy, notation: Notation) -> Converter:
    key_type, convert = type_.key or ANY, converter(type_.item or ANY, policy, notation)
    if key_type.kind in _CONTAINERS:  # a tuple, which must not become a list
        key_type = ANY
    convert_key = converter(key_type, CELL if policy.text_keys else policy, notation)

    def read(value: Any) -> dict[Any, Any]:
        given = object_in(value)
        result = {_within(str(k), convert_key, k): _within(str(k), convert, item) for k, item in given.items()}
        if len(result) < len(given):
            raise Unreadable(value, "has two keys that mean the same.")
        return result

    return read


def _record_reader(type_: Type, policy: Policy, notation: Notation) -> Converter:
    fields = {f.name: converter(f.type, policy, notation, f.required) for f in type_.fields if f.name != REST}
    keeps_others, is_loose = len(fields) < len(type_.fields), policy.takes is None

    def read(value: Any) -> dict[str, Any]:
        given = object_in(value) if is_loose else value
        record = dict(given) if keeps_others else {}
        try:
            for name, convert in fields.items():
                item = convert(member(given, name) if is_loose else given.get(name, MISSING))
                if item is not MISSING:
                    record[name] = item
        except Unreadable as error:
            raise error.within(name) from None
        return record

    return read


_CONTAINERS = {"list": _list_reader, "array": _array_reader, "map": _map_reader, "record": _record_reader}
