"""The tables that `process_batch` takes and returns."""

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from broker_runtime.api.plugin import Columns
from broker_runtime.data.codec import tables
from broker_runtime.data.codec.columns import length
from broker_runtime.data.codec.extensions import simplify
from broker_runtime.data.codec.large import Piece, decode_in_place
from broker_runtime.data.codec.values import EXTENDED, PLAIN
from broker_runtime.data.schema.annotations import item_of, table_kind
from broker_runtime.data.schema.records import (
    RecordField,
    bare,
    dtype_of,
    is_instance,
    is_subclass,
    is_tensor,
    members_of,
)

__all__ = ["BatchForm", "batch_form", "columns_of", "item_of"]


class BatchForm:
    """Makes a brick's kind of table. Packets that cannot be in one raise ValueError, which names the field."""

    def __init__(
        self,
        column: Callable[[Any], Any],
        table: Callable[[Columns], Any],
        members: list[RecordField] | None = None,
    ) -> None:
        self._column = column
        self._table = table
        self._members = members
        self._dtypes = {member.name: dtype_of(member.annotation) for member in members or ()}

    def from_columns(self, columns: Columns) -> Any:
        names = list(columns)
        if self._members is not None:
            names = [member.name for member in self._members if member.required or member.name in columns]
        return self._table({name: self._converted(columns, name) for name in names})

    def from_rows(self, rows: list[dict[str, Any]]) -> Any:
        """A field that some packets lack is None in those."""
        if odd := set(map(type, rows)) - {dict}:
            raise ValueError(f"A table is made of records, but a packet has the type {odd.pop().__name__}.")
        try:
            if rows and set(map(len, rows)) == {len(rows[0])}:
                return self.from_columns({name: [row[name] for row in rows] for name in rows[0]})
        except KeyError:
            pass
        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        return self.from_columns({name: [row.get(name) for row in rows] for name in names})

    def from_large(self, packets: Sequence[Piece]) -> Any:
        """Of encoded packets, whose arrays are stacked straight from where they lie. None unless all can be."""
        if not packets or self._column is not tables.to_numpy:
            return None
        table = self.from_rows(list(map(decode_in_place, packets)))
        objects = (type(value) for column in table.values() if column.dtype == object for value in column.flat)
        return table if (PLAIN | EXTENDED).issuperset(objects) else None

    def _converted(self, columns: Columns, name: str) -> Any:
        if name not in columns:
            raise ValueError(f'The field "{name}" is missing.')
        try:
            column = self._column(columns[name])
            return tables.cast(column, self._dtypes[name]) if self._dtypes else column
        except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
            raise ValueError(f'The field "{name}" does not fit a column: {error}.') from None


def batch_form(annotation: Any) -> BatchForm | None:
    """None for a batch that is a list of packets."""
    annotation = bare(annotation)
    match table_kind(annotation):
        case "numpy":
            return BatchForm(tables.to_numpy, dict, members_of(annotation))
        case "pandas":
            return BatchForm(tables.to_pandas, lambda columns: sys.modules["pandas"].DataFrame(columns, copy=False))
        case "arrow":
            is_table = is_subclass(annotation, "pyarrow", "Table")
            return BatchForm(tables.to_arrow, getattr(sys.modules["pyarrow"], "table" if is_table else "record_batch"))
        case "polars":
            from broker_runtime.data.codec.frames import to_polars

            return BatchForm(to_polars, annotation)
    return None


def columns_of(result: Any) -> Columns | None:
    """What a batch brick returned, as columns; None where it is no table, such as a list or one record."""
    if (pairs := _labelled_columns(result)) is None:
        return None
    columns = {_name(name): _column(column) for name, column in pairs}
    if any(column is None for column in columns.values()):
        return None
    if len(columns) < len(pairs):
        [(twice, _)] = Counter(_name(name) for name, _ in pairs).most_common(1)
        raise ValueError(f'The batch has two columns named "{twice}". Rename one.')
    length(columns)
    return columns


def _labelled_columns(table: Any) -> list[tuple[Any, Any]] | None:
    if is_instance(table, "pandas", "DataFrame"):
        levels = [level for level in range(table.index.nlevels) if _holds_data(table, level)]
        return list((table.reset_index(levels) if levels else table).items())
    if is_instance(table, "pyarrow", "RecordBatch") or is_instance(table, "pyarrow", "Table"):
        return list(zip(table.schema.names, table.columns, strict=True))
    if is_instance(table, "polars", "DataFrame") or is_instance(table, "polars", "LazyFrame"):
        return list((table.collect() if hasattr(table, "collect") else table).to_dict().items())
    if is_instance(table, "numpy", "ndarray") and table.dtype.names:
        return [(name, table[name]) for name in table.dtype.names]
    return list(table.items()) if isinstance(table, Mapping) else None


def _holds_data(frame: Any, level: int) -> bool:
    """An index that `groupby` or `describe` leaves is data; row numbers are not, nor is a copy of a column."""
    labels = frame.index.get_level_values(level)
    if labels.name is None:
        return bool(len(labels)) and labels.inferred_type != "integer"
    return labels.name not in frame.columns


def _name(label: Any) -> str:
    # `agg` with several functions labels its columns with tuples.
    return "_".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label)


def _column(value: Any) -> Any:
    if isinstance(value, list):
        return value
    if is_instance(value, "numpy", "ndarray"):
        return None if value.ndim == 0 else value.tolist() if hasattr(value, "mask") else value
    if is_tensor(type(value)):
        return _column(simplify(value))
    if is_instance(value, "pandas", "Series"):
        return tables.from_pandas(value)
    if is_instance(value, "pandas", "Index") or is_instance(value, "pandas.api.extensions", "ExtensionArray"):
        return tables.from_pandas(sys.modules["pandas"].Series(value))
    if is_instance(value, "pyarrow", "Array") or is_instance(value, "pyarrow", "ChunkedArray"):
        return tables.from_arrow(value)
    if is_instance(value, "polars", "Series"):
        from broker_runtime.data.codec.frames import from_polars

        return from_polars(value)
    return None
