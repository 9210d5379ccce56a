"""Users' protobuf messages: their Type, and their values as plain data and back.

This works on descriptors and messages that it is given, and so imports no protobuf itself.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from broker_runtime.api.types import ANY, Field, Kind, Type
from broker_runtime.data.schema.nanoseconds import at_nanoseconds, lasting_nanoseconds, nanoseconds_of
from broker_runtime.data.schema.trail import Trail

# By FieldDescriptor.type.
_SCALARS: dict[int, tuple[Kind, str]] = {
    1: ("float", "double"), 2: ("float", "float"), 3: ("int", "int64"), 4: ("int", "uint64"), 5: ("int", "int32"),
    6: ("int", "fixed64"), 7: ("int", "fixed32"), 8: ("bool", "bool"), 9: ("str", "string"), 12: ("bytes", "bytes"),
    13: ("int", "uint32"), 15: ("int", "sfixed32"), 16: ("int", "sfixed64"), 17: ("int", "sint32"),
    18: ("int", "sint64"),
}  # fmt: skip
_TIMESTAMP, _DURATION = "google.protobuf.Timestamp", "google.protobuf.Duration"
_JSON = ("google.protobuf.Struct", "google.protobuf.Value", "google.protobuf.ListValue")
_BILLION = 10**9


def descriptor_type(message: Any, within: Trail | None = None) -> Type:
    name = message.full_name
    within = (within or Trail()).enter(name, len(message.fields))
    if within is None or name in _JSON:
        return ANY
    if name in (_TIMESTAMP, _DURATION):
        return Type("datetime" if name == _TIMESTAMP else "duration")
    if _is_wrapper(message):
        return _item_type(message.fields[0], within)
    fields = (_field(field, within) for field in message.fields)
    return Type("record", name=message.name, fields=tuple(fields))


def is_repeated(field: Any) -> bool:
    # protobuf 7 has only the first of these, and versions before 6 only the second.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def is_map(field: Any) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


def may_be_unset(field: Any) -> bool:
    if is_repeated(field):
        return False
    # Before protobuf 4, a field does not say; there, all of proto2 has presence, and of proto3 these two kinds.
    if hasattr(field, "has_presence"):
        return bool(field.has_presence) and not _is_required(field)
    is_proto2 = field.containing_type.file.syntax != "proto3"
    return (is_proto2 or field.containing_oneof is not None or field.message_type is not None) and not _is_required(
        field
    )


def _is_required(field: Any) -> bool:
    return bool(field.is_required if hasattr(field, "is_required") else field.label == field.LABEL_REQUIRED)


def to_plain(message: Any) -> Any:
    """The message as a dict by field name, with every field in it; one that is unset is None."""
    descriptor = message.DESCRIPTOR
    name = descriptor.full_name
    if name in (_TIMESTAMP, _DURATION):
        count = message.seconds * _BILLION + message.nanos
        return at_nanoseconds(count, UTC) if name == _TIMESTAMP else lasting_nanoseconds(count)
    if name in _JSON:
        from google.protobuf.json_format import MessageToDict

        return MessageToDict(message)
    if _is_wrapper(descriptor):
        return message.value
    return {field.name: _plain_field(message, field) for field in descriptor.fields}


def fill(message: Any, value: Any) -> Any:
    """Set the message from plain data, whose other fields are passed over, and return it."""
    descriptor = message.DESCRIPTOR
    name = descriptor.full_name
    if name in (_TIMESTAMP, _DURATION):
        if not isinstance(value, datetime if name == _TIMESTAMP else timedelta):
            raise ValueError(f"Expected a {descriptor.name}, got `{type(value).__name__}`")
        count = nanoseconds_of(value)
        sign = -1 if name == _DURATION and count < 0 else 1  # a Duration's two parts have one sign
        message.seconds, message.nanos = (sign * part for part in divmod(sign * count, _BILLION))
    elif name in _JSON:
        from google.protobuf.json_format import ParseDict

        ParseDict(value, message)
    elif _is_wrapper(descriptor):
        message.value = value
    elif not isinstance(value, dict):
        raise ValueError(f"Expected `object`, got `{type(value).__name__}`")
    else:
        for field in descriptor.fields:
            if (item := value.get(field.name)) is not None:
                _fill_field(message, field, item)
    return message


def _is_wrapper(message: Any) -> bool:
    return bool(message.file.name == "google/protobuf/wrappers.proto")


def _field(field: Any, within: Trail) -> Field:
    if is_map(field):
        key, item = (_item_type(part, within) for part in field.message_type.fields)
        return Field(field.name, Type("map", key=key, item=item), field.number, required=False)
    type = _item_type(field, within)
    if is_repeated(field):
        return Field(field.name, Type("list", item=type), field.number, required=False)
    if not may_be_unset(field):
        # Were it optional, a misspelt column would reach the brick as zero.
        return Field(field.name, type, field.number)
    return Field(field.name, type if type == ANY else replace(type, nullable=True), field.number, required=False)


def _item_type(field: Any, within: Trail) -> Type:
    if field.message_type is not None:
        return descriptor_type(field.message_type, within)
    if field.enum_type is not None:
        choices = tuple((value.name, value.number) for value in field.enum_type.values)
        return Type("enum", name=field.enum_type.name, choices=choices, proto="int32")
    kind, scalar = _SCALARS[field.type]
    return Type(kind, proto=scalar)


def _plain_field(message: Any, field: Any) -> Any:
    value = getattr(message, field.name)
    if may_be_unset(field) and not message.HasField(field.name):
        return None
    if field.message_type is None:
        return list(value) if is_repeated(field) else value
    if is_map(field):
        nested = field.message_type.fields_by_name["value"].message_type is not None
        return {key: to_plain(value[key]) if nested else value[key] for key in sorted(value)}
    return [to_plain(item) for item in value] if is_repeated(field) else to_plain(value)


def _fill_field(message: Any, field: Any, value: Any) -> None:
    target = getattr(message, field.name)
    if is_map(field):
        nested = field.message_type.fields_by_name["value"].message_type is not None
        for key, item in value.items():
            if nested:
                fill(target[key], item)
            else:
                target[key] = item
    elif is_repeated(field) and field.message_type is not None:
        for item in value:
            fill(target.add(), item)
    elif is_repeated(field):
        target.extend(value)
    elif field.message_type is not None:
        target.SetInParent()
        fill(target, value)
    else:
        setattr(message, field.name, value)
