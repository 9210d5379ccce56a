import json

import pytest

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.net.messages import Messages
from composer.check.planning import plan
from composer.errors import InvalidSolution
from composer.spec.frontends import load
from composer.testing import run_brick
from tests.broker_runtime.foreign.programs import PYLEUS, PYLEUS_LOG, write
from tests.broker_runtime.foreign.support import crash, lines, running


def test_words_are_counted_across_three_replicas(project):
    write(project, PYLEUS)
    log = project.root / "run.log"
    with running(project, "pyleus_topology.yaml") as run:
        run.until(lambda: PYLEUS_LOG in log.read_text(), "the counts")
    assert "pyleus_topology.yaml:2: workers: This has no effect here. Each task is a process" in log.read_text()
    assert not list(project.root.glob("dead-letters/*"))


def test_groupings_streams_and_parallelism_are_read(project):
    text = """
        name: groups
        topology:
          - spout: {name: lines, module: groups.lines}
          - bolt: {name: split, module: groups.split, parallelism_hint: 3, groupings: [shuffle_grouping: lines]}
          - bolt:
              name: count
              module: groups.count
              groupings: [fields_grouping: {component: split, stream: long, fields: [word]}]
          - bolt: {name: top, module: groups.top, groupings: [global_grouping: count]}
    """
    solution = load(project.write("pyleus_topology.yaml", text))
    assert not solution.mistakes
    assert [component.keys.replicas for component in solution.components.values()] == [None, 3, None, None]
    links = [(link.connection.source_port, link.connection.grouping) for link in solution.links]
    assert links == [("A", "shuffle"), ("long", "fields"), ("A", "global")]


def test_every_sample_topology_is_read(samples):
    solutions = {file.parent.name: load(file) for file in samples.glob("pyleus/*/*/pyleus_topology.yaml")}
    assert len(solutions) == 8
    assert not [solution.mistakes for solution in solutions.values() if solution.mistakes]
    counting = solutions["word_count"]
    assert [component.keys.replicas for component in counting.components.values()] == [None, 3, 3, None]
    assert [link.connection.grouping for link in counting.links] == ["shuffle", "fields", "global"]
    assert [link.connection.source_port for link in solutions["micro"].links[:3]] == ["A", "euro", "pound"]
    [kafka] = solutions["kafka_spout"].components.values()
    assert (kafka.uses, kafka.settings["topic"], kafka.settings["format"]) == ("kafka", "my_topic", "bytes")
    assert "does not read ZooKeeper" in solutions["kafka_spout"].notices[0]


def mistakes(project, *changes):
    text = PYLEUS["pyleus_topology.yaml"]
    for old, new in changes:
        text = text.replace(old, new)
    write(project, PYLEUS | {"pyleus_topology.yaml": text})
    with pytest.raises(InvalidSolution) as raised:
        plan(project.root / "pyleus_topology.yaml")
    return [(mistake.line, mistake.message) for mistake in raised.value.mistakes]


def test_undeclared_options_streams_and_fields_fail_the_build(project):
    changes = ("times:", "time:"), ("[word]", "[wrd]"), ("global_grouping: count", "all_grouping: count.big")
    assert mistakes(project, *changes) == [
        (7, '"time" is not an option of words.lines. Did you mean "times"?'),
        (18, 'What split emits has no field "wrd". Did you mean "word"?'),
        (24, 'count has no stream "big" in OUTPUT_FIELDS. It has default.'),
    ]


def test_what_cannot_be_honoured_is_named(project):
    assert mistakes(project, ("shuffle_grouping", "direct_grouping"), ("global_grouping", "globl_grouping")) == [
        (12, "Composer has no direct grouping. Emit a key, and use a fields_grouping on it."),
        (24, '"globl_grouping" does not belong here. Did you mean "global_grouping"?'),
    ]


def test_json_fields_and_a_failed_tuple_in_the_test_kit(project):
    code = """
        from pyleus.json_fields_bolt import JSONFieldsBolt

        class Urls(JSONFieldsBolt):
            OUTPUT_FIELDS = ("url",)

            def process_tuple(self, tup):
                return super().process_tuple(tup) if tup.values[0] else self.fail(tup)

            def extract_fields(self, record):
                return [record["url"]] if "url" in record else None
        """
    result = run_brick(project.write("urls.py", code), [{"line": '{"url": "/a"}'}, {"line": "{}"}, {"line": ""}])
    assert result.packets == [{"url": "/a"}]
    assert [(letter.payload, letter.cause) for letter in result.dead_letters] == [([""], "The bolt failed this tuple.")]


def test_a_module_keeps_its_own_log_file(project):
    write(project, {name: text for name, text in PYLEUS.items() if name.startswith(("words/", "lines"))})
    project.write(
        "words/note.py",
        """
        import logging
        from pyleus.storm import SimpleBolt

        class Note(SimpleBolt):
            def process_tuple(self, tup):
                logging.getLogger("note").debug("noted %s", tup.values)

        if __name__ == "__main__":
            logging.basicConfig(level=logging.DEBUG, filename="note.log", format="%(message)s")
            Note().run()
        """,
    )
    project.write("in.csv", "a,b\n1,x\n")
    project.solution({"in": {"broker": "csv", "path": "in.csv"}, "note": {"brick": "words.note"}}, ["in -> note"])
    done = project.compose("run", "solution.json")
    assert "noted [1, 'x']" in lines(project.root / "note.log")
    assert "noted" not in done.stdout + done.stderr


ACKING = {
    "numbers_in.py": """
        import json, os
        from pyleus.storm import Spout

        class Numbers(Spout):
            OUTPUT_FIELDS = ["n"]

            def initialize(self):
                self.n = 0

            def next_tuple(self):
                if self.n < (12 if os.path.exists("go") else 6):
                    self.emit([self.n], tup_id=f"id{self.n}")
                    self.n += 1

            def ack(self, tup_id):
                print(json.dumps([tup_id, "ack"]), file=open("told.jsonl", "a"), flush=True)

            def fail(self, tup_id):
                print(json.dumps([tup_id, "fail"]), file=open("told.jsonl", "a"), flush=True)
        """,
    "twice.py": """
        from pyleus.storm import SimpleBolt

        class Twice(SimpleBolt):
            OUTPUT_FIELDS = ["n", "copy"]

            def process_tuple(self, tup):
                for copy in (0, 1):
                    self.emit([*tup.values, copy], anchors=[tup])
        """,
    "judge.py": """
        from pyleus.storm import Bolt

        class Judge(Bolt):
            def initialize(self):
                self.kept = []

            def process_tuple(self, tup):
                n, copy = tup.values
                if copy and n in (1, 7):
                    self.fail(tup)
                elif copy and n == 2:
                    raise ValueError("two")
                elif copy and n in (3, 4):
                    self.kept.append(tup)
                else:
                    self.ack(tup)
                if (n, copy) == (8, 1):
                    self.ack(self.kept[0])
                    self.fail(self.kept[1])
        """,
}


def told(project):
    return [tuple(json.loads(line)) for line in lines(project.root / "told.jsonl")]


def test_a_spout_is_told_the_truth_through_a_crash(project):
    write(project, ACKING)
    components = {name: {"brick": f"{name}.py"} for name in ("numbers_in", "twice", "judge")}
    components["judge"]["env"] = {"PYLEUS_CONF": '{"topology.message.timeout.secs": 600}'}
    components["out"] = {"sink": "jsonl", "path": "out.jsonl"}
    project.solution(components, ["numbers_in -> twice -> judge", "twice -> out"])
    with running(project, "solution.json") as run:
        run.until(lambda: len(told(project)) >= 4, "the first verdicts")
        assert told(project) == [("id0", "ack"), ("id1", "fail"), ("id2", "fail"), ("id5", "ack")]
        crash(run, "judge")
        project.write("go", "")
        run.until(lambda: len(told(project)) >= 12, "all verdicts")
    assert sorted(told(project)) == sorted((f"id{n}", "fail" if n in (1, 2, 4, 7) else "ack") for n in range(12))
    assert project.jsonl("out.jsonl") == [{"n": n, "copy": copy} for n in range(12) for copy in (0, 1)]
    payloads = [letter["payload"] for letter in project.jsonl("dead-letters/judge.jsonl")]
    assert payloads == [[1, 1], {"n": 2, "copy": 1}, [7, 1], [4, 1]]


def test_a_tuple_that_is_never_acked_times_out(project):
    write(project, ACKING | {"mute.py": "from pyleus.storm import Bolt\nclass Mute(Bolt): pass\n"})
    mute = {"brick": "mute.py", "env": {"PYLEUS_CONF": '{"topology.message.timeout.secs": 0.1}'}}
    project.solution({"numbers_in": {"brick": "numbers_in.py"}, "mute": mute}, ["numbers_in -> mute"])
    with running(project, "solution.json") as run:
        run.until(lambda: len(told(project)) == 6, "the timeouts")
    assert told(project) == [(f"id{n}", "fail") for n in range(6)]


def test_a_kafka_spout_feeds_a_bolt_its_message(project):
    topology = """
        name: kafka
        topology:
          - spout: {name: topic, type: kafka, options: {topic: lines, zk_hosts: "zk:2181", from_start: true}}
          - bolt:
              name: split
              module: words.split
              groupings: [fields_grouping: {component: topic, fields: [message]}]
        """
    write(project, PYLEUS | {"pyleus_topology.yaml": topology})
    broker = plan(project.root / "pyleus_topology.yaml").blueprint.node("topic")
    assert broker.settings == {"servers": "${KAFKA_SERVERS}", "topic": "lines", "start": "earliest", "format": "text"}
    chunk = Messages("text", Context("topic", broker.gives, broker.mapping)).chunk([b"a b"], {}, str)
    assert chunk.packets == {"message": ["a b"]}
