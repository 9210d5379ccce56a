"""The bytes broker."""

from broker_runtime.builtin.files.broker import FileBroker
from broker_runtime.builtin.files.bytes_reader import BytesReader
from broker_runtime.builtin.files.settings import FileSettings


class BytesBroker(FileBroker[FileSettings]):
    """Reads whole files, one packet each, with the columns name, content and size."""

    SETTINGS = FileSettings
    READER = BytesReader
    takes_empty_files = True


PLUGIN = BytesBroker
