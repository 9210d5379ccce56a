from pyleus.storm import Spout


class CountingSpout(Spout):
    OUTPUT_FIELDS = ["spout"]
    OPTIONS = ["last"]

    def initialize(self):
        self.n, self.acked = 0, set()

    def next_tuple(self):
        if self.n < int(self.options["last"]):
            self.n += 1
            self.emit((self.n,), tup_id=self.n)

    def ack(self, tup_id):
        self.acked.add(tup_id)


if __name__ == "__main__":
    CountingSpout().run()
