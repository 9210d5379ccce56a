"""The small-records workload with batch bricks on NumPy. The sensor is a number."""

import numpy
from stopwatch import Tally, started

Columns = dict[str, numpy.ndarray]
SPAN = 32_000


class Source:
    OPTIONS = ["count"]

    def process_batch(self):
        started()
        count = self.options["count"]
        for start in range(0, count, SPAN):
            ids = numpy.arange(start, min(count, start + SPAN))
            yield {"id": ids, "sensor": ids % 100, "value": ids % 1000 / 10}


class Enrich:
    def process_batch(self, batch: Columns):
        return {**batch, "fahrenheit": batch["value"] * 1.8 + 32}


class Keep:
    def process_batch(self, batch: Columns):
        wanted = batch["id"] % 10 != 0
        return {name: column[wanted] for name, column in batch.items()}


class Sink(Tally):
    def process_batch(self, batch: Columns):
        self.count += len(batch["id"])
        self.total += float(batch["fahrenheit"].sum())
