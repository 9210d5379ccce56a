"""Drives a ready-made brick by hand, with watermarks, and with a crash wherever a test wants one."""

import importlib
import logging
from collections import defaultdict
from pathlib import Path

from broker_runtime import Adapter
from broker_runtime.builtin.bricks.catalogue import READY_MADE
from broker_runtime.data.codec.packets import as_it_travels
from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.engine.state.tracker import StateTracker, Subject
from broker_runtime.engine.step.results import addressed


class Bench:
    def __init__(self, name, wiring=None, **options):
        self.name, self.options = name, {**options, "wiring": wiring or {}}
        self.ports, self.causes = defaultdict(list), []
        self.set_up()

    @property
    def results(self):
        return self.ports["A"]

    def set_up(self):
        adapter = Adapter(self.emit, logging.getLogger(), lambda packet, cause: self.causes.append(cause))
        entry = READY_MADE[self.name].entry
        self.brick = getattr(importlib.import_module(entry.module), entry.name)(adapter, self.options)
        self.brick.setup()
        self.tracker = StateTracker(Subject(Path("no-such-folder"), "", self.brick, transient=self.brick.TRANSIENT))

    def crash(self, **changed_options):
        _, state = self.tracker.save()
        self.options |= changed_options
        self.set_up()
        if state:
            self.tracker.restore(state, [])

    def emit(self, value, port):
        self.ports[port].append(as_it_travels(value))

    def call(self, method, *arguments):
        try:
            for value, port in addressed(getattr(self.brick, method)(*arguments)):
                self.emit(value, port)
        except Undeliverable as error:
            self.causes.append(str(error))
        return self

    def feed(self, *packets, port=None):
        for packet in packets:
            self.call("process", packet, *([port] if port else []))
        return self

    def watermark(self, time):
        return self.call("on_watermark", time)

    def finish(self):
        return self.call("finish").results
