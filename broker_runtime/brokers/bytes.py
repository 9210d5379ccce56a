"""The bytes broker."""

from broker_runtime.formats.broker import FileBroker
from broker_runtime.formats.bytes_reader import BytesReader
from broker_runtime.formats.settings import FileSettings


class BytesBroker(FileBroker[FileSettings]):
    """Reads whole files, one packet each, with the columns name, content and size."""

    SETTINGS = FileSettings
    READER = BytesReader


PLUGIN = BytesBroker
