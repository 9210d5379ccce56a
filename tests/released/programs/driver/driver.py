from collections import defaultdict
from dataclasses import dataclass

import erdos
from erdos.operators.map import Map
from erdos.operators.window import TumblingWindow

batches = 0


@dataclass
class Peak:
    value: int
    at: erdos.Timestamp


class Summarise(erdos.Operator):
    def __init__(self, windows, summaries):
        self.first, self.peak = None, None
        self.last = defaultdict(lambda: erdos.Timestamp(coordinates=[0]))
        total = 0

        def summarise(msg):
            nonlocal total
            total += sum(each.data["value"] for each in msg.data)
            summaries.send(erdos.Message(msg.timestamp, {"total": total, **self.take(msg.data)}))

        windows.add_callback(summarise)

    @staticmethod
    def connect(windows):
        return [erdos.WriteStream()]

    def take(self, messages):
        global batches
        batches += 1
        self.first = self.first or messages[0]
        for each in messages:
            if self.peak is None or each.data["value"] > self.peak.value:
                self.peak = Peak(each.data["value"], each.timestamp)
        before, self.last[batches % 5] = self.last[batches % 5], messages[-1].timestamp
        return {
            "ids": [each.data["id"] for each in messages],
            "batches": batches,
            "first": self.first.data["id"],
            "peak_at": self.peak.at.coordinates,
            "before": before.coordinates,
        }


settings = {"url": "sqlite:///in/readings.db", "table": "readings", "key": "id", "poll": "100ms", "event_time": "at"}
readings = erdos.broker("sql", name="readings", **settings)
(copies,) = erdos.connect(Map, erdos.OperatorConfig("copy"), [readings], lambda msg: msg)
(windows,) = erdos.connect(TumblingWindow, erdos.OperatorConfig("window"), [copies], 6)
(summaries,) = erdos.connect(Summarise, erdos.OperatorConfig("summarise"), [windows])
erdos.sink("jsonl", summaries, name="results", path="out/results.jsonl")
erdos.run()
