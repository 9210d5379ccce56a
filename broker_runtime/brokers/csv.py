"""The csv broker."""

from broker_runtime.formats.broker import FileBroker
from broker_runtime.formats.csv_reader import CsvReader
from broker_runtime.formats.settings import CsvSettings


class CsvBroker(FileBroker[CsvSettings]):
    """Reads CSV files, with or without a header row."""

    SETTINGS = CsvSettings
    READER = CsvReader


PLUGIN = CsvBroker
