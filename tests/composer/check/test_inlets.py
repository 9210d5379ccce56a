from textwrap import dedent

import pytest

from composer.check.changes import certain_changes

CLASS = """
seen, LIMIT = set(), 10

class Brick:
    total = 0
    def setup(self):
        self.cursor, self.rows, self.client, self.model, self.running = 0, [], connect(), None, True
        self.grow()
    def grow(self):
        self.size += 1
    def process(self):
        {}
"""


@pytest.mark.parametrize(
    ("body", "changes"),
    [
        ("self.total += 1", ["self.total"]),
        ("self.cursor = fetch()", ["self.cursor"]),
        ("self.rows.append(1); seen.add(1)", ["seen", "self.rows"]),
        ("del self.rows[0]", ["self.rows"]),
        ("self.grow()", ["self.size"]),
        ("global LIMIT; LIMIT = 5", ["LIMIT"]),
        ("LIMIT = 5; seen = set(); seen.add(1); LIMIT += 1", []),
        ("self.client.update(self.rows[0]); self.model = load(); self.running = False", []),
    ],
)
def test_only_what_is_certain_counts_as_a_change(body, changes):
    assert certain_changes(CLASS.format(body), "Brick.process") == changes


FEEDS = dedent("""
    from broker_runtime import BrickBase

    cursor, misses, TRANSIENT = 0, 0, ["misses"]

    def pages():
        global cursor
        while True:
            cursor = (page := range(cursor, cursor + 9))[-1]
            yield from page

    def forgetful(adapter):
        global misses
        misses += 1
        adapter.emit_new_packet(1)

    def portable(adapter):
        global cursor
        cursor += 1
        adapter.emit_new_packet(cursor)
        getattr(adapter, "checkpoint", lambda: None)()

    def other(model):
        yield model.checkpoint

    class Mended(BrickBase):
        n = 0
        def process(self):
            yield self.n
            self.n += 1
            self.adapter.checkpoint()

    def double(packet):
        return packet * 2
""")
OUT = {"sink": "stdout"}


def test_a_live_inlet_that_shows_its_state_is_refused_with_the_mend(bench):
    bench.write("feeds.py", FEEDS)
    mistake = bench.mistake({"in": {"brick": "feeds.py:pages", "live": True}, "out": OUT}, ["in -> out"])
    assert "feeds.py:pages is a live inlet that changes state (cursor)" in mistake
    assert "Call adapter.checkpoint() wherever" in mistake


def test_how_each_inlet_names_its_position_is_in_the_blueprint(bench):
    bench.write("feeds.py", FEEDS)
    inlets = {
        "polled": {"brick": "feeds.py:pages", "poll": "2s"},
        "forgetful": {"brick": "feeds.py:forgetful"},
        "other": {"brick": "feeds.py:other", "live": True, "options": {"model": 1}},
        "finite": {"brick": "feeds.py:Mended"},
        "portable": {"brick": "feeds.py:portable"},
    }
    blueprint = bench.plan(inlets | {"out": OUT}, [f"{name} -> out" for name in inlets]).blueprint
    found = [(node.live, node.poll, node.checkpoints) for node in map(blueprint.node, inlets)]
    assert found == [
        (True, 2.0, False),
        (True, None, False),
        (True, None, False),
        (False, None, True),
        (True, None, True),
    ]


def test_only_a_live_inlet_is_polled(bench):
    bench.write("feeds.py", FEEDS)
    ending = {"in": {"brick": "feeds.py:pages", "poll": 1, "live": False}, "out": OUT}
    assert "An inlet that is polled never ends" in bench.mistake(ending, ["in -> out"])
    fed = {"in": {"brick": "feeds.py:pages"}, "it": {"brick": "feeds.py:double", "poll": 1}, "out": OUT}
    assert "Only an inlet is polled" in bench.mistake(fed, ["in -> it -> out"])
