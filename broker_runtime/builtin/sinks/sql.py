"""Writes packets as the rows of a SQL table, exactly once."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta

from broker_runtime.api.plugin import Columns, Context, Located, Rejected, Sink
from broker_runtime.builtin.net.retries import Unavailable, retrying
from broker_runtime.builtin.sql import new_table
from broker_runtime.builtin.sql.address import DatabaseSettings, address_of, drivers_for, sqlite_file
from broker_runtime.builtin.sql.database import Refused
from broker_runtime.builtin.sql.fitting import Fitter
from broker_runtime.builtin.sql.loader import Destination, Loader
from broker_runtime.builtin.sql.redo_log import Batch
from broker_runtime.builtin.sql.server_loader import ServerLoader
from broker_runtime.builtin.sql.sqlite_loader import SqliteLoader
from broker_runtime.data.arrays import to_list
from broker_runtime.encoding.rows import UNWRITABLE, as_record, refuse_other_fields, sift, transpose
from broker_runtime.errors import RunError

T = TypeVar("T")


class SqlSinkSettings(DatabaseSettings, kw_only=True, frozen=True):
    table: Annotated[str, Meta(min_length=1, description="The table, which is created if it does not exist.")]
    mode: Annotated[
        Literal["append", "upsert", "replace"],
        Meta(description="Add rows; update the rows with the same key; or replace all rows of the table."),
    ] = "append"
    key: Annotated[str | tuple[str, ...], Meta(description="The column or columns that identify a row.")] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode == "upsert" and not self.key:
            raise ValueError('"mode": "upsert" needs a "key", the column or columns that identify a row.')


class SqlSink(Sink[SqlSinkSettings]):
    """Writes a table of PostgreSQL, MySQL, MariaDB or SQLite."""

    SETTINGS = SqlSinkSettings
    PATHS = ("url",)

    def __init__(self, settings: SqlSinkSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.key = (settings.key,) if isinstance(settings.key, str) else settings.key
        self.loader: Loader | None = None
        self.connected = False
        self.fitters: dict[str, Fitter] = {}
        self.guesses: dict[str, str] = {}  # the unsettled columns of a table that this run created

    @classmethod
    def requirements(cls, settings: SqlSinkSettings) -> list[str]:
        return drivers_for(settings.url)

    @classmethod
    def locate(cls, setting: str, value: str) -> Located | None:
        return sqlite_file(value)

    def recover(self, receipt: Any) -> None:
        address, mode = address_of(self.settings), self.settings.mode
        replaces = mode == "replace" and not self.context.adding
        destination = Destination(address, self.settings.table, self.key if mode == "upsert" else (), replaces)
        loader = SqliteLoader if address.dialect == "sqlite" else ServerLoader
        self.loader = loader(destination, self.context, receipt["place"] if receipt else 0)
        self.guesses = dict(receipt["guesses"]) if receipt else {}
        self._with_loader(self._read_table)

    def write(self, packets: list[Any]) -> list[Rejected]:
        if packets and not self.fitters:
            self._with_loader(partial(self._create_table, packets))
        rejected = []
        for names, alike in self._by_fields(packets):
            if self.guesses:
                self._settle(dict(zip(names, transpose(alike, names), strict=True)))
            rejected += sift(alike, partial(self._add_packets, names), (*UNWRITABLE, Refused))[1]
        return rejected

    def write_columns(self, columns: Columns) -> list[Rejected] | None:
        if not self.fitters:
            return None
        lists = {name: to_list(column) for name, column in columns.items()}
        self._settle(lists)
        try:
            self._add(list(lists), list(lists.values()))
        except (*UNWRITABLE, Refused):
            return None
        return []

    def stage(self) -> dict[str, Any]:
        return {"place": self._with_loader(lambda loader: loader.stage()), "guesses": dict(self.guesses)}

    def publish(self, receipt: Any) -> None:
        if not self.fitters and self.context.takes.fields and not self.context.endless:
            self._with_loader(partial(self._create_table, []))
        end = receipt["place"]
        self._with_loader(lambda loader: None if loader.is_published(end) else loader.publish(end))

    def staged_at(self) -> str:
        return self.loader.staged_at() if self.loader else ""

    def close(self) -> None:
        if self.loader:
            self.loader.close()

    def _with_loader(self, action: Callable[[Loader], T]) -> T:
        def attempt() -> T:
            assert self.loader
            try:
                if not self.connected:
                    self.loader.open()
                    self.connected = True
                return action(self.loader)
            except Unavailable:
                self.connected = False
                self.loader.close()
                raise

        return retrying(attempt, self.settings.retry_for, self.context)

    def _by_fields(self, packets: list[Any]) -> Iterator[tuple[list[Any], list[Any]]]:
        """A field that a packet lacks gets the column's default, so only packets with like fields go in together."""
        records = packets if set(map(type, packets)) == {dict} else list(map(as_record, packets))
        fields = dict.fromkeys(set().union(*records))
        if set(map(len, records)) == {len(fields)}:
            yield list(records[0]), records
            return
        columns = (self.fitters[name].column for name in fields if name in self.fitters)
        as_null = {column.name for column in columns if column.nullable and not column.has_default}
        if self.settings.mode == "upsert":
            as_null = set()
        for names, alike in groupby(records, lambda record: record.keys() | as_null):
            yield list(names), list(alike)

    def _add_packets(self, names: list[Any], packets: list[Any]) -> None:
        self._add(names, transpose(packets, names))

    def _add(self, fields: list[Any], values: list[list[Any]]) -> None:
        names = list(map(self._column_for, fields))
        refuse_other_fields(names, self.fitters)
        if not names or len(set(names)) < len(names):
            raise ValueError("the packet has no fields, or two for the same column")
        if self.settings.mode == "upsert" and not set(self.key) <= set(names):
            raise ValueError(f"the packet lacks the key {', '.join(self.key)}")
        batch = Batch(names, [self.fitters[name](column) for name, column in zip(names, values, strict=True)])
        self._with_loader(lambda loader: loader.add(batch))

    def _column_for(self, field: Any) -> str:
        name = str(field)
        return name if name in self.fitters else next((c for c in self.fitters if c.lower() == name.lower()), name)

    def _read_table(self, loader: Loader) -> None:
        table, dialect = self.settings.table, loader.destination.address.dialect
        self.fitters = {column.name: Fitter(column, dialect) for column in loader.catalog().columns(table)}
        self.key = tuple(map(self._column_for, self.key))
        if self.fitters and self.settings.mode == "upsert" and set(self.key) not in loader.catalog().unique_keys(table):
            key = ", ".join(self.key)
            raise RunError(
                f'An upsert into {table} needs a primary key or unique index on exactly {key}. Change "key", '
                f"or run: CREATE UNIQUE INDEX {table.rpartition('.')[2]}_key ON {table} ({key})"
            )
        loader.destination.key = self.key if self.settings.mode == "upsert" else ()

    def _create_table(self, packets: list[Any], loader: Loader) -> None:
        kinds, guesses = new_table.kinds_of(self.context.takes, packets)
        if missing := [name for name in self.key if name not in kinds]:
            raise RunError(f'"key" names {", ".join(missing)}, but the packets have the fields {", ".join(kinds)}.')
        if kinds:
            loader.catalog().create(self.settings.table, new_table.definitions(loader.database, kinds, self.key))
            self.guesses = {name: kind for name, kind in guesses.items() if name not in self.key}
            self._read_table(loader)

    def _settle(self, columns: dict[Any, list[Any]]) -> None:
        """Widen a column that was made for the first packets, when these show that it holds more."""
        for name, guess in list(self.guesses.items()):
            kind = new_table.kind_of_values(columns.get(name, []))
            if guess == "int" and kind == "int" and any(abs(value) > 2**53 for value in filter(None, columns[name])):
                del self.guesses[name]  # as floats, these would be rounded
            elif kind != guess and (guess == "any" or kind in ("float", "decimal")):
                self._with_loader(partial(self._retype, name, kind))
                self.guesses = {n: k for n, k in (self.guesses | {name: kind}).items() if k in new_table.UNSETTLED}

    def _retype(self, name: str, kind: str, loader: Loader) -> None:
        loader.forget_trials()
        loader.database.retype(self.settings.table, name, loader.database.TYPES[kind])
        self._read_table(loader)


PLUGIN = SqlSink
