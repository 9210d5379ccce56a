from pyleus.storm import SimpleBolt


class KeepingBolt(SimpleBolt):
    OUTPUT_FIELDS = ["bolt_first", "bolt_kept"]

    def initialize(self):
        self.kept = []

    def process_tuple(self, tup):
        self.kept.append(tup)
        self.emit((self.kept[0].values[0], len(self.kept)))


if __name__ == "__main__":
    KeepingBolt().run()
