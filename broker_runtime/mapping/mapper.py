"""Turns what a broker has read into packets of the target table, and sets aside the rows that do not fit."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import compress
from typing import Any

from msgspec.structs import replace

from broker_runtime.api.plugin import Chunk, Columns, Rejected
from broker_runtime.api.types import Type
from broker_runtime.data.convert import MISSING, Notation, Unreadable, column_reader
from broker_runtime.data.convert.cells import member
from broker_runtime.data.convert.columns import Column
from broker_runtime.data.convert.notation import PLAIN
from broker_runtime.errors import RunError
from broker_runtime.mapping.lookup import Lookup
from broker_runtime.mapping.matching import Match, Pair, Path, match
from broker_runtime.mapping.tables import source_table, unnamed_columns

Where = Callable[[int], str]  # from a row's index in the batch to its place, such as "days.csv:12"
Failures = dict[int, tuple[str, Unreadable]]  # by row: the column, and what is wrong with it

REMEMBERED_SHAPES = 1024


class Mapper:
    """The one converter of all brokers: `Mapper(context.takes, context.mapping)`, then `columns` or `records`.

    Both return a Chunk with the position given, whose `rejected` name the place (by `where`) and the column.
    `source` is how messages speak of the source. `notations` overrides `notation` for single columns.
    """

    def __init__(
        self,
        target: Type,
        mapping: Mapping[str, str | int],
        notation: Notation = PLAIN,
        *,
        source: str = "",
        notations: Mapping[str, Notation] | None = None,
    ) -> None:
        self._target = target
        self._mapping = mapping
        self._notation = notation
        self._notations = notations or {}
        self._source = source
        self._plan = lru_cache(REMEMBERED_SHAPES)(self._make_plan)

    def check(self, source: Type) -> None:
        """Raises RunError if the mapping cannot work. For a source whose table is known only at start."""
        if problems := match(replace(source, name=self._source or source.name), self._target, self._mapping).problems:
            raise RunError("\n".join(problems))

    def columns(self, columns: Mapping[str, Sequence[Any]], where: Where | None = None, position: Any = None) -> Chunk:
        """From lists or tuples of text or plain values, in the source's order. Raises RunError if one is lacking."""
        plan = self._plan(tuple(columns))
        if plan.match.problems:
            raise RunError("\n".join(plan.match.problems))
        packets, failures = plan.convert(columns, len(next(iter(columns.values()), ())))
        rejected = [
            _rejected({name: cells[row] for name, cells in columns.items()}, row, failures[row], where)
            for row in sorted(failures)
        ]
        return Chunk(packets, position, rejected)

    def rows(
        self, names: Sequence[str], rows: Sequence[Sequence[Any]], where: Where | None = None, position: Any = None
    ) -> Chunk:
        """Like `columns`, from rows as a database driver gives them."""
        cells = zip(*rows, strict=True) if rows else [()] * len(names)
        return self.columns(dict(zip(names, cells, strict=True)), where, position)

    def records(self, records: Sequence[Any], where: Where | None = None, position: Any = None) -> Chunk:
        """From decoded JSON or the like. Each record stands alone: one that lacks a field is rejected."""
        if not records or (self._target.kind == "any" and not self._mapping):
            return Chunk(list(records), position)
        shapes = _rows_by_shape(records)
        if len(shapes) == 1:
            packets, failures = self._convert_alike(next(iter(shapes)), records)
        else:
            packets, failures = self._convert_mixed(shapes, records)
        rejected = [_rejected(records[row], row, failures[row], where) for row in sorted(failures)]
        return Chunk(packets, position, rejected)

    def _convert_mixed(self, shapes: dict[Any, list[int]], records: Sequence[Any]) -> tuple[list[Any], Failures]:
        failures: Failures = {}
        by_row: dict[int, Any] = {}
        for shape, rows in shapes.items():
            packets, failed = self._convert_alike(shape, [records[row] for row in rows])
            failures |= {rows[index]: failure for index, failure in failed.items()}
            by_row.update(zip((row for row in rows if row not in failures), as_rows(packets), strict=True))
        return [by_row[row] for row in sorted(by_row)], failures

    def again(self, letters: Sequence[Rejected]) -> Chunk:
        """From records that were set aside, which keep their places."""
        return self.records([each.payload for each in letters], lambda row: place_of(letters[row]))

    def _convert_alike(self, shape: Any, records: Sequence[Any]) -> tuple[list[Any] | Columns, Failures]:
        """Objects with the same keys, arrays of one length, or bare values."""
        is_bare = self._target.kind not in ("record", "map", "any")
        if isinstance(shape, tuple):
            names, cells = tuple(map(str, shape)), zip(*map(dict.values, records), strict=True)
        elif shape is None or is_bare:
            names, cells = ("value",), zip(*((record,) for record in records), strict=True)
        else:
            names, cells = tuple(unnamed_columns(shape)), zip(*records, strict=True)
        plan = self._plan(names, True)
        if plan.match.problems:
            error = Unreadable(MISSING, plan.match.problems[0].replace("\n", " "))
            return [], dict.fromkeys(range(len(records)), ("", error))
        return plan.convert(dict(zip(names, cells, strict=True)), len(records))

    def _make_plan(self, names: tuple[str, ...], of_record: bool = False) -> "_Plan":
        source = source_table(names, "this record" if of_record else self._source)
        found = match(source, self._target, self._mapping)
        if of_record and found.problems:
            lenient = self._match_without_absent(source)
            found = lenient if not lenient.problems else found
        return _Plan(found, [self._notation_for(pair) for pair in found.pairs])

    def _match_without_absent(self, source: Type) -> Match:
        """JSON often leaves out what is null, so a record may lack a mapped key, or that of a nullable field."""
        present = Lookup(source)
        wanted = [field.name for field in self._target.fields if field.type.nullable]
        wanted = [name for name in wanted if name not in self._mapping]
        wanted += [column for column in self._mapping.values() if isinstance(column, str)]
        absent = [name for name in wanted if not present.find(name)]
        return match(source_table([*present.names, *absent], source.name), self._target, self._mapping)

    def _notation_for(self, pair: Pair) -> Notation:
        notation = self._notations.get(pair.source[0], self._notation)
        return replace(notation, all_text=False, holds="str") if len(pair.source) > 1 else notation


class _Plan:
    """The conversion for one set of column names."""

    def __init__(self, found: Match, notations: list[Notation]) -> None:
        self.match = found
        self._readers = [
            column_reader(pair.type, notation, pair.required)
            for pair, notation in zip(found.pairs, notations, strict=True)
        ]

    def convert(self, source: Mapping[str, Sequence[Any]], count: int) -> tuple[list[Any] | Columns, Failures]:
        given = {pair.target: _cells_at(source, pair.source, count) for pair in self.match.pairs}
        absent = {path: _empty_rows(given, path) for path in self.match.nullable}
        failures: Failures = {}
        read: dict[Path, Column] = {}
        for pair, read_column in zip(self.match.pairs, self._readers, strict=True):
            read[pair.target] = column = read_column(given[pair.target].values)
            excused = [rows for path, rows in absent.items() if pair.target[: len(path)] == path]
            for row, error in (column.errors | given[pair.target].errors).items():
                if not any(row in rows for rows in excused):
                    failures.setdefault(row, (".".join(pair.source), error))
        if not read:
            return [{} for _ in range(count)], failures
        packets = read[()].values if () in read else self._assemble(read, (), absent)
        return (_without(failures, packets, count) if failures else packets), failures

    def _assemble(self, read: dict[Path, Column], parent: Path, absent: dict[Path, set[int]]) -> list[Any] | Columns:
        """Whole columns; or rows, where some must leave a field to its default."""
        columns, gaps = {}, False
        for name in dict.fromkeys(path[len(parent)] for path in read if path[: len(parent)] == parent):
            path = (*parent, name)
            if path in read:
                columns[name], gaps = read[path].values, gaps or read[path].gaps
                continue
            nested = as_rows(self._assemble(read, path, absent))
            columns[name] = [[record] for record in nested] if path in self.match.repeated else nested
            for row in absent.get(path, ()):
                columns[name][row] = None
        if not gaps:
            return columns
        return [{name: value for name, value in row.items() if value is not MISSING} for row in as_rows(columns)]


def _rows_by_shape(records: Sequence[Any]) -> dict[Any, list[int]]:
    """A shape is an object's keys, an array's length, or None for a bare value."""
    shapes: dict[Any, list[int]] = {}
    for row, record in enumerate(records):
        shape = tuple(record) if isinstance(record, dict) else len(record) if isinstance(record, list) else None
        shapes.setdefault(shape, []).append(row)
    return shapes


def _without(failures: Failures, packets: list[Any] | Columns, count: int) -> list[Any] | Columns:
    kept = [row not in failures for row in range(count)]
    if isinstance(packets, list):
        return list(compress(packets, kept))
    return {name: list(compress(values, kept)) for name, values in packets.items()}


def _empty_rows(given: dict[Path, Column], record: Path) -> set[int]:
    columns = [column.values for path, column in given.items() if path[: len(record)] == record]
    return {row for row, cells in enumerate(zip(*columns, strict=True)) if all(c in (None, "", MISSING) for c in cells)}


def as_rows(packets: list[Any] | Columns) -> list[Any]:
    """A chunk's packets as a list, whichever form they have."""
    if isinstance(packets, list):
        return packets
    return [dict(zip(packets, row, strict=True)) for row in zip(*packets.values(), strict=True)]


def _cells_at(source: Mapping[str, Sequence[Any]], path: Path, count: int) -> Column:
    cells = source[path[0]] if path[0] in source else [MISSING] * count
    if len(path) == 1:
        return Column(cells if isinstance(cells, list) else list(cells), {})
    values, errors = [], {}
    for row, cell in enumerate(cells):
        try:
            values.append(reduce(member, path[1:], cell))
        except Unreadable as error:
            values.append(MISSING)
            errors[row] = error
    return Column(values, errors)


def place_of(letter: Rejected) -> str:
    """Of its record, less the column."""
    return letter.where.partition(", column ")[0]


def _rejected(payload: Any, row: int, failure: tuple[str, Unreadable], where: Where | None) -> Rejected:
    column, error = failure
    places = [where(row) if where else "", f"column {column}" if column else ""]
    return Rejected(payload, str(error), ", ".join(filter(None, places)), mendable=True)
