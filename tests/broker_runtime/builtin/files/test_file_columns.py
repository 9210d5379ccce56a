from dataclasses import make_dataclass
from pathlib import Path

import pytest

from broker_runtime.api.plugin import Context
from broker_runtime.api.types import ANY, Type
from broker_runtime.builtin.brokers.bytes import BytesBroker
from broker_runtime.builtin.files.file_columns import columns_taken, takes_content_as_it_is
from broker_runtime.data.schema.annotations import type_of


def record(**fields):
    return type_of(make_dataclass("File", fields.items()))


@pytest.mark.parametrize(
    ("takes", "mapping", "columns", "as_it_is"),
    [
        (ANY, {}, "name content size", True),
        (ANY, {"path": "name"}, "name content size", True),
        (ANY, {"file": "path"}, "name size path", False),
        (ANY, {"file": "path", "data": "content"}, "name content size path", True),
        (record(path=Path), {}, "name size path", False),
        (record(content=str), {}, "name content size", False),
        (Type("bytes"), {}, "name content size", True),
        (Type("str"), {"value": "path"}, "name size path", False),
    ],
)
def test_a_receiver_gets_a_path_only_if_it_asks(takes, mapping, columns, as_it_is):
    assert columns_taken(takes, mapping) == columns.split()
    assert takes_content_as_it_is(takes, mapping) == as_it_is


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_content_as_text_is_the_same_however_it_was_saved(project, encoding):
    file = project.write("a.md", "caf\u00e9".encode(encoding))
    broker = BytesBroker(BytesBroker.SETTINGS.read({"path": str(file)}), Context("docs", record(content=str)))
    assert [chunk.packets for chunk in broker.read(None)] == [{"content": ["caf\u00e9"]}]
