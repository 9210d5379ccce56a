"""A first look at a broker's data. `compose inspect` runs this in the environment that has the broker's libraries."""

import os
import sys
import time
from contextlib import closing, suppress
from typing import Any

import msgspec

from broker_runtime.api.plugin import Broker, Context, Rejected
from broker_runtime.api.types import Type
from broker_runtime.data.blueprint import Node
from broker_runtime.data.codec.columns import to_rows
from broker_runtime.encoding import json_text
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.errors import RunError
from broker_runtime.mapping.tables import table_of_records

PATIENCE = 5.0  # seconds for which a live source is waited on
SAMPLED_RECORDS = 100


class PreviewRequest(msgspec.Struct):
    node: Node
    root: str
    rows: int


class Preview(msgspec.Struct):
    source: Type | None = None
    rows: list[Any] = []
    rejected: list[Rejected] = []
    failure: str = ""


def preview(request: PreviewRequest) -> Preview:
    """Nothing is committed, so a later run still gets what is read here."""
    node, found = request.node, Preview()
    as_received = Context(node.name, node.gives, node.mapping, run_id="inspect")
    as_it_is = Context(node.name, run_id="inspect")
    try:
        with closing(_broker(request, as_received)) as broker:
            found.source = broker.discover()
        if broker.REPLAYS or not node.live:  # what such a source hands out would be lost to the run
            if found.source is None:
                found.source = table_of_records(_first(_broker(request, as_it_is), SAMPLED_RECORDS)[0])
            found.rows, found.rejected = _first(_broker(request, as_received), request.rows)
    except (RunError, OSError, msgspec.ValidationError) as error:
        found.failure = str(error)
        if found.source is None:  # the receiver's types may be what was wrong
            with suppress(RunError, OSError, msgspec.ValidationError), closing(_broker(request, as_it_is)) as broker:
                found.source = broker.describe()
    return found


def _broker(request: PreviewRequest, context: Context) -> Broker[Any]:
    plugin = load_plugin("broker", request.node.uses)
    assert issubclass(plugin, Broker)
    settings = Placement(root=request.root).settings_of(request.node)
    return plugin(plugin.SETTINGS.read(settings), context)


def _first(broker: Broker[Any], count: int) -> tuple[list[Any], list[Rejected]]:
    rows, rejected, deadline = list[Any](), list[Rejected](), time.monotonic() + PATIENCE
    with closing(broker):
        for chunk in broker.read(None) if count else ():
            rows += chunk.packets if isinstance(chunk.packets, list) else to_rows(chunk.packets)
            rejected += chunk.rejected
            if len(rows) + len(rejected) >= count or time.monotonic() > deadline:
                break
    return rows[:count], rejected[:count]


if __name__ == "__main__":
    # Whoever asked may be gone, as when the studio is closed.
    with suppress(BrokenPipeError), os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # a plugin may print
        if asked := sys.stdin.buffer.read():
            answer.write(json_text.encode(preview(msgspec.json.decode(asked, type=PreviewRequest))))
