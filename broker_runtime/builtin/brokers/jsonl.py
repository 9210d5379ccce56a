"""The jsonl broker."""

from broker_runtime.builtin.files.broker import FileBroker
from broker_runtime.builtin.files.jsonl_reader import JsonLinesReader
from broker_runtime.builtin.files.settings import TextSettings


class JsonLinesBroker(FileBroker[TextSettings]):
    """Reads JSON Lines files: one record a line."""

    SETTINGS = TextSettings
    READER = JsonLinesReader


PLUGIN = JsonLinesBroker
