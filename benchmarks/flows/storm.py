"""The small-records workload as a Pyleus spout and bolts."""

from pyleus.storm import SimpleBolt, Spout
from stopwatch import started


class Source(Spout):
    OUTPUT_FIELDS = ["id", "sensor", "value"]
    OPTIONS = ["count"]

    def initialize(self):
        self.i = 0

    def next_tuple(self):
        if (i := self.i) < self.options["count"]:
            if not i:
                started()
            self.emit((i, f"s{i % 100}", i % 1000 / 10), tup_id=i, need_task_ids=False)
            self.i += 1


class AckedSource(Source):
    """With this method, each tuple is traced."""

    def ack(self, tup_id):
        pass


class Enrich(SimpleBolt):
    OUTPUT_FIELDS = ["id", "sensor", "value", "fahrenheit"]

    def process_tuple(self, tup):
        self.emit((*tup.values, tup.values[2] * 1.8 + 32), anchors=[tup], need_task_ids=False)


class Keep(SimpleBolt):
    OUTPUT_FIELDS = Enrich.OUTPUT_FIELDS

    def process_tuple(self, tup):
        if tup.values[0] % 10:
            self.emit(tup.values, anchors=[tup], need_task_ids=False)
