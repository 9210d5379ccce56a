"""The text for a JSON column."""

import re
from decimal import Decimal
from typing import Any

import msgspec

from broker_runtime.api.types import ANY, Type
from broker_runtime.encoding import json_text

MAY_BE_ROUNDED = re.compile(r"[\d.]{16}|\d[eE]")
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*+"|(-?\d[\d.eE+-]*)')


def document_of(value: Any, source: Type) -> str:
    """A Decimal is a number here, since a database has room for all of its digits."""
    return json_text.encode(value if hasattr(value, "dtype") else _spelled(value, source)).decode()


def holds_documents(source: Type) -> bool:
    inner = [field.type for field in source.fields] + ([source.item] if source.item else [])
    return source.json or any(map(holds_documents, inner))


def refuse_rounded_numbers(document: str) -> None:
    """For MySQL, which keeps a number as a 64-bit integer or as a float."""
    for text in filter(None, _STRING_OR_NUMBER.findall(document)) if MAY_BE_ROUNDED.search(document) else ():
        is_integer = text.lstrip("-").isdigit() and len(text) < 22 and -(2**63) <= int(text) < 2**64
        if not is_integer and Decimal(repr(float(text))) != Decimal(text):
            raise ValueError(f"the number {text} would be rounded")


def _spelled(value: Any, source: Type) -> Any:
    if isinstance(value, str) and source.json and source.kind == "str":
        return msgspec.Raw(value.encode())
    if isinstance(value, Decimal) and value.is_finite():
        return msgspec.Raw(str(value).encode())
    if isinstance(value, dict):
        types = {field.name: field.type for field in source.fields}
        return {key: _spelled(item, types.get(key, source.item or ANY)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        inner = source.item or ANY
        # An array of PostgreSQL may have more dimensions than it declares.
        return [_spelled(item, source if isinstance(item, list) and inner.kind == "str" else inner) for item in value]
    return value
