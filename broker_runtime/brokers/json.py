"""The json broker."""

from broker_runtime.formats.broker import FileBroker
from broker_runtime.formats.json_reader import JsonReader
from broker_runtime.formats.settings import JsonSettings


class JsonBroker(FileBroker[JsonSettings]):
    """Reads JSON files: an array of records, at the top or at a path."""

    SETTINGS = JsonSettings
    READER = JsonReader


PLUGIN = JsonBroker
