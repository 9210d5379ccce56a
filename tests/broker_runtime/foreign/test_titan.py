import json
import pickle
import subprocess
import sys
from copy import deepcopy
from datetime import datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.foreign import ujotypes as ujo
from broker_runtime.foreign.titanfe.ujo_helper import get_ujo_value, python_to_ujo
from composer.errors import InvalidSolution
from composer.spec.frontends import load
from composer.testing import run_brick
from tests.broker_runtime.foreign.programs import TITAN, TITAN_LOG, write
from tests.broker_runtime.foreign.support import crash, lines, running


def test_a_flow_file_runs_every_form_of_brick(project):
    write(project, TITAN)
    done = project.compose("run", "flow.yml")
    log = done.stdout + done.stderr
    assert sorted(line[line.index("The-end got") :] for line in log.splitlines() if " got " in line) == sorted(
        TITAN_LOG
    )
    assert "flow.yml:14: Flows[0].Bricks[2].autoscale: " in log and '"replicas": {"min": 1, "max": ' in log


def test_a_flow_converts_and_nothing_is_overwritten(project):
    write(project, TITAN)
    project.compose("convert", "flow.yml")
    solution = json.loads((project.root / "solution.json").read_text())
    assert solution["components"]["Selector"] == {"brick": "bricks/choose", "options": {"limit": 4}}
    assert solution["connections"][2:] == ["Selector.big -> Double", "Double -> The-end.B"]
    assert "solution.json exists" in project.compose("convert", "flow.yml", expect=2).stderr


def test_mistakes_name_their_lines_in_the_flow_file(project):
    file = project.write(
        "flow.yml", TITAN["flow.yml"].replace("- Brick: Double", "- Brick: Doubel").replace("Ports: {T", "Prts: {T")
    )
    with pytest.raises(InvalidSolution) as raised:
        load(file)
    assert [(mistake.line, mistake.message) for mistake in raised.value.mistakes] == [
        (13, '"Doubel" is not in Bricks. Did you mean "Double"?'),
        (20, '"Prts" is not a key of an item of Connections. Did you mean "Ports"?'),
    ]


def test_ujo_state_survives_a_crash_among_our_own_bricks(project):
    project.write(
        "numbers_in.py",
        """
        import pathlib, time

        def process():
            for n in range(1, 21):
                while n == 11 and not pathlib.Path("go").exists():
                    time.sleep(0.02)
                yield {"n": n}
            while True:
                time.sleep(0.05)
                yield None
        """,
    )
    project.write(
        "total.py",
        """
        from titanfe.brick import BrickBase
        from ujotypes import UJO_VARIANT_NONE, UjoInt64, UjoList, UjoMap, UjoStringUTF8

        class Brick(BrickBase):
            def setup(self):
                self.seen, self.total, self.last = UjoList(), UjoInt64(0), 0

            def process(self, input, port):
                assert self.last == 0 or self.last is UJO_VARIANT_NONE
                self.seen.append(input[UjoStringUTF8("n")])
                self.total, self.last = UjoInt64(self.total.value + input.get_value("n")), UJO_VARIANT_NONE
                self.adapter.state.set({"calls": (self.adapter.state.get() or {"calls": 0})["calls"] + 1})
                return {"seen": len(self.seen), "total": self.total, **self.adapter.state.get()}, "Default"
        """,
    )
    components = {"in": {"brick": "numbers_in.py", "live": True}, "total": {"brick": "total.py"}}
    project.solution(components | {"out": {"sink": "jsonl", "path": "out.jsonl"}}, ["in -> total -> out"])
    with running(project, "solution.json") as run:
        run.until(lambda: len(lines(project.root / "out.jsonl")) == 10, "a checkpoint")
        crash(run, "total")
        project.write("go", "")
        run.until(lambda: len(lines(project.root / "out.jsonl")) == 20, "the rest")
    assert project.jsonl("out.jsonl") == [{"seen": n, "total": n * (n + 1) // 2, "calls": n} for n in range(1, 21)]


def test_each_generation_keeps_its_rule_for_empty_results(project):
    code = "from titanfe.brick import BrickBase\nclass Brick(BrickBase):\n    def process(self, {}): return input\n"
    packets = [{}, {"price": Decimal("1.10"), "raw": b"\0"}, None]
    assert run_brick(project.write("old.py", code.format("input")), packets).packets == packets[1:]
    assert run_brick(project.write("new.py", code.format("input, port")), packets).packets == packets


def test_the_names_are_not_importable_outside_components():
    code = "import composer.cli.main, composer.check.planning, broker_runtime.main, importlib.util as u; "
    code += "print([n for n in ('titanfe', 'ujotypes', 'pyleus') if u.find_spec(n)])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.datetimes()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@given(VALUES)
def test_any_value_survives_ujo_a_copy_and_a_checkpoint(value):
    made = python_to_ujo(value)
    assert ujo.ujo_to_python(made) == value
    assert pickle.loads(pickle.dumps(made)) == deepcopy(made) == made


def test_values_behave_as_in_ujotypes():
    packet, inner = ujo.UjoMap(), ujo.UjoList()
    packet[ujo.UjoStringC("list")] = inner
    inner.append(ujo.UjoFloat32(0.1))
    packet.set_value("when", datetime(2024, 1, 2), ujo.UjoTimestamp)
    packet.set_value("n", 7, ujo.UjoUInt8)
    packet.value["list"].clear()
    assert packet.as_pyobject() == {"list": [0.10000000149011612], "when": datetime(2024, 1, 2), "n": 7}
    assert packet[ujo.UjoStringUTF8("n")] == ujo.UjoUInt8(7) == get_ujo_value("7", "uint8") != ujo.UjoFloat64(7.0)
    assert packet.get_value("n", constraint=ujo.UjoUInt8) == 7
    assert packet.get_value("n", "no", ujo.UjoStringC) == "no"
    assert packet.get_variant("absent") is ujo.UJO_VARIANT_NONE
    assert ujo.UjoBool(False) and not ujo.UjoMap()
    for make, error in [(lambda: ujo.UjoFloat64(1), TypeError), (lambda: ujo.UjoInt8(128), OverflowError)]:
        with pytest.raises(error):
            make()
    with pytest.raises(NotImplementedError, match="no binary Ujo format"):
        bytes(packet)


def test_a_legacy_inlet_is_told_to_stop(project):
    project.write(
        "clock.py",
        """
        import threading
        from ujotypes import UjoBool

        def do_brick_processing(adapter, parameters, input):
            stopped = threading.Event()
            adapter.stop_processing = stopped.set
            adapter.emit_new_packet(UjoBool(adapter.terminated))
            stopped.wait()
            adapter.emit_new_packet(UjoBool(adapter.terminated))
        """,
    )
    project.solution({"clock": {"brick": "clock.py"}, "out": {"sink": "jsonl", "path": "out.jsonl"}}, ["clock -> out"])
    with running(project, "solution.json") as run:
        run.until(lambda: lines(project.root / "out.jsonl"), "the first packet")
    assert project.jsonl("out.jsonl") == [False, True]
