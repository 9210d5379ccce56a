"""The small-records workload on Bytewax, with a hop before each stage."""

import json
import time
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


def small_records(count):
    flow = Dataflow("small_records")
    readings = op.input("source", flow, Source(Readings, count))
    enriched = op.map("enrich", op.redistribute("to_enrich", readings), enrich)
    kept = op.filter("keep", op.redistribute("to_keep", enriched), lambda reading: reading["id"] % 10 != 0)
    op.output("sink", op.redistribute("to_sink", kept), Sink(Tally))
    return flow
