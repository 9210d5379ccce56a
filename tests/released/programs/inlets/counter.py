import time

from broker_runtime import BrickBase


class Brick(BrickBase):
    OPTIONS = ["last"]

    def setup(self):
        self.n = 0

    def process(self, packet):
        while not self.adapter.terminated:
            if self.n < int(self.options["last"]):
                self.n += 1
                self.adapter.emit_new_packet({"counter": self.n})
            time.sleep(0.01)
