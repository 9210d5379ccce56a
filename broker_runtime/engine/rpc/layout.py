"""How a Type is laid out in protobuf. The generator of .proto files and the converter of messages both follow this."""

from broker_runtime.api.types import ANY, Type

PROCESS, PROCESS_ALL, PULL, NEXT = "process", "processAll", "pull", "next"

AS_TEXT = ("decimal", "date", "time", "datetime", "duration", "uuid")  # these travel in strings


def expressible(type: Type) -> Type:
    """The type, or ANY where protobuf has nothing like it."""
    if type.kind == "enum" and len({isinstance(value, str) for _, value in type.choices}) != 1:
        return ANY
    if type.kind == "map":
        key = expressible(type.key or ANY)
        return type if key.kind in ("str", "int", "bool", "enum") and not key.nullable else ANY
    return type


def is_message(type: Type) -> bool:
    return type.kind in ("record", "any", "array")


def is_boxed_field(type: Type) -> bool:
    """Whether a record's field needs a message around it, with the one field `value`: no list or map can be unset."""
    return type.nullable and type.kind in ("list", "map")


def is_boxed_item(type: Type) -> bool:
    """The same for a list's items and a map's values, which can neither be unset nor repeat."""
    return type.kind in ("list", "map") or (type.nullable and type.kind != "any")
