"""Ends the measurement of a flow whose source never ends."""

from stopwatch import Tally


class Sink(Tally):
    OPTIONS = ["last"]

    def process(self, reading):
        self.count += 1
        self.total += reading["fahrenheit"]
        if reading["id"] == self.options["last"]:
            super().finish()

    def finish(self):
        pass
