"""MySQL misreads the last digit of some floats in a JSON text, such as 1e-30, but not in a statement."""

import json
from collections.abc import Callable
from typing import Any

from broker_runtime.builtin.sql.documents import MAY_BE_ROUNDED


def json_literal(document: str | None, escape: Callable[[Any], str]) -> str:
    if document is None or not MAY_BE_ROUNDED.search(document):
        return escape(document)
    try:
        value = json.loads(document)
        return escape(document) if isinstance(value, str) else f"CAST({_built(value, escape)} AS JSON)"
    except (ValueError, RecursionError):  # the server says what is wrong with it
        return escape(document)


def _built(value: Any, escape: Callable[[Any], str]) -> str:
    match value:
        case dict():
            return f"JSON_OBJECT({','.join(f'{escape(key)},{_built(item, escape)}' for key, item in value.items())})"
        case list():
            return f"JSON_ARRAY({','.join(_built(item, escape) for item in value)})"
        case float():
            return f"{value:.16e}"
        case int() if not -(2**63) <= value < 2**64:
            return f"{value:.16e}"
    return escape(value) if isinstance(value, str) else json.dumps(value)
