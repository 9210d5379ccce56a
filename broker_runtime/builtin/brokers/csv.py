"""The csv broker."""

from broker_runtime.builtin.files.broker import FileBroker
from broker_runtime.builtin.files.csv_reader import CsvReader
from broker_runtime.builtin.files.settings import CsvSettings


class CsvBroker(FileBroker[CsvSettings]):
    """Reads CSV files, with or without a header row."""

    SETTINGS = CsvSettings
    READER = CsvReader
    PLAIN = True

    @classmethod
    def arrow_requirements(cls, settings: CsvSettings) -> list[str]:
        return ["pyarrow>=27"]


PLUGIN = CsvBroker
