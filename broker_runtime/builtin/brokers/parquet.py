"""The parquet broker."""

from broker_runtime.builtin.files.broker import FileBroker
from broker_runtime.builtin.files.parquet_reader import ParquetReader
from broker_runtime.builtin.files.settings import TableSettings


class ParquetBroker(FileBroker[TableSettings]):
    """Reads Parquet files."""

    SETTINGS = TableSettings
    READER = ParquetReader


PLUGIN = ParquetBroker
