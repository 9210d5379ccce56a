"""msgspec's converter, extended to what it cannot build by itself."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from broker_runtime.api.types import Type
from broker_runtime.data.arrays import values_of
from broker_runtime.data.codec.rounding import TIMES, rounding_test
from broker_runtime.data.codec.values import WIDE
from broker_runtime.data.convert import LINK, Unreadable, converter
from broker_runtime.data.convert.notation import Malformed
from broker_runtime.data.schema.records import RecordField, is_instance, positional_of

_UNSET = msgspec.UNSET


class Custom(type):
    """A class that stands for a function from a plain value to what the annotation wants."""

    build: Callable[[Any], Any]
    record: "IndirectRecord | None"

    def __instancecheck__(cls, instance: Any) -> bool:
        return True


class IndirectRecord(NamedTuple):
    """A record that is decoded to a Struct that stands in for it, and then made from that."""

    stand_in: Callable[[], Any]  # lazy, as a record may contain itself
    finish: Callable[[list[Any]], list[Any]]


def convert(value: Any, target: Any) -> Any:
    # Without builtin_types, text would be read as Base64 where bytes are wanted.
    return msgspec.convert(value, target, dec_hook=build_custom, builtin_types=(bytes, bytearray))


def build_custom(cls: Any, value: Any) -> Any:
    try:
        return cls.build(value)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None  # msgspec adds the outer path to this, but not to its own errors


def cause_of(error: Exception) -> str:
    """msgspec's message, as a sentence that starts with the field."""
    if not isinstance(error, msgspec.ValidationError):
        return f"{type(error).__name__}: {error}"
    problem, *paths = re.split(r" - at (?:`key` in )?`\$", str(error))
    path = "".join(part.removesuffix("`") for part in reversed(paths))
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f'The field "{f"{path}.{missing[1]}".removeprefix(".")}" is missing.'
    problem = problem.replace("`null`", "None").replace("`object`", "a record").replace("`array`", "a list")
    place = f'The field "{path.removeprefix(".")}"' if path else "The packet"
    return f"{place} does not fit: {problem.replace('`', '').rstrip('.')}."


def field_at_fault(cause: str) -> str | None:
    """Of what `cause_of` gave. Empty for the packet as a whole; None where the type's own code has failed."""
    found = re.match(r'The (?:field "(.*?)"|packet) (?:is missing|does not fit)', cause)
    return None if found is None else found[1] or ""


def custom(build: Callable[[Any], Any], record: IndirectRecord | None = None) -> Custom:
    return Custom("Custom", (), {"build": staticmethod(build), "record": record})


def careful_list(fast: Any, careful: Any, type_: Type, annotation: Any = Any) -> Custom:
    """Takes an array too. Its items are judged one by one only where msgspec refuses one, or may round one."""
    may_round = rounding_test(type_, annotation)

    def build(value: Any) -> Any:
        items = values_of(value) if is_instance(value, "numpy", "ndarray") else value
        if may_round and may_round([items]):
            return convert(items, careful)
        try:
            return convert(items, fast)
        except msgspec.ValidationError:
            return convert(items, careful)

    return custom(build)


def careful_scalar(target: Any, type_: Type) -> Any:
    """What msgspec refuses gets the converter's verdict: 5.0 is an int, and a time may have nanoseconds."""
    if type_.kind in ("any", "bool", "str", "bytes"):
        return target
    read = converter(type_, LINK)

    def build(value: Any) -> Any:
        try:
            return read(value)
        except Unreadable as error:
            taken = convert(value, target)  # so that a cause reads the same, whichever target found it
            if type_.kind in ("float", *TIMES) and not isinstance(error, Malformed):
                raise ValueError(str(error)) from None
            return taken

    return custom(build)


def custom_record(
    cls: Callable[..., Any],
    members: list[RecordField],
    target_of: Callable[[Any], Any],
    defaults: dict[str, Callable[[], Any]],
    config: Any = None,
) -> Custom:
    """A record that `cls` makes from keywords. `config` is that of a Struct, whose own checks apply too."""

    def default(member: RecordField) -> Any:
        if member.name in defaults:
            return msgspec.field(name=member.name, default_factory=defaults[member.name])
        return msgspec.field(name=member.name, default=msgspec.NODEFAULT if member.required else _UNSET)

    @functools.cache
    def stand_in() -> Any:
        fields = [(f"f{index}", target_of(member.annotation), default(member)) for index, member in enumerate(members)]
        checks = {name: getattr(config, name) for name in ("tag", "tag_field", "forbid_unknown_fields") if config}
        return msgspec.defstruct("Record", fields, kw_only=True, gc=False, **checks)

    finish = _finisher(cls, members)
    return custom(lambda value: finish([convert(value, stand_in())])[0], IndirectRecord(stand_in, finish))


def _finisher(cls: Callable[..., Any], members: list[RecordField]) -> Callable[[list[Any]], list[Any]]:
    """Straight-line code for a record that has all its fields; for any other, `cls` applies its defaults."""

    def with_defaults(struct: Any) -> Any:
        values = zip(members, msgspec.structs.astuple(struct), strict=True)
        return cls(**{member.attribute: value for member, value in values if value is not _UNSET})

    slots = [(member, f"struct.f{index}") for index, member in enumerate(members)]
    if cls is dict:
        whole = "{" + ", ".join(f"{member.attribute!r}: {slot}" for member, slot in slots) + "}"
    elif isinstance(cls, type) and positional_of(cls) == [member.attribute for member in members]:
        whole = "cls(*astuple(struct))" if len(slots) > WIDE else "cls(" + ", ".join(slot for _, slot in slots) + ")"
    else:
        whole = "cls(" + ", ".join(f"{member.attribute}={slot}" for member, slot in slots) + ")"
    complete = " and ".join(f"{slot} is not UNSET" for member, slot in slots if not member.required) or "True"
    scope = {"cls": cls, "UNSET": _UNSET, "with_defaults": with_defaults, "astuple": msgspec.structs.astuple}
    source = f"lambda structs: [{whole} if {complete} else with_defaults(struct) for struct in structs]"
    return eval(source, scope)  # type: ignore[no-any-return]
