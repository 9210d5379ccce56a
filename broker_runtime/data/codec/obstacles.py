"""Says why no packet could ever be of an annotation, so that this is refused before a run."""

import enum
from collections import abc
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

from broker_runtime.data.codec.extensions import can_travel, is_written_as_text
from broker_runtime.data.schema import models, records
from broker_runtime.data.schema.annotations import table_kind, type_of
from broker_runtime.data.schema.hints import Unimportable

_ARRIVING = (bool, int, float, complex, str, bytes, list, dict, Decimal, date, datetime, time, timedelta, UUID)
_RECORDS = "Make it a dataclass, a pydantic or attrs model, a TypedDict or a NamedTuple"


def obstacle(annotation: Any, sent: bool, place: str = "", within: tuple[Any, ...] = ()) -> str:
    """One sentence and its mend, or "". A union needs just one member that works, and a default needs none."""
    members = [it for it in records.alternatives(annotation) if it is not type(None)]
    found = [_of_one(member, sent, place, within) for member in members]
    return found[0] if found and all(found) else ""


def may_be_plain(cls: Any, arriving: tuple[type, ...] = _ARRIVING) -> bool:
    """Whether a value may be of this class just as it arrives, as of `numbers.Real` or a Protocol."""
    if hasattr(type(cls), "STANDS_IN"):
        return True
    if getattr(cls, "_is_protocol", False):
        declared = (name for base in cls.__mro__[:-1] for name in _protocol_names(base))
        names = set(declared) - {"__init__", "__subclasshook__", "__annotate__", "__annotate_func__"}
        return any(all(hasattr(plain, name) for name in names) for plain in arriving)
    return any(issubclass(plain, cls) for plain in (*arriving, type(None)))


def _protocol_names(cls: type) -> list[str]:
    if cls.__module__ == "typing" and cls.__name__ in ("Protocol", "Generic"):
        return []
    methods = [name for name, value in vars(cls).items() if callable(value) or isinstance(value, property)]
    return [*methods, *getattr(cls, "__annotations__", ())]


def _of_one(annotation: Any, sent: bool, place: str, within: tuple[Any, ...]) -> str:
    cls = get_origin(annotation) or annotation
    if cls is Literal or cls is Any or not isinstance(cls, type) or annotation in within or len(within) > 12:
        return ""
    subject = f"{place or 'it'} is {cls.__name__}"
    if isinstance(cls, Unimportable):
        mend = 'Add its package to "requirements", or remove the annotation.'
        return "" if sent else f"{subject}, whose import under TYPE_CHECKING fails ({cls.cause}). {mend}"
    if models.is_pydantics(cls) and not sent:
        models.validator_of(cls)
        if not models.settings_of(cls).get("arbitrary_types_allowed"):
            return ""
    within = (*within, annotation)
    if (fields := records.members_of(annotation, sent)) is not None:
        needed = (it for it in fields if it.required)
        found = (obstacle(it.annotation, sent, f"{place or cls.__name__}.{it.attribute}", within) for it in needed)
        return next(filter(None, found), "")
    if table_kind(cls) and (sent or not place):
        mend = "Give its rows as a list of dicts" if place else "Name the function process_batch"
        return f"{subject}, and a table is a batch, not one packet. {mend}."
    if _can_be_sent(cls) if sent else _can_be_made(cls):
        is_container = issubclass(cls, abc.Iterable) and not records.is_array(cls)
        items = (obstacle(it, sent, f"{place or 'it'}[]", within) for it in get_args(annotation) if is_container)
        return next(filter(None, items), "")
    if cls.__name__.startswith("Secret"):
        return f"{subject}, which must not be sent. Declare the field with exclude=True, or as str."
    return f"{subject}, which no packet can hold. {_RECORDS}, or use a plain type such as str or dict."


def _can_be_made(cls: type) -> bool:
    if issubclass(cls, enum.Enum | memoryview | abc.Mapping) or models.is_pydantics(cls) or is_written_as_text(cls):
        return True
    if issubclass(cls, abc.Iterable) and not records.is_array(cls) and not records.is_tensor(cls):
        is_made_from_a_list = issubclass(cls, abc.Collection) and cls.__module__ != "array" and cls is not range
        return is_made_from_a_list or cls.__module__ == "collections.abc" or may_be_plain(cls) or bool(table_kind(cls))
    return type_of(cls, batch=False).kind != "any" or records.is_message(cls) or may_be_plain(cls)


def _can_be_sent(cls: type) -> bool:
    """What is sent may be of a subclass."""
    if may_be_plain(cls) or getattr(cls, "_is_protocol", False) or issubclass(cls, abc.Iterator | BaseException):
        return True
    return can_travel(cls) or any(map(_can_be_sent, type.__subclasses__(cls)))
