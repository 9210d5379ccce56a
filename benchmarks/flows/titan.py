"""The small-records workload as Titan bricks."""

from stopwatch import started
from titanfe.brick import BrickBase, InletBrickBase
from ujotypes import UjoFloat64, UjoInt64, UjoMap, UjoStringC

ID, SENSOR, VALUE, FAHRENHEIT = map(UjoStringC, ("id", "sensor", "value", "fahrenheit"))


class Source(InletBrickBase):
    def process(self, input):
        started()
        for i in range(self.parameters["count"]):
            reading = UjoMap()
            reading[ID] = UjoInt64(i)
            reading[SENSOR] = UjoStringC(f"s{i % 100}")
            reading[VALUE] = UjoFloat64(i % 1000 / 10)
            self.adapter.emit_new_packet(reading)


class Enrich(BrickBase):
    def process(self, input):
        input[FAHRENHEIT] = UjoFloat64(input[VALUE].value * 1.8 + 32)
        return input


class Keep(BrickBase):
    def process(self, input):
        return input if input[ID].value % 10 else None
