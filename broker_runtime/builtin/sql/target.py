"""The sink's table: which column takes which field, and how the table grows with the packets."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from broker_runtime.api.plugin import Columns
from broker_runtime.api.types import ANY, Type
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import Database, Refused
from broker_runtime.builtin.sql.fitting import Fitter
from broker_runtime.builtin.sql.loader import Loader
from broker_runtime.builtin.sql.new_table import UNSETTLED, guessed, new_column
from broker_runtime.builtin.sql.redo_log import Batch
from broker_runtime.errors import RunError

ValuesOf = Callable[[Any], list[Any]]  # from a field to its values in the packets at hand


class Target:
    """Methods that take the loader may raise Unavailable, and can then be called again."""

    def __init__(self, add_columns: bool | None, declared: Type) -> None:
        self.add_columns = add_columns
        self.declared = declared
        self.columns: dict[str, TableColumn] = {}
        self.key: tuple[str, ...] = ()
        self._is_keyed = False
        self._fitters: dict[str, Fitter] = {}
        self._impossible: dict[str, str] = {}  # why a field can have no column

    def read(self, loader: Loader) -> None:
        destination, catalog = loader.destination, loader.catalog()
        self.columns = {column.name: column for column in catalog.columns(destination.table)}
        self.is_ours = bool(self.columns) and catalog.was_made_here(destination.table)
        self.key = destination.key = tuple(map(self.column_for, destination.key))
        self._is_keyed = destination.upsert is not None
        self._fit_to(catalog)
        if self.columns and self._is_keyed and set(self.key) not in catalog.unique_keys(destination.table):
            table, key = destination.table, ", ".join(self.key)
            raise RunError(
                f'"mode": "{destination.mode}" needs a primary key or unique index on exactly {key} in {table}. '
                f'Change "key", or run: CREATE UNIQUE INDEX {table.rpartition(".")[2]}_key ON {table} ({key})'
            )

    def declare(self, declared: Type, loader: Loader) -> None:
        """A table of ours stops asking for a value that its source no longer has in every row."""
        self.declared = declared
        always = {self.column_for(field.name) for field in declared.fields if not field.type.nullable}
        kept = always | set(loader.catalog().primary_key(loader.destination.table))
        if self.is_ours and any(field.type.native for field in declared.fields):
            for column in list(self.columns.values()):
                if not column.nullable and not column.has_default and column.name not in kept:
                    self.redefine(column._replace(nullable=True), loader)
        self._fit_to(loader.catalog())

    def adapt(self, fields: Iterable[Any], values_of: ValuesOf, loader: Loader) -> None:
        """Make the table, add columns and widen guesses, as these packets need."""
        if not self.columns:
            self._create(list(fields), values_of, loader)
        for field in fields:
            column = self.columns.get(self.column_for(field))
            if column is None:
                self._add(field, values_of, loader)
            elif column.guess in UNSETTLED:
                wider = guessed(loader.catalog(), column, values_of(field), column.name in self.key)
                if wider.guess != column.guess:
                    self.redefine(wider, loader)

    def redefine(self, column: TableColumn, loader: Loader) -> None:
        loader.alter(lambda database: database.redefine(loader.destination.table, self.columns[column.name], column))
        self.read(loader)

    def fit(self, fields: list[Any], values: list[list[Any]]) -> Batch:
        """Raises ValueError if the table cannot hold one of these rows as it is."""
        names = list(map(self.column_for, fields))
        if others := [name for name in names if name not in self.columns]:
            raise ValueError(self._why_no_column(others))
        if not names or len(set(names)) < len(names):
            raise ValueError("the packet has no fields, or two for the same column")
        if self._is_keyed and not self._has_key(dict(zip(names, values, strict=True))):
            raise ValueError(f"the packet lacks the key {', '.join(self.key)}")
        given = [(self._fitters[name], column) for name, column in zip(names, values, strict=True)]
        stored = [(fitter, column) for fitter, column in given if not fitter.is_left_to_the_server]
        return Batch([fitter.column.name for fitter, _ in stored], [fitter(column) for fitter, column in stored])

    def fit_arrays(self, arrays: Columns) -> Batch | None:
        """For PostgreSQL. None unless each of these Arrow arrays suits its column as a whole."""
        from broker_runtime.builtin.sql.dialects.postgresql.binary_copy import fitted

        names = list(map(self.column_for, arrays))
        if len(set(names) & set(self.columns)) < len(names):
            return None
        columns = list(map(fitted, arrays.values(), map(self.columns.__getitem__, names)))
        return None if any(column is None for column in columns) else Batch(names, columns)

    def completed(self, batch: Batch) -> Batch:
        """With NULL for each absent column that has no default, so that no earlier value stays there."""
        columns = self.columns.values()
        absent = [
            each.name for each in columns if each.name not in batch.names and each.nullable and not each.has_default
        ]
        return Batch(batch.names + absent, batch.columns + [[None] * len(batch.columns[0])] * len(absent))

    def column_for(self, field: Any) -> str:
        name = str(field)
        return name if name in self.columns else next((c for c in self.columns if c.lower() == name.lower()), name)

    def _has_key(self, columns: dict[str, list[Any]]) -> bool:
        """NULL equals no other key, so each run would add its row again."""
        return all(name in columns and all(value is not None for value in columns[name]) for name in self.key)

    def _fit_to(self, database: Database) -> None:
        self._types = {self.column_for(field.name): field.type for field in self.declared.fields}
        self._fitters = {
            name: Fitter(column, database, self._types.get(name, ANY)) for name, column in self.columns.items()
        }

    def _create(self, fields: list[Any], values_of: ValuesOf, loader: Loader) -> None:
        destination, catalog = loader.destination, loader.catalog()
        by_name = {field.name: field.name for field in self.declared.fields} or {str(field): field for field in fields}
        if missing := [name for name in self.key if name not in by_name]:
            raise RunError(f'"key" names {", ".join(missing)}, but the packets have the fields {", ".join(by_name)}.')
        # An append may well bring a row of the source a second time.
        key = self.key or (
            self.declared.primary_key if destination.mode == "replace" and not loader.context.endless else ()
        )
        columns = [
            new_column(catalog, name, self._types.get(name, ANY), values_of(field), name in key)
            for name, field in by_name.items()
        ]
        try:
            for name in by_name:
                catalog.check_name(name)
            if columns:
                loader.alter(lambda database: database.create(destination.table, columns, key))
        except Refused as error:
            raise RunError(
                f"The table {destination.table} cannot be made: {error}. Rename or drop the field."
            ) from None
        self.read(loader)

    def _add(self, field: Any, values_of: ValuesOf, loader: Loader) -> None:
        name, table = str(field), loader.destination.table
        if name in self._impossible or not (self.is_ours if self.add_columns is None else self.add_columns):
            return
        column = new_column(loader.catalog(), name, self._types.get(name, ANY), values_of(field), is_key=False)
        try:
            loader.catalog().check_name(name)
            loader.alter(partial(_add_column, table, column._replace(nullable=True)))
        except Refused as error:
            self._impossible[name] = str(error)
        self.read(loader)

    def _why_no_column(self, names: list[str]) -> str:
        if names[0] in self._impossible:
            return f"no column could be added for {names[0]}: {self._impossible[names[0]]}"
        return (
            f"there is no column for {', '.join(names)}; the columns are {', '.join(self.columns)}. "
            'Add it to the table, or set "add_columns": true'
        )


def _add_column(table: str, column: TableColumn, database: Database) -> None:
    try:
        database.add_column(table, column)
    except RunError:
        if column.name not in (each.name for each in database.columns(table)):  # another sink may have been faster
            raise
