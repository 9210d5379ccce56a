"""The json broker."""

from broker_runtime.builtin.files.broker import FileBroker
from broker_runtime.builtin.files.json_reader import JsonReader
from broker_runtime.builtin.files.settings import JsonSettings


class JsonBroker(FileBroker[JsonSettings]):
    """Reads JSON files: an array of records, at the top or at a path."""

    SETTINGS = JsonSettings
    READER = JsonReader


PLUGIN = JsonBroker
