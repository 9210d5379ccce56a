"""Plugins made as the runner makes them, and servers on this machine, for the tests of brokers and sinks."""

import subprocess
import time
from contextlib import closing, contextmanager

from broker_runtime.api.plugin import Context
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.mapping import as_rows
from tests.support import wait_until


def make(kind, name, settings, **context):
    plugin = load_plugin(kind, name)
    return plugin(plugin.SETTINGS.read(settings), Context(**{"component": "tested", "run_id": "run1"} | context))


def start_sink(name, settings, receipt=None, **context):
    sink = make("sink", name, settings, **context)
    sink.recover(receipt)
    return sink


def store(name, settings, *batches, **context):
    """One whole run of a sink. Returns what it rejected."""
    with closing(start_sink(name, settings, **context)) as sink:
        rejected = [each for batch in batches for each in sink.write(batch)]
        sink.publish(sink.stage())
    return rejected


def read_all(name, settings, position=None, **context):
    with closing(make("broker", name, settings, **context)) as broker:
        return [packet for chunk in broker.read(position) for packet in as_rows(chunk.packets)]


def take(chunks, count):
    """From a live broker: at least `count` packets and rejections, and the last position."""
    packets, rejected, deadline = [], [], time.monotonic() + 60
    for chunk in chunks:
        packets += as_rows(chunk.packets)
        rejected += chunk.rejected
        if len(packets) + len(rejected) >= count or time.monotonic() > deadline:
            return packets, rejected, chunk.position
    raise AssertionError("the broker ended")


@contextmanager
def serving(command, log, ready, stop=15, **options):
    """Runs a server, from when `ready` stands in its log."""
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as server:
        try:
            wait_until(lambda: ready in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield server
        finally:
            server.send_signal(stop)
