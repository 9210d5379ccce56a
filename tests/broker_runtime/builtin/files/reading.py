"""Reads with a broker as its worker would."""

from contextlib import closing

import msgspec

from broker_runtime.api.plugin import Context
from broker_runtime.api.types import ANY
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.mapping import as_rows


def broker(kind, path, takes=ANY, mapping=None, form="values", **settings):
    plugin = load_plugin("broker", kind)
    return plugin(
        plugin.SETTINGS.read({"path": str(path), **settings}), Context("data", takes, mapping or {}, form=form)
    )


def chunks(*arguments, position=None, **settings):
    with closing(broker(*arguments, **settings)) as opened:
        return list(opened.read(position))


def contents(read):
    return [row for chunk in read for row in as_rows(chunk.packets)], [
        each for chunk in read for each in chunk.rejected
    ]


def outcome(*arguments, **settings):
    return contents(chunks(*arguments, **settings))


def packets(*arguments, **settings):
    rows, rejected = outcome(*arguments, **settings)
    assert rejected == []
    return rows


def assert_resumes(*arguments, **settings):
    whole = chunks(*arguments, **settings)
    for done, chunk in enumerate(whole, 1):
        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(chunk.position))
        assert contents(chunks(*arguments, position=stored, **settings)) == contents(whole[done:])
    return whole
