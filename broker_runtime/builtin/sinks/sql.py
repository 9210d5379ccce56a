"""Writes packets as the rows of a SQL table, exactly once."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, groupby
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from broker_runtime.api.plugin import Columns, Context, Located, Rejected, Sink
from broker_runtime.api.types import Type
from broker_runtime.builtin.net.retries import Unavailable, retrying
from broker_runtime.builtin.sql.address import (
    Address,
    DatabaseSettings,
    address_of,
    dialect_of,
    drivers_for,
    sqlite_file,
)
from broker_runtime.builtin.sql.database import Refused, connect
from broker_runtime.builtin.sql.linked_loader import LinkedLoader, linked_with
from broker_runtime.builtin.sql.loader import Destination, Loader, Mode
from broker_runtime.builtin.sql.server_loader import ServerLoader
from broker_runtime.builtin.sql.sqlite_loader import SqliteLoader
from broker_runtime.builtin.sql.target import Target, ValuesOf
from broker_runtime.data.arrays import is_arrow, to_list
from broker_runtime.data.codec.columns import encode_columns, length
from broker_runtime.encoding.rows import UNWRITABLE, as_record, sift, transpose
from broker_runtime.errors import RunError
from broker_runtime.system.variables import references

T = TypeVar("T")


class SqlSinkSettings(DatabaseSettings, kw_only=True, frozen=True):
    table: Annotated[str, Meta(min_length=1, description="The table, which is created if it does not exist.")]
    mode: Annotated[
        Mode,
        Meta(description="Add rows; update those with the same key; replace all; or make the table equal the result."),
    ] = "append"
    key: Annotated[str | tuple[str, ...], Meta(description="The column or columns that identify a row.")] = ()
    add_columns: Annotated[
        bool | None,
        Meta(description="Whether a new field adds a column. By default, only to a table that Composer made."),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode in ("upsert", "sync") and not self.key:
            raise ValueError(f'"mode": "{self.mode}" needs a "key", the column or columns that identify a row.')


class SqlSink(Sink[SqlSinkSettings]):
    """Writes a table of PostgreSQL, MySQL, MariaDB or SQLite."""

    SETTINGS = SqlSinkSettings
    PATHS = ("url",)
    FORM = "native"

    def __init__(self, settings: SqlSinkSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.loader: Loader | None = None
        self.connected = False
        self.target = Target(settings.add_columns, context.takes)
        self.lacks_input = False  # packets for this table were set aside
        self.is_whole = True  # none at all were

    @classmethod
    def requirements(cls, settings: SqlSinkSettings) -> list[str]:
        # Without NumPy an embedding would arrive as a list, which is not known to fit a vector.
        return drivers_for(settings.url) + ["numpy>=2.0"] * (dialect_of(settings.url) in ("postgresql", None))

    @classmethod
    def arrow_requirements(cls, settings: SqlSinkSettings) -> list[str]:
        is_copied = dialect_of(settings.url) in ("postgresql", None) and settings.mode in ("append", "replace")
        return ["pyarrow>=27"] * is_copied

    @classmethod
    def locate(cls, setting: str, value: str) -> Located | None:
        return sqlite_file(value)

    @classmethod
    def replaces(cls, settings: SqlSinkSettings, endless: bool) -> bool:
        return settings.mode in ("replace", "sync")

    @classmethod
    def check_endless(cls, settings: SqlSinkSettings) -> None:
        if settings.mode == "sync":
            raise RunError('"mode": "sync" needs an end, to know which rows are gone. Use "upsert".')

    def recover(self, receipt: Any) -> None:
        receipt = receipt or {"place": 0}
        if self.context.endless:
            self.check_endless(self.settings)
        self.loader = retrying(partial(self._new_loader, receipt["place"]), self.settings.retry_for, self.context)
        self.lacks_input, self.is_whole = receipt.get("lacks_input", False), receipt.get("is_whole", True)
        self._with_loader(self.target.read)
        for name, guess in receipt.get("guesses", {}).items():  # in the first format, before columns had comments
            if (column := self.target.columns.get(name)) and not column.guess:
                self._with_loader(partial(self.target.redefine, column._replace(guess=guess)))

    def declare(self, type: Type) -> None:
        self._with_loader(partial(self.target.declare, type))

    def write(self, packets: list[Any]) -> list[Rejected]:
        records = packets if set(map(type, packets)) == {dict} else list(map(as_record, packets))
        fields = list(dict.fromkeys(chain.from_iterable(records)))
        if records:
            self._adapt(fields, lambda field: [record.get(field) for record in records])
        rejected = []
        for names, alike in self._by_fields(records, fields):
            rejected += sift(alike, partial(self._add_packets, names), (*UNWRITABLE, Refused))[1]
        return self._noted(rejected)

    def write_columns(self, columns: Columns) -> list[Rejected] | None:
        if self._takes_as_arrays(columns) and (batch := self.target.fit_arrays(columns)):
            with suppress(Refused):
                self._with_loader(lambda loader: loader.add(batch))
                return []
            return None
        lists = {name: to_list(column) for name, column in columns.items()}
        if not length(lists):
            return []
        self._adapt(list(lists), lambda field: lists.get(field, []))
        try:
            self._add(list(lists), list(lists.values()))
        except (*UNWRITABLE, Refused):
            return None
        return []

    def may_finish(self) -> bool:
        return self._with_loader(lambda loader: loader.may_finish())

    def finish(self) -> list[Rejected]:
        return self._noted(self._with_loader(lambda loader: loader.finish()))

    def note_set_aside(self, on_the_way: bool) -> None:
        self.is_whole = False
        self.lacks_input |= on_the_way

    def stage(self) -> dict[str, Any]:
        place = self._with_loader(lambda loader: loader.stage())
        return {"place": place, "lacks_input": self.lacks_input, "is_whole": self.is_whole}

    def check_result(self) -> None:
        assert self.loader
        if self.lacks_input and self.loader.destination.mode in ("replace", "sync") and self.loader.has_no_rows:
            raise RunError(
                f"No row could be stored in {self.settings.table}, as its packets were set aside, so the table is "
                "left as it is. Mend the cause that the log names, and run again."
            )

    def publish(self, receipt: Any) -> None:
        end = receipt["place"]
        if not end and receipt.get("lacks_input") and self.settings.mode == "replace":
            return  # an endless run keeps the old rows until it has a new one
        if self.target.declared.fields and not (end or self.context.endless):
            self._adapt([field.name for field in self.target.declared.fields], lambda field: [])
        is_whole = receipt.get("is_whole", True)
        self._with_loader(lambda loader: None if loader.is_published(end) else loader.publish(end, is_whole))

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
                self.loader.disconnect()
                raise

        return retrying(attempt, self.settings.retry_for, self.context)

    def _new_loader(self, staged: int) -> Loader:
        address, settings = address_of(self.settings), self.settings
        destination = Destination.of(address, settings.table, settings.key, settings.mode, self.context.adding)
        if address.dialect == "sqlite":
            return SqliteLoader(destination, self.context, staged)
        if not self.context.endless:
            sinks = self._sinks_into(address) | {self.context.component: destination}
            with closing(connect(address, writes=False)) as database:
                if linked := linked_with(self.context.component, sinks, database):
                    return LinkedLoader(linked, self.context, staged)
        return ServerLoader(destination, self.context, staged)

    def _sinks_into(self, address: Address) -> dict[str, Destination]:
        """Each must find the same ones, and none sees the variables of another."""
        alike = {
            name: (settings["url"], settings["table"], settings.get("key", ()), settings.get("mode", "append"))
            for name, settings in self.context.alike.items()
        }
        known = {name: each for name, each in alike.items() if not any(references(list(each[1:])))}
        url = known[self.context.component][0] if self.context.component in known else None
        return {
            name: Destination.of(address, table, key, mode, self.context.adding)
            for name, (its_url, table, key, mode) in known.items()
            if its_url == url
        }

    def _takes_as_arrays(self, columns: Columns) -> bool:
        assert self.loader
        destination = self.loader.destination
        is_copied = destination.address.dialect == "postgresql" and not destination.upsert
        return is_copied and not self.loader.KEEPS_PACKETS and set(map(is_arrow, columns.values())) == {True}

    def _adapt(self, fields: list[Any], values_of: ValuesOf) -> None:
        self._with_loader(partial(self.target.adapt, fields, values_of))

    def _noted(self, rejected: list[Rejected]) -> list[Rejected]:
        if rejected:
            self.note_set_aside(on_the_way=True)
        return rejected

    def _by_fields(self, records: list[Any], fields: list[Any]) -> Iterator[tuple[list[Any], list[Any]]]:
        """A field that a packet lacks gets the column's default, so only packets with like fields go in together."""
        if set(map(len, records)) == {len(fields)}:
            yield fields, records
            return
        columns = (self.target.columns[name] for name in fields if name in self.target.columns)
        as_null = {column.name for column in columns if column.nullable and not column.has_default}
        if self.settings.mode == "upsert":
            as_null = set()
        for names, alike in groupby(records, lambda record: record.keys() | as_null):
            yield [field for field in fields if field in names], list(alike)

    def _add_packets(self, names: list[Any], packets: list[Any]) -> None:
        self._add(names, transpose(packets, names))

    def _add(self, fields: list[Any], values: list[list[Any]]) -> None:
        assert self.loader
        batch = self.target.fit(fields, values)
        if self.settings.mode == "sync":
            batch = self.target.completed(batch)
        if self.loader.KEEPS_PACKETS:
            batch = batch._replace(packets=encode_columns(dict(zip(map(str, fields), values, strict=True))))
        self._with_loader(lambda loader: loader.add(batch))


PLUGIN = SqlSink
