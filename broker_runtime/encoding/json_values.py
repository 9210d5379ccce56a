"""Reads JSON that a server has sent. A number with more digits than a float holds becomes a Decimal."""

from typing import Any

import msgspec

from broker_runtime.api.types import Type
from broker_runtime.data.convert.numbers import float_unless_lossy

decode_json = msgspec.json.Decoder(float_hook=float_unless_lossy).decode


def with_documents_decoded(value: Any, declared: Type) -> Any:
    """With values in place of the text that `declared` marks as JSON."""
    if isinstance(value, str) and declared.json and declared.kind == "str":
        try:
            return decode_json(value)
        except (msgspec.DecodeError, RecursionError):
            return value
    if isinstance(value, list) and declared.item:
        return [with_documents_decoded(item, declared.item) for item in value]
    if isinstance(value, dict) and declared.fields:
        return value | {
            f.name: with_documents_decoded(value[f.name], f.type) for f in declared.fields if f.name in value
        }
    return value
