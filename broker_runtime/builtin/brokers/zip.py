"""The zip broker."""

from typing import Any

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.files.archives import Archives, is_chosen
from broker_runtime.builtin.files.broker import FileBroker, path_requirements
from broker_runtime.builtin.files.bytes_reader import BytesReader
from broker_runtime.builtin.files.csv_reader import CsvReader
from broker_runtime.builtin.files.files import DataFile, failure_explained
from broker_runtime.builtin.files.json_reader import JsonReader
from broker_runtime.builtin.files.jsonl_reader import JsonLinesReader
from broker_runtime.builtin.files.parquet_reader import ParquetReader
from broker_runtime.builtin.files.reader import FileReader
from broker_runtime.builtin.files.settings import ZipSettings
from broker_runtime.errors import RunError
from broker_runtime.system.compression import compression_requirements
from broker_runtime.system.wording import listed

READERS: dict[str, type[FileReader[Any]]] = {
    "csv": CsvReader,
    "json": JsonReader,
    "jsonl": JsonLinesReader,
    "parquet": ParquetReader,
    "bytes": BytesReader,
}


class ZipBroker(FileBroker[ZipSettings]):
    """Reads the members of zip archives as CSV, JSON, JSON Lines, Parquet or bytes, without unpacking them to disk."""

    SETTINGS = ZipSettings
    described_from = None  # the members that are asked for may be in any archive

    def __init__(self, settings: ZipSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._archives = Archives(by_content=settings.takes_only_new)
        self._format: str = settings.format or "csv"  # until the members say
        self._members: dict[tuple[str, str], dict[str, DataFile]] = {}  # by an archive's name and version

    @classmethod
    def requirements(cls, settings: ZipSettings) -> list[str]:
        for_parquet = ParquetReader.REQUIREMENTS if _says_parquet(settings) else ()
        return [*for_parquet, *path_requirements(settings), *compression_requirements(settings.members)]

    def suffixes(self) -> tuple[str, ...]:
        return (".zip",)

    def contents(self, found: list[DataFile]) -> list[DataFile]:
        """Where some members have the format, others, such as a README, are left out."""
        if not found:
            return []
        chosen = self._chosen(found)
        self._format = self._format_of(chosen)
        fitting = [file for file in chosen if file.suffix in READERS[self._format].SUFFIXES]
        return fitting if fitting and self.settings.members.endswith(("*", "/")) else chosen

    def reader_of(self, files: list[DataFile]) -> FileReader[Any]:
        return READERS[self._format](self.settings, self.context, files)

    def close(self) -> None:
        self._archives.close()

    def _chosen(self, archives: list[DataFile]) -> list[DataFile]:
        known, self._members = self._members, {}
        for archive in archives:
            with failure_explained(archive):
                key = archive.name, archive.version
                self._members[key] = known[key] if key in known else self._archives.members(archive)
        members = [member for each in self._members.values() for member in each.items()]
        if chosen := [file for name, file in members if is_chosen(name, self.settings.members)]:
            return chosen
        raise RunError(
            f'No member of {listed([archive.name for archive in archives])} matches "{self.settings.members}". '
            f'Set "members" to some of these: {listed([name for name, _ in members])}.'
        )

    def _format_of(self, chosen: list[DataFile]) -> str:
        if self.settings.format:
            return self.settings.format
        suffixes = {file.suffix for file in chosen}
        formats = {_format_named(suffix) for suffix in suffixes - {"", ".txt", ".md", ".pdf"}}
        if len(formats) != 1:
            raise RunError(
                f"The members' names do not say one format: {listed([file.name for file in chosen[:6]])}. "
                f'Narrow "members", such as to "*.csv", or set "format" to one of {", ".join(READERS)}.'
            )
        if formats == {"parquet"} and not _says_parquet(self.settings):
            raise RunError(
                'The members are Parquet files. Set "format" to "parquet", so that its library is installed.'
            )
        return formats.pop()


def _format_named(suffix: str) -> str:
    return next((name for name, reader in READERS.items() if suffix in reader.SUFFIXES), "bytes")


def _says_parquet(settings: ZipSettings) -> bool:
    return settings.format == "parquet" or settings.members.lower().endswith(ParquetReader.SUFFIXES)


PLUGIN = ZipBroker
