"""The small-records workload on Bytewax, with a hop before each stage."""

import json
import statistics
import time
from datetime import UTC, datetime, timedelta
from itertools import islice

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition


def report(**figures):
    print("FIGURES", json.dumps(figures), flush=True)


class Readings(StatelessSourcePartition):
    def __init__(self, count):
        self.ids = iter(range(count))
        self.first = count > 0

    def next_batch(self):
        if self.first:
            self.first = False
            report(started=time.time())
        if not (batch := self.make(islice(self.ids, 1000))):
            raise StopIteration
        return batch

    def make(self, ids):
        return [{"id": i, "sensor": f"s{i % 100}", "value": i % 1000 / 10} for i in ids]


class Source(DynamicSource):
    def __init__(self, partition, count):
        self.partition, self.count = partition, count

    def build(self, step_id, worker_index, worker_count):
        return self.partition(0 if worker_index else self.count)


class Tally(StatelessSinkPartition):
    count, total = 0, 0.0

    def write_batch(self, readings):
        for reading in readings:
            self.count += 1
            self.total += reading["fahrenheit"]

    def close(self):
        report(ended=time.time(), count=self.count, total=self.total)


class Sink(DynamicSink):
    def __init__(self, partition):
        self.partition = partition

    def build(self, step_id, worker_index, worker_count):
        return self.partition()


def enrich(reading):
    reading["fahrenheit"] = reading["value"] * 1.8 + 32
    return reading


def keep(reading):
    return reading["id"] % 10 != 0


class Paced(Readings):
    due = None

    def next_batch(self):
        if (i := next(self.ids, None)) is None:
            raise StopIteration
        self.due = datetime.now(UTC) + timedelta(seconds=1 / 200)
        return [self.make([i])[0] | {"at": time.time()}]

    def next_awake(self):
        return self.due


class Delays(StatelessSinkPartition):
    def __init__(self):
        self.delays = []

    def write_batch(self, readings):
        self.delays += [1000 * (time.time() - reading["at"]) for reading in readings]

    def close(self):
        if len(self.delays) > 1:
            report(median=statistics.median(self.delays), p99=statistics.quantiles(self.delays, n=100)[98])


def in_one_process(count):
    return small_records(count, hop=lambda name, stream: stream)


def small_records(count, hop=op.redistribute, source=Readings, sink=Tally):
    flow = Dataflow("small_records")
    readings = op.input("source", flow, Source(source, count))
    enriched = op.map("enrich", hop("to_enrich", readings), enrich)
    kept = op.filter("keep", hop("to_keep", enriched), keep)
    op.output("sink", hop("to_sink", kept), Sink(sink))
    return flow


def paced(count):
    return small_records(count, source=Paced, sink=Delays)
