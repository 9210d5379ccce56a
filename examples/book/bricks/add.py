from collections import Counter

from broker_runtime import BrickBase


class Brick(BrickBase):
    def setup(self):
        self.cents = Counter()

    def process(self, order):
        self.cents[order["shop"]] += order["cents"]

    def finish(self):
        for shop, cents in sorted(self.cents.items()):
            self.adapter.emit_new_packet({"shop": shop, "cents": cents})
