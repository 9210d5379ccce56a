import time
from pathlib import Path

from broker_runtime import BrickBase


class Brick(BrickBase):
    def setup(self):
        self.total = 0

    def process(self, row):
        if Path("slowly").exists():
            time.sleep(0.05)
        self.total += row["n"]
        return {"n": row["n"], "total": self.total}
