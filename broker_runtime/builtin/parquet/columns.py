"""The one schema of a sink's rows. It starts from what is declared, and widens, but never so that a value changes."""

from array import array as packed
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import types

from broker_runtime.api.plugin import Columns
from broker_runtime.api.types import Type
from broker_runtime.data.arrays import to_list
from broker_runtime.encoding import json_text
from broker_runtime.encoding.arrow import to_array
from broker_runtime.encoding.arrow_casts import conformed, conformed_batch
from broker_runtime.encoding.arrow_types import MOST_DIGITS, USUAL_DIGITS, declared_row, plain, storable, wider
from broker_runtime.encoding.rows import UNFIT


class Schema:
    def __init__(self, row: Any, earlier: Callable[[list[str]], Iterable[Any]]) -> None:
        """`earlier` gives the batches that a new type must hold too, with at least the columns named."""
        self.row = row
        self.has_rows = bool(row.num_fields)
        self._earlier = earlier
        self._documents: set[str] = set()  # columns of decoded JSON, which are stored as its text
        self._singles: set[str] = set()  # a database's columns of single precision
        self._too_wide: set[Any] = set()

    def declare(self, record: Type) -> None:
        """A column that cannot take its declared type keeps its own, and the rows that do not fit are set aside."""
        self._documents = {field.name for field in record.fields if field.type.json and field.type.kind == "any"}
        self._singles = {field.name for field in record.fields if _is_single(field.type)}
        if not self.has_rows and record.fields:
            self.row = declared_row(record)
            return
        for field in declared_row(record):
            with suppress(*UNFIT):
                others = [other for other in self.row if other.name != field.name]
                self.row = self._widened(wider(self.row, pa.struct([*others, field])))

    def fit(self, columns: Columns, count: int) -> tuple[Any, Any]:
        """The row type that these values need, and their batch in it. Raises one of UNFIT where there is none."""
        known = {field.name: field.type for field in self.row}
        arrays = {str(name): self._array(str(name), column, known) for name, column in columns.items()}
        arrays |= {name: pa.nulls(count) for name in known if name not in arrays}
        if not arrays:
            raise ValueError("Parquet cannot hold a record with no fields")
        fields = [self._field(name, array, known.get(name, pa.null())) for name, array in arrays.items()]
        batch = pa.record_batch(list(arrays.values()), names=list(arrays))
        try:
            return self._fitted(batch, wider(self.row, pa.struct(fields), USUAL_DIGITS))
        except ValueError:
            return self._fitted(batch, wider(self.row, pa.struct(fields), MOST_DIGITS))

    def _array(self, name: str, column: Any, known: dict[str, Any]) -> Any:
        try:
            if name in self._singles and isinstance(column, list):
                column = _as_stored(column)
            if name in self._documents:
                column = [None if value is None else json_text.encode(value).decode() for value in to_list(column)]
            return to_array(column, known.get(name, pa.null()))
        except UNFIT as error:
            raise ValueError(f"{name}: {error}") from None

    def _field(self, name: str, array: Any, known: Any) -> Any:
        """Many versions of pyarrow cannot read a null among lists of a fixed size."""
        type_ = known if types.is_null(array.type) else storable(array.type)
        has_nulls = array.null_count or (self.has_rows and types.is_null(known))
        is_loose = has_nulls and types.is_fixed_size_list(type_)
        return pa.field(name, plain(type_) if is_loose else type_, bool(has_nulls))

    def _fitted(self, batch: Any, row: Any) -> tuple[Any, Any]:
        batch = conformed_batch(batch, row)
        return self._widened(row), batch

    def _widened(self, row: Any) -> Any:
        """Rare, so it can afford to try all earlier values: 2^53+1 does not survive a change to float."""
        retyped = [f.name for f in self.row if not types.is_null(f.type) and row.field(f.name).type != f.type]
        if not retyped:
            return row
        if row not in self._too_wide:
            with suppress(*UNFIT):
                for batch in self._earlier(retyped):
                    for name in set(retyped).intersection(batch.schema.names):
                        conformed(batch.column(name), row.field(name).type)
                return row
        self._too_wide.add(row)
        raise ValueError(f"{', '.join(retyped)}: the column would need another type, which earlier values do not fit")


def _is_single(declared: Type) -> bool:
    number = declared.item or declared
    return number.kind == "float" and number.bits == 32 and bool(number.native)


def _as_stored(value: Any) -> Any:
    """A database gives the shortest spelling of such a float, and 0.1 as it stands would widen the column."""
    if isinstance(value, list):
        return list(map(_as_stored, value))
    return packed("f", [value])[0] if isinstance(value, float) else value
