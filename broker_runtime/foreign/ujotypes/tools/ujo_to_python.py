"""From Ujo to plain values."""

from typing import Any

from broker_runtime.foreign.ujotypes.variants.base import UjoBase


def ujo_to_python(ujo_obj: UjoBase) -> Any:
    return ujo_obj.value
