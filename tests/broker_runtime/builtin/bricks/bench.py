"""Drives a ready-made brick by hand, with watermarks, and with a crash or other replicas wherever a test wants them."""

import importlib
import io
import logging
from collections import defaultdict

from broker_runtime import Adapter
from broker_runtime.builtin.bricks.catalogue import READY_MADE
from broker_runtime.builtin.bricks.options import names
from broker_runtime.data.codec.keys import Partitioner
from broker_runtime.data.codec.packets import as_it_travels, encode
from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.engine.keyed.keyspace import Keyspace
from broker_runtime.engine.keyed.manifest import MEMORY, Keying, Share, read_blocks
from broker_runtime.engine.step.results import addressed


class Bench:
    def __init__(self, name, wiring=None, memory=MEMORY, **options):
        self.name, self.options = name, {**options, "wiring": wiring or {}}
        self.ports, self.causes = defaultdict(list), []
        self.memory, self.files, self.manifests = memory, defaultdict(bytes), []
        self.set_up(1)

    @property
    def results(self):
        return self.ports["A"]

    @property
    def held(self):
        """The keys and the timers."""
        return sum(len(it.held) for it in self.bricks), sum(len(it.held.timers) for it in self.bricks)

    def append(self, name, block):
        self.files[name] += block

    def read(self, part, start):
        return read_blocks(io.BytesIO(self.files[part.name][start:]), part.size - start)

    def set_up(self, replicas):
        adapter = Adapter(self.emit, logging.getLogger(), lambda packet, cause: self.causes.append(cause))
        entry, moved = READY_MADE[self.name].entry, replicas != len(self.manifests)
        kind, fields = getattr(importlib.import_module(entry.module), entry.name), names(self.options.get("key", []))
        self.bricks, self.spaces = [kind(adapter, self.options) for _ in range(replicas)], []
        self.brick, self.partitioner = self.bricks[0], Partitioner(tuple(fields), replicas, nan_is_null=True)
        for at, brick in enumerate(self.bricks):
            brick.setup()
            if hasattr(brick, "held"):
                keying = Keying(Share.of(at, replicas), tuple(fields), memory=self.memory)
                self.spaces.append(space := Keyspace({"held": brick.held}, keying))
                space.open(self, str(at), self.manifests if moved else [self.manifests[at]], moved)

    def checkpoint(self):
        self.manifests = [space.snapshot() for space in self.spaces]
        for space in self.spaces:
            space.commit()
        return self

    def crash(self, replicas=None, **changed_options):
        for space in self.checkpoint().spaces:
            space.discard()
        self.options |= changed_options
        self.set_up(replicas or len(self.bricks))

    def emit(self, value, port):
        self.ports[port].append(as_it_travels(value))

    def call(self, method, *arguments, bricks=None):
        for brick in bricks or self.bricks:
            try:
                for value, port in addressed(getattr(brick, method)(*arguments)):
                    self.emit(value, port)
            except Undeliverable as error:
                self.causes.append(str(error))
        return self

    def feed(self, *packets, port=None):
        for packet in packets:
            [at] = self.partitioner.replicas_of([encode(packet)]) if len(self.bricks) > 1 else [0]
            self.call("process", packet, *([port] if port else []), bricks=[self.bricks[at]])
        return self

    def watermark(self, time):
        return self.call("on_watermark", time)

    def finish(self):
        return self.call("finish").results
