"""The xlsx broker."""

from broker_runtime.builtin.files.broker import FileBroker
from broker_runtime.builtin.files.settings import XlsxSettings
from broker_runtime.builtin.files.xlsx_reader import XlsxReader


class XlsxBroker(FileBroker[XlsxSettings]):
    """Reads one sheet of Excel workbooks."""

    SETTINGS = XlsxSettings
    READER = XlsxReader


PLUGIN = XlsxBroker
