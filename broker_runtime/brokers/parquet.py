"""The parquet broker."""

from broker_runtime.formats.broker import FileBroker
from broker_runtime.formats.parquet_reader import ParquetReader
from broker_runtime.formats.settings import TableSettings


class ParquetBroker(FileBroker[TableSettings]):
    """Reads Parquet files."""

    SETTINGS = TableSettings
    READER = ParquetReader


PLUGIN = ParquetBroker
