"""Reads a PostgreSQL table a page at a time, as columns: by ranges of its blocks, or of a unique key."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from broker_runtime.builtin.sql.database import Refused
from broker_runtime.builtin.sql.dialects.postgresql.columnar import Irregular, Packer
from broker_runtime.builtin.sql.keys import Key, places_of
from broker_runtime.builtin.sql.reading import Bound, Piece, Query, Reading

PAGE_BYTES = 2 << 20
FIRST_ROWS, FIRST_BLOCKS = 1000, 8
MOST_BLOCKS = 1024  # however empty the last ones were
MOST_COLUMNS = 800  # each takes two of a result's 1,664
# A range of blocks needs PostgreSQL 14, and a table that holds its rows itself.
BLOCKS = """
    SELECT pg_relation_size(oid) / current_setting('block_size')::int FROM pg_class
    WHERE oid = to_regclass(?) AND relkind IN ('r', 'm') AND NOT relhassubclass AND has_table_privilege(oid, 'SELECT')
      AND current_setting('server_version_num')::int >= 140000"""


class Page(NamedTuple):
    rows: Query
    fields: list[bytes] | None  # None where the server could not join them
    last_key: Key | None = None

    @property
    def size(self) -> int:
        return sum(map(len, self.fields)) if self.fields else 4 * PAGE_BYTES


class Pages:
    """Each method gives None where the table has to be read row by row."""

    def __init__(self, reading: Reading, query: Query) -> None:
        self.reading, self.database, self.query = reading, reading.database, query
        quoted = [self.database.name(column.name) for column in query.columns]
        self.packer = Packer.of(query.columns, quoted) if 0 < len(quoted) <= MOST_COLUMNS else None

    def by_blocks(self) -> Iterator[Piece] | None:
        found = self.database.run(BLOCKS, self.database.table(self.reading.table).replace("%%", "%"))
        return self._pieces(self._ranges(found[0][0])) if self.packer and found else None

    def by_key(self, bounds: Sequence[Bound]) -> Iterator[Piece] | None:
        key = self.query.columns[places_of(self.reading.key, self.query.columns)[0]]
        has_a_max = key.type("postgresql").kind in ("int", "date", "datetime") or key.word == "text"
        is_unique = not key.nullable and {key.name} in self.database.unique_keys(self.reading.table)
        return (
            self._pieces(self._slices(bounds))
            if self.packer and has_a_max and is_unique and not self.reading.key[1:]
            else None
        )

    def _ranges(self, blocks: int) -> Iterator[Page]:
        start, count = 0, FIRST_BLOCKS
        while start < blocks:
            sql = f"{self.query.sql} WHERE ctid >= '({start},0)' AND ctid < '({start + count},0)'"
            yield (page := self._page(self.query._replace(sql=sql)))
            start, count = start + count, min(MOST_BLOCKS, _resized(count, page))

    def _slices(self, bounds: Sequence[Bound]) -> Iterator[Page]:
        key, count, after = self.database.names(self.reading.key), FIRST_ROWS, list[Bound]()
        while True:
            sql, values = self.reading.select("*", self.query, [*bounds, *after])
            rows = Query(f"{sql} ORDER BY {key} LIMIT {count}", values, self.query.columns)
            last = f"max({key})::text"
            page = self._page(rows, last)
            found = page.fields[-1].decode() if page.fields else self.database.execute(_over(last, rows), values)[0][0]
            if not found and not (page.fields and int.from_bytes(page.fields[0])):
                return
            yield page._replace(last_key=(found,))
            count, after = _resized(count, page), [Bound(">", (found,))]

    def _page(self, rows: Query, *more: str) -> Page:
        assert self.packer
        try:
            with self.database.explained():
                cursor = self.database.connection.cursor(binary=True)
                result = cursor.execute(_over(", ".join([self.packer.aggregates, *more]), rows), rows.values).pgresult
        except Refused:  # a column of the page is above a gigabyte
            self.database.run("ROLLBACK TO SAVEPOINT pages")
            return Page(rows, None)
        return Page(rows, [result.get_value(0, place) or b"" for place in range(result.nfields)])

    def _pieces(self, pages: Iterator[Page]) -> Iterator[Piece]:
        """The server makes the next page while this one is unpacked and sent."""
        self.database.run("SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0; SAVEPOINT pages")
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(next, pages, None)
            while page := coming.result():
                coming = ahead.submit(next, pages, None)
                yield from self._unpacked(page, coming.exception)

    def _unpacked(self, page: Page, await_connection: Callable[[], Any]) -> Iterator[Piece]:
        assert self.packer
        try:
            if page.fields is None:
                raise Irregular
            if int.from_bytes(page.fields[0]):
                yield Piece(self.query.columns, [], page.last_key, self.packer.unpack(page.fields))
        except Irregular:
            await_connection()
            yield from self.reading.in_key_order(page.rows, []) if page.last_key else self.reading.fetched(page.rows)


def _over(aggregates: str, rows: Query) -> str:
    return f"SELECT {aggregates} FROM ({rows.sql}) AS page"


def _resized(count: int, page: Page) -> int:
    return max(1, min(count * 4, count * PAGE_BYTES // page.size))
