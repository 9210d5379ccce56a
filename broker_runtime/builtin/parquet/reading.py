"""The batches of a Parquet file, with the columns mended that pyarrow alone would get wrong."""

import json
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from broker_runtime.errors import RunError

BATCH_BYTES = 1 << 20

_EPOCH = datetime(1970, 1, 1)
_PERIODS: dict[str, Callable[[int], str]] = {
    "Y-DEC": lambda count: f"{1970 + count:04}",
    "A-DEC": lambda count: f"{1970 + count:04}",
    "Q-DEC": lambda count: f"{1970 + count // 4:04}Q{count % 4 + 1}",
    "M": lambda count: f"{1970 + count // 12:04}-{count % 12 + 1:02}",
    "W-SUN": lambda count: "/".join(str(date(1969, 12, 22) + timedelta(7 * count + day)) for day in (0, 6)),
    "D": lambda count: str(_EPOCH.date() + timedelta(count)),
    "h": lambda count: (_EPOCH + timedelta(hours=count)).isoformat(" ", "minutes"),
    "min": lambda count: (_EPOCH + timedelta(minutes=count)).isoformat(" ", "minutes"),
    "s": lambda count: (_EPOCH + timedelta(seconds=count)).isoformat(" "),
}
_PERIODS |= {"H": _PERIODS["h"], "T": _PERIODS["min"], "S": _PERIODS["s"]}  # as older versions of pandas spell them


class ParquetInput:
    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self._name, self._stream = name, stream
        self._file = self._open("us")
        self._stored, self.rows = self._file.schema_arrow, self._file.metadata.num_rows
        if len(set(self._stored.names)) < len(self._stored):
            raise RunError(f"{name} has two columns of one name. Write it again with distinct names.")
        self._periods = {field.name: period for field in self._stored if (period := _period_of(field))}
        self.schema = pa.schema(map(self._as_given, self._stored), self._stored.metadata)

    def batches(self, columns: list[str], start: int, most: int) -> Iterator[tuple[int, Any, str]]:
        """Each batch from row `start` on: the number of rows before it, and why it cannot be taken, if it cannot."""
        finer = self._open("ns") if self._has_int96() else None
        done = 0
        for number in range(self._file.num_row_groups):
            group = self._file.metadata.row_group(number)
            if done + group.num_rows <= start or not group.num_rows:
                done += group.num_rows
                continue
            size = max(1, min(most, most // 4096 * BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)))
            for batch, fault in self._group(number, columns, size, finer):
                if done + len(batch) > start:
                    yield max(done, start), self._mended(batch.slice(max(0, start - done))), fault
                done += len(batch)

    def _open(self, int96_unit: str) -> Any:
        options = {"buffer_size": BATCH_BYTES, "pre_buffer": False, "coerce_int96_timestamp_unit": int96_unit}
        return pq.ParquetFile(self._stream, **options)

    def _has_int96(self) -> bool:
        schema = self._file.schema
        return any(schema.column(index).physical_type == "INT96" for index in range(len(schema)))

    def _group(self, number: int, columns: list[str], size: int, finer: Any) -> Iterator[tuple[Any, str]]:
        batches = self._file.iter_batches(size, [number], columns, use_threads=False)
        if finer is None:
            return ((batch, "") for batch in batches)
        pairs = zip(batches, finer.iter_batches(size, [number], columns, use_threads=False), strict=True)
        return (piece for pair in pairs for piece in _exact(*pair))

    def _as_given(self, field: Any) -> Any:
        return pa.field(field.name, pa.string(), field.nullable) if field.name in self._periods else field

    def _mended(self, batch: Any) -> Any:
        for place, field in enumerate(batch.schema):
            if field.name in self._periods:
                batch = batch.set_column(place, field.name, self._period_texts(field.name, batch.column(place)))
        return batch

    def _period_texts(self, column: str, array: Any) -> Any:
        """pandas stores a period as its number since 1970."""
        if (spell := _PERIODS.get(self._periods[column])) is None:
            raise RunError(
                f"{self._name}, column {column}: pandas periods of {self._periods[column]} cannot be read. "
                "Write the column with .astype(str) or .dt.to_timestamp()."
            )
        counts = getattr(array, "storage", array).to_pylist()
        return pa.array([None if count is None else spell(count) for count in counts], pa.string())


def _period_of(field: Any) -> str:
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", "") == "pandas.period":
        return str(field.type.freq)
    is_period = metadata.get(b"ARROW:extension:name") == b"pandas.period"
    return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"]) if is_period else ""


def _exact(coarse: Any, fine: Any) -> Iterator[tuple[Any, str]]:
    """INT96 times, as Spark and Impala write them, fit neither unit: nanoseconds wrap round outside 1677 to 2262."""
    columns = [_exact_column(*pair) for pair in zip(coarse.columns, fine.columns, strict=True)]
    if all(column is not None for column in columns):
        yield pa.record_batch(columns, names=coarse.schema.names) if columns else coarse, ""
    elif len(coarse) == 1:
        name = next(name for name, column in zip(coarse.schema.names, columns, strict=True) if column is None)
        yield coarse, f"{name} has nanoseconds, and lies outside the years 1677 to 2262, which no type holds."
    else:
        middle = len(coarse) // 2
        yield from _exact(coarse[:middle], fine[:middle])
        yield from _exact(coarse[middle:], fine[middle:])


def _exact_column(coarse: Any, fine: Any) -> Any:
    if coarse.type == fine.type or coarse.cast(fine.type, safe=False).equals(fine):
        return coarse
    try:
        coarse.cast(fine.type)
    except pa.ArrowInvalid:
        return None
    return fine
