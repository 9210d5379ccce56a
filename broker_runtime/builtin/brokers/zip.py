"""The zip broker."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.files.archives import Archives, damage_explained, is_chosen
from broker_runtime.builtin.files.broker import FileBroker
from broker_runtime.builtin.files.bytes_reader import BytesReader
from broker_runtime.builtin.files.csv_reader import CsvReader
from broker_runtime.builtin.files.files import DataFile
from broker_runtime.builtin.files.json_reader import JsonReader
from broker_runtime.builtin.files.jsonl_reader import JsonLinesReader
from broker_runtime.builtin.files.parquet_reader import ParquetReader
from broker_runtime.builtin.files.reader import Reader
from broker_runtime.builtin.files.remote import remote_requirements
from broker_runtime.builtin.files.settings import ZipSettings
from broker_runtime.errors import RunError
from broker_runtime.system.wording import listed

READERS: dict[str, type[Reader[Any]]] = {
    "csv": CsvReader,
    "json": JsonReader,
    "jsonl": JsonLinesReader,
    "parquet": ParquetReader,
    "bytes": BytesReader,
}


class ZipBroker(FileBroker[ZipSettings]):
    """Reads the members of zip archives as CSV, JSON, JSON Lines, Parquet or bytes, without unpacking them to disk."""

    SETTINGS = ZipSettings

    def __init__(self, settings: ZipSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._archives = Archives()

    @classmethod
    def requirements(cls, settings: ZipSettings) -> list[str]:
        for_parquet = ParquetReader.REQUIREMENTS if _says_parquet(settings) else ()
        return [*for_parquet, *remote_requirements(settings.path, settings.storage)]

    @cached_property
    def files(self) -> list[DataFile]:
        """Where some members have the format, others, such as a README, are left out."""
        suffixes = READERS[self._format].SUFFIXES
        fitting = [file for file in self._chosen if file.suffix in suffixes]
        return fitting if fitting and self.settings.members.endswith(("*", "/")) else self._chosen

    @cached_property
    def reader(self) -> Reader[Any]:
        return READERS[self._format](self.settings, self.context, self.files)

    @contextmanager
    def reading(self, file: DataFile) -> Iterator[None]:
        with super().reading(file), damage_explained(file.name):
            yield

    def close(self) -> None:
        self._archives.close()

    @cached_property
    def _chosen(self) -> list[DataFile]:
        archives, members = self.find((".zip",)), list[tuple[str, DataFile]]()
        for archive in archives:
            with self.reading(archive):
                members += self._archives.members(archive).items()
        if chosen := [file for name, file in members if is_chosen(name, self.settings.members)]:
            return chosen
        raise RunError(
            f'No member of {listed([archive.name for archive in archives])} matches "{self.settings.members}". '
            f'Set "members" to some of these: {listed([name for name, _ in members])}.'
        )

    @cached_property
    def _format(self) -> str:
        if self.settings.format:
            return self.settings.format
        suffixes = {file.suffix for file in self._chosen}
        formats = {_format_of(suffix) for suffix in suffixes - {"", ".txt", ".md", ".pdf"}}
        if len(formats) != 1:
            raise RunError(
                f"The members' names do not say one format: {listed([file.name for file in self._chosen[:6]])}. "
                f'Narrow "members", such as to "*.csv", or set "format" to one of {", ".join(READERS)}.'
            )
        if formats == {"parquet"} and not _says_parquet(self.settings):
            raise RunError(
                'The members are Parquet files. Set "format" to "parquet", so that its library is installed.'
            )
        return formats.pop()


def _format_of(suffix: str) -> str:
    return next((name for name, reader in READERS.items() if suffix in reader.SUFFIXES), "bytes")


def _says_parquet(settings: ZipSettings) -> bool:
    return settings.format == "parquet" or settings.members.lower().endswith(ParquetReader.SUFFIXES)


PLUGIN = ZipBroker
