import subprocess

import pytest

from broker_runtime.data.blueprint import Mount
from broker_runtime.engine.step.loading import Entry

SAME = "def process(packet): return packet\n"


def test_a_brick_brings_what_it_imports_and_nothing_else(bench):
    bench.write("bricks/b.py", "import near\ndef process(packet):\n    from shared.tools import far\n    return packet")
    for name in ("bricks/near.py", "bricks/other.py", "shared/tools/far.py", "shared/unused.py", "notes/a.txt"):
        bench.write(name, "")
    bench.write("notes/.env", "A=1")
    bench.write("bricks/config.yml", "unrelated: 1")
    plan = bench.plan(*bench.around("bricks/b.py", include=["notes"]))
    assert plan.parts["b"].entry == Entry("b", "", ("bricks", "."))
    expected = ["bricks/b.py", "bricks/config.yml", "bricks/near.py", "notes/a.txt", "shared/tools/far.py"]
    assert list(plan.parts["b"].sources) == expected
    assert plan.blueprint.node("b").settings == {}
    assert not list(bench.root.rglob("__pycache__"))


@pytest.mark.parametrize("reference", ["bricks/pack", "bricks/pack/", "bricks.pack", "bricks/pack/__init__.py:process"])
def test_a_package_comes_whole_but_for_secrets_and_data(bench, reference):
    bench.write("bricks/pack/__init__.py", "from .inner import process")
    bench.write("bricks/pack/inner.py", SAME)
    for name in ("words.txt", "data/loader.py", ".env", ".git/config", "big.csv", "data/x.bin", "credentials.json"):
        bench.write(f"bricks/pack/{name}", "")
    bench.write("bricks/pack/server.txt", "-----BEGIN " + "PRIVATE KEY-----")
    sources = bench.plan(*bench.around(reference)).parts["b"].sources
    assert [name.removeprefix("bricks/pack/") for name in sources] == [
        "__init__.py",
        "data/loader.py",
        "inner.py",
        "words.txt",
    ]


def test_a_file_may_use_relative_imports_or_lie_outside_the_folder(bench):
    bench.write("lib/__init__.py", "")
    bench.write("lib/b.py", "from .tools import process")
    bench.write("lib/tools.py", SAME)
    bench.write("lib/other.py", "")
    assert list(bench.plan(*bench.around("lib/b.py")).parts["b"].sources) == [
        "lib/__init__.py",
        "lib/b.py",
        "lib/tools.py",
    ]
    components = {"days": {"broker": "csv", "path": "../data/days.csv"}, "b": {"brick": "../lib/b.py"}}
    file = bench.write("app/solution.json", {"components": components, "connections": ["days -> b"]})
    bench.project.compose("validate", file)


def test_the_digest_follows_code_and_not_options(bench):
    bench.write("b.py", "import helper\ndef process(packet, limit=1): return packet")
    bench.write("helper.py", "")
    first, second = (bench.plan(*bench.around(options={"limit": n})).blueprint.node("b").code_digest for n in (1, 2))
    bench.write("helper.py", "x = 1")
    assert first == second != bench.plan(*bench.around()).blueprint.node("b").code_digest


def test_a_brick_is_imported_once_and_then_not_at_all(bench, monkeypatch):
    bench.write(
        "b.py", f"open({str(bench.root / 'imports')!r}, 'a').write('x')\nprint('noise')\ndef process(p, n=0): pass"
    )
    components = {"days": bench.DAYS} | {f"b{n}": {"brick": "b.py", "options": {"n": n}} for n in range(5)}
    connections = [" -> ".join(components)]
    cold = bench.plan(components, connections)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert bench.plan(components, connections) == cold
    assert (bench.root / "imports").read_text() == "x"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = 1\ndef process(:", "b.py:2: SyntaxError"),
        ("import helper", "helper.py:2: Importing it raised ZeroDivisionError: division by zero"),
        ("x = 1\nimport helpr", 'b.py:2: There is no module "helpr". Did you mean "helper"?'),
        ("import sklearn.tree", 'b.py:1: No requirement of b provides the module "sklearn".\n  Add scikit-learn'),
        (
            SAME + "def _later():\n    import yaml\nHOOKS = [_later]",
            'b.py:3: No requirement of b provides the module "yaml".',
        ),
        ("open('data/days.csv')", 'A brick sees only the files that b names in "files" or "include".'),
        ("import sys\nsys.exit(3)", "b.py:2: Importing it ends the process (3)."),
        ("import os\nos._exit(7)", "components.b.brick: Importing it ended the process (exit status 7)."),
        ("x = 1", 'has no function "process" and no class "Brick"'),
        ("def process(): pass", "days -> b: b.py takes no packet."),
    ],
)
def test_a_brick_that_cannot_run(bench, code, expected):
    bench.write("helper.py", "x = 1\n1 / 0")
    bench.write("b.py", code)
    assert expected in bench.mistake(*bench.around())


def test_guarded_imports_need_no_requirement(bench):
    bench.write(
        "b.py",
        """
        import os, typing, msgspec
        try:
            import ujson
        except ImportError:
            import json
        if typing.TYPE_CHECKING:
            import pandas
        MODE = os.environ["MODE"]
        def process(packet): return packet
        """,
    )
    assert bench.plan(*bench.around(env={"MODE": "${UNSET_MODE}"})).parts["b"].requirements == ()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"brick": "sam.py"}, 'There is no sam.py. Did you mean "same.py"?'),
        ({"brick": "data"}, "data is neither a .py file nor a package"),
        ({"brick": "same.py:nope"}, 'has no function or class "nope"'),
        ({"brick": "absent.module"}, 'No requirement of b provides the module "absent"'),
        ({"brick": "same.py", "include": [".env"]}, ".env may hold secrets"),
        ({"brick": "same.py", "include": "*.bin"}, 'No file matches "*.bin"'),
        ({"brick": "same.py", "tick": 1}, "same.py has no on_tick"),
        ({"brick": "same.py", "batch_size": 9}, "same.py has no process_batch"),
        ({"brick": "same.py", "live": True}, "Only an inlet can be live"),
        ({"brick": "same.py", "event_time": "date"}, "Move this to a broker or an inlet"),
    ],
)
def test_keys_that_do_not_suit_the_brick(bench, keys, expected):
    bench.write(".env", "")
    assert expected in bench.mistake(*bench.around(**keys))


OPTIONS = """
from pathlib import Path
def process(packet, model: Path, limit: float = 1, label: str = "", loud=False): pass
"""


def test_options_come_from_config_then_the_solution(bench):
    bench.write("b.py", OPTIONS)
    bench.write("config.yml", "limit: 5\nlabel: no\nmodel: default.bin")
    bench.write("m.bin", "")
    node = bench.plan(*bench.around(options={"limit": "${LIMIT}"}, files={"model": "m.bin"})).blueprint.node("b")
    assert node.settings == {"limit": "${LIMIT}", "label": "no", "model": "m.bin"}
    assert node.mounts == [Mount("model", "m.bin", "/data/b/model/m.bin")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 'b.py needs the option "model".'),
        ({"modle": "m"}, 'options: "modle" is not an option of b.py. Did you mean "model"?'),
        ({"model": "m", "limit": "high"}, 'options.limit: b.py cannot take "high" here. Expected float, got str.'),
        ({"model": "m", "label": 1.1}, "Put it in quotes."),
        ({"model": "m", "loud": "no"}, "Expected bool, got str."),
    ],
)
def test_wrong_options(bench, options, expected):
    bench.write("b.py", OPTIONS)
    assert expected in bench.mistake(*bench.around(options=options))


def test_a_class_declares_options_in_its_list_and_its_config(bench):
    bench.write(
        "b.py", "class Brick:\n    OPTIONS = ['field']\n    PORTS = ['rare']\n    def process(self, packet): pass"
    )
    bench.write("config.yml", "size: 1\nspan: 2")
    node = bench.plan(*bench.around(options={"field": "a", "size": 3})).blueprint.node("b")
    assert (node.settings, node.ports) == ({"size": 3, "span": 2, "field": "a"}, ["rare"])


INLETS = """
from broker_runtime import BrickBase
def _send(adapter): adapter.emit_new_packet(1)
def yields(): yield 1
def returns(): return 1
def emits(adapter): _send(adapter)
class Rows(BrickBase):
    OUTPUT_FIELDS = ["n"]
    def process(self): self.poll()
    def poll(self): self.emit([1])
"""


def test_an_inlet_is_live_if_it_emits_or_says_so(bench):
    bench.write("b.py", INLETS)
    cases = [("yields", True), ("returns", None), ("emits", None), ("emits", False), ("Rows", None)]
    inlets = {f"i{n}": {"brick": f"b.py:{name}", "live": live} for n, (name, live) in enumerate(cases)}
    plan = bench.plan(inlets | {"out": bench.OUT}, [f"{name} -> out" for name in inlets])
    assert [node.live for node in plan.blueprint.nodes] == [True, False, True, False, True, False]


@pytest.mark.parametrize(
    ("body", "refused"),
    [
        ('return (p, "hot") if p else p', True),
        ('yield p, "hot" if p else "cold"', True),
        ('adapter.emit_new_packet(p, port="hot")', True),
        ('return p, p["kind"]', False),
        ("adapter.emit_new_packet(p, str(p))", False),
        ("yield from p.items()", False),
        ("return divmod(p, 2)", False),
    ],
)
def test_a_port_is_refused_only_where_it_is_provably_unused(bench, body, refused):
    bench.write("b.py", f"def process(p, adapter):\n    {body}")
    solution = bench.around()[0], ["days -> b.hto -> out"]
    if refused:
        assert bench.mistake(*solution).endswith('b.hto -> out: b never sends to a port "hto". Did you mean "hot"?')
    else:
        assert bench.plan(*solution).blueprint.connections[1].source_port == "hto"
