"""Programs as the manuals of Titan and Pyleus show them."""

TITAN = {
    "bricks/counter.py": """
        from titanfe.brick import InletBrickBase
        from ujotypes import UJO_VARIANT_NONE, UjoInt32, UjoMap, UjoStringC

        class Brick(InletBrickBase):
            def __init__(self, adapter, parameters):
                super().__init__(adapter, parameters)
                self.going = True

            def stop_processing(self):
                self.going = False

            def process(self, input=UJO_VARIANT_NONE):
                assert input is UJO_VARIANT_NONE
                for n in range(self.parameters["how many"]):
                    packet = UjoMap()
                    packet[UjoStringC("n")] = UjoInt32(n)
                    self.adapter.emit_new_packet(packet)
        """,
    "bricks/choose/__init__.py": """
        from typing import Type

        from titanfe.brick import BrickBase
        from ujotypes import UjoBase, UjoStringC
        from ujotypes.variants.none import UJO_VARIANT_NONE

        class Brick(BrickBase):
            def process(self, input: Type[UjoBase] = UJO_VARIANT_NONE):
                n = input[UjoStringC("n")].value
                if n >= self.parameters["limit"]:
                    return (input, "big")
                return None if n % self.parameters["odd"] else input
        """,
    "bricks/choose/config.yml": "limit: 100\nodd: 2\n",
    "bricks/double.py": """
        from ujotypes import UjoInt64

        def do_brick_processing(adapter, parameters, input):
            input.set_value("n", 2 * input.get_value("n"), UjoInt64)
            return input
        """,
    "bricks/show.py": """
        from titanfe.brick import BrickBase

        class Brick(BrickBase):
            def process(self, input, port):
                self.adapter.log.info("%s got %s on %s", self.adapter.meta.brick.name, input.value, port)
        """,
    "flow.yml": """
        Bricks:
          - {Name: Counter, Module: bricks/counter.py}
          - {Name: Selector, Module: bricks/choose}
          - {Name: Double, Module: bricks/double.py}
          - {Name: Show, Module: bricks/show.py}
        Flows:
          - Name: Small and big
            Bricks:
              - Brick: Counter
                Parameters: {how many: 6}
              - Brick: Selector
                Parameters: {limit: 4}
              - Brick: Double
                autoscale: true
              - {Brick: Show, Name: The end}
            Connections:
              - {Source: Counter, Target: Selector}
              - {Source: Selector, Target: The end}
              - {Source: Selector, Target: Double, Ports: {Source: big}}
              - {Source: Double, Target: The end, Ports: {Target: B}}
        """,
}
TITAN_LOG = [f"The-end got {{'n': {n}}} on {port}" for n, port in [(0, "A"), (2, "A"), (8, "B"), (10, "B")]]

PYLEUS = {
    "words/__init__.py": "",
    "lines.txt": "the quick fox\nthe lazy dog\nthe fox\n",
    "words/lines.py": """
        from pyleus.storm import Spout

        class FileSpout(Spout):
            OUTPUT_FIELDS = ["line"]
            OPTIONS = ["filename", "times"]

            def initialize(self):
                with open(self.options["filename"]) as file:
                    self.lines = file.readlines() * self.options["times"]

            def next_tuple(self):
                if self.lines:
                    self.emit((self.lines.pop(),))

        if __name__ == "__main__":
            FileSpout().run()
        """,
    "words/split.py": """
        from pyleus.storm import SimpleBolt

        class Split(SimpleBolt):
            OUTPUT_FIELDS = {"words": ["word"], "default": ["nothing"]}

            def process_tuple(self, tup):
                for word in self.process(tup.values[0]):
                    self.emit((word,), "words", anchors=[tup])

            def process(self, line):
                return line.split()

        if __name__ == "__main__":
            Split().run()
        """,
    "words/count.py": """
        from collections import defaultdict, namedtuple

        from pyleus.storm import SimpleBolt
        from words.split import Split

        class Count(SimpleBolt):
            OUTPUT_FIELDS = namedtuple("Counted", "word count task")

            def initialize(self):
                self.words = defaultdict(int)

            def process_tuple(self, tup):
                assert (tup.comp, tup.stream) == ("split", "words")
                word, = tup.values
                self.words[word] += 1
                self.emit((word, self.words[word], self.context["taskid"]))

        class Unused(Count):
            def process_tuple(self, tup):
                raise AssertionError

        if __name__ == "__main__":
            Count().run()
        """,
    "words/report.py": """
        from pyleus.storm import SimpleBolt

        class Report(SimpleBolt):
            def initialize(self):
                self.latest = {}

            def process_tuple(self, tup):
                word, count, task = tup.values
                assert self.context["task->component"][task] == "count"
                self.latest[word] = count

            def process_tick(self):
                counts = sorted(self.latest.items())
                self.log("%s every %s: %s" % (self.conf["storm.id"], self.conf.tick_tuple_freq, counts))

        if __name__ == "__main__":
            Report().run()
        """,
    "requirements.txt": "pyleus==0.3.0\n",
    "pyleus_topology.yaml": """
        name: words
        workers: 2
        topology:
          - spout:
              name: lines
              module: words.lines
              options: {filename: lines.txt, times: 500}
          - bolt:
              name: split
              module: words.split
              groupings:
                - shuffle_grouping: lines
          - bolt:
              name: count
              module: words.count
              parallelism_hint: 3
              groupings:
                - fields_grouping: {component: split, stream: words, fields: [word]}
          - bolt:
              name: report
              module: words.report
              tick_freq_secs: 0.2
              groupings:
                - global_grouping: count
        """,
}
PYLEUS_LOG = "words every 0.2: [('dog', 500), ('fox', 1000), ('lazy', 500), ('quick', 500), ('the', 1500)]"


def write(project, files):
    for name, text in files.items():
        project.write(name, text)
