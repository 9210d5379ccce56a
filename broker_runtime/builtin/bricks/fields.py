"""Reads the fields that a ready-made brick's options name."""

from collections.abc import Callable
from typing import Any

from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.data.times import TimeKind, not_a_time, seconds_of
from broker_runtime.engine.keyed.records import spelling

PLAIN_KEYS = frozenset({str, int, bytes, type(None)})


def read(packet: Any, field: str) -> Any:
    """A name with dots is first a name, as a CSV header may have it, and then a path."""
    value, rest = packet, field
    while isinstance(value, dict):
        if rest in value:
            return value[rest]
        head, _, rest = rest.partition(".")
        value = value.get(head)
    raise Undeliverable(packet, f'The field "{field}" is missing.')


def record(packet: Any) -> dict[str, Any]:
    if not isinstance(packet, dict):
        raise Undeliverable(packet, f"This brick takes records, but the packet is a {type(packet).__name__}.")
    return packet


def read_time(packet: Any, field: str) -> tuple[float, TimeKind]:
    try:
        return seconds_of(read(packet, field))
    except ValueError:
        raise Undeliverable(packet, not_a_time(field)) from None


def key_reader(fields: list[str]) -> Callable[[Any], Any]:
    """A function from a packet to its key: the value of one field, or else a tuple."""

    def one(packet: Any, field: str = "".join(fields)) -> Any:
        try:
            value = packet[field]
        except (LookupError, TypeError):
            value = read(packet, field)
        return value if value.__class__ in PLAIN_KEYS else hashable(value, packet, field)

    return one if len(fields) == 1 else lambda packet: tuple([one(packet, field) for field in fields])


def key_fields(fields: list[str], key: Any) -> dict[str, Any]:
    return {fields[0]: key} if len(fields) == 1 else dict(zip(fields, key, strict=True))


def hashable(value: Any, packet: Any, field: str) -> Any:
    if isinstance(value, list):
        return tuple(hashable(item, packet, field) for item in value)
    try:
        hash(value)
        if value != value:
            return None  # NaN would be a new key each time
        spelling(value)
    except TypeError:
        raise Undeliverable(packet, f'The field "{field}" is a {type(value).__name__}. Name a field in it.') from None
    return value
