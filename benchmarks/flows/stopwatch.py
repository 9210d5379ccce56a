"""Flows report through their log, which reads the same locally, in containers and from a peer."""

import json
import time

from broker_runtime import BrickBase


def report(**figures):
    print("FIGURES", json.dumps(figures), flush=True)


def started():
    report(started=time.time())


class Tally(BrickBase):
    def setup(self):
        self.count = 0
        self.total = 0.0

    def finish(self):
        report(ended=time.time(), count=self.count, total=self.total)
