"""Arrow arrays from buffers. `pa.array` and `pa.scalar` would take a third of a second to import pandas."""

from array import array
from typing import Any

import pyarrow as pa


def integers_of(numbers: "array[int]") -> Any:
    type_ = pa.type_for_alias(f"int{8 * numbers.itemsize}")
    return pa.Array.from_buffers(type_, len(numbers), [None, pa.py_buffer(numbers)])


def binary_of(data: bytes) -> Any:
    """An array of this one value."""
    return pa.Array.from_buffers(pa.binary(), 1, [None, pa.py_buffer(array("i", [0, len(data)])), pa.py_buffer(data)])
