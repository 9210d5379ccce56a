"""What release 0.1.0 stored opens whole. See make.py for how the files were made."""

import csv
import json
import sqlite3
import sys
from contextlib import closing

import pyarrow.parquet
import pytest

from broker_runtime.data.blueprint import read_blueprint
from broker_runtime.data.codec.packets import decode
from broker_runtime.data.dead_letters import read_dead_letters
from broker_runtime.foreign.erdos.message import WatermarkMessage, unpack
from composer.build.images.lock import Lock, Wanted
from composer.errors import UsageError
from composer.folders import RUNTIME_REQUIREMENTS
from tests.composer.build.images.support import HOST_BASE
from tests.containers.conftest import containers, engine  # noqa: F401
from tests.released.runs import FIRST_PART, SECOND_PART, STORED, add_readings, lay_out, results, run_until

COMPOSE = [sys.executable, "-m", "composer"]
READINGS = [*FIRST_PART, *SECOND_PART]
UNLUCKY = [n for n in READINGS if n * 7 % 31 == 13]


def go_on(project, name, command, exit_status):
    """With the second part of the readings, until as much is published as the release published."""
    expected = (STORED / name / "expected.jsonl").read_text().splitlines()
    lay_out(name, project.root)
    add_readings(project.root, READINGS)
    assert run_until(lambda: len(results(project.root)) >= len(expected), command, project.root) == exit_status
    assert results(project.root) == expected


def check_stream(project):
    windows = [row["list"] for row in project.jsonl("out/results.jsonl") if "tumbling" in row]
    assert [40, 41, 43, 44, 46, 47, 49] in windows  # it was open at the stop

    lucky = [n for n in READINGS if n not in UNLUCKY]
    with (project.root / "out/tally.csv").open() as file:
        tallies = [{name: int(value) for name, value in row.items()} for row in csv.DictReader(file)]
    assert [row["id"] for row in tallies] == lucky
    for counter in ("seen", "calls", "number", "queued", "used"):
        assert [row[counter] for row in tallies] == list(range(1, len(lucky) + 1))
    assert tallies[-1]["total"] == tallies[-1]["sum"] + tallies[-3]["sum"] == sum(n * 7 % 31 for n in lucky)
    assert tallies[-1]["count"] + tallies[-3]["count"] == len(lucky)

    assert pyarrow.parquet.read_table(project.root / "out/tally.parquet").sort_by("id").to_pylist() == tallies
    with closing(sqlite3.connect(project.root / "out/tally.db")) as database:
        assert [n for (n,) in database.execute("SELECT id FROM tally ORDER BY id")] == lucky
    assert [letter["payload"]["id"] for letter in project.jsonl("dead-letters/tally.jsonl")] == UNLUCKY


def test_an_endless_run_goes_on_with_its_windows_and_counts(project):
    go_on(project, "stream", [*COMPOSE, "run", "solution.json"], 3)
    check_stream(project)


@pytest.mark.timeout(600)
def test_an_endless_run_goes_on_in_containers(project, containers):  # noqa: F811
    go_on(project, "stream", [*COMPOSE, "up", "solution.json", *HOST_BASE], 3)
    check_stream(project)


def test_the_operators_of_a_driver_go_on(project):
    go_on(project, "driver", [*COMPOSE, "run", "driver.py"], 0)


def test_a_stored_message_between_operators_is_read():
    watermark = (
        b"ccopyreg\n_reconstructor\n(cbroker_runtime.dialects.erdos.message\nWatermarkMessage\ncbuiltins\nobject\nNtR."
    )
    assert type(unpack(watermark)) is WatermarkMessage


def test_a_live_inlet_and_a_spout_count_on(project):
    lay_out("inlets", project.root)
    assert "changes state (self.n)" in project.compose("run", "solution.json", expect=2, env={"LAST": "20"}).stderr
    counter, sending = project.root / "counter.py", '{"counter": self.n})'
    counter.write_text(counter.read_text().replace(sending, f"{sending}; self.adapter.checkpoint()"))
    command = [*COMPOSE, "run", "solution.json"]
    assert run_until(lambda: len(results(project.root)) >= 40, command, project.root, {"LAST": "20"}) == 0
    rows = project.jsonl("out/results.jsonl")
    for source in ("counter", "spout"):
        assert [row[source] for row in rows if source in row] == list(range(1, 21))


def test_a_stopped_finite_run_ends_right_and_its_old_wrappers_are_replaced(project):
    lay_out("finite", project.root)
    project.compose("run", "solution.json")
    assert project.jsonl("out/results.jsonl") == [{"n": n, "total": n * (n + 1) // 2} for n in range(1, 401)]
    assert [file.name for file in (project.root / "out").iterdir()] == ["results.jsonl"]


@pytest.mark.parametrize(("name", "file"), [("stream", "solution.json"), ("book", "book_structure.yaml")])
def test_status_shows_the_stored_run(project, name, file):
    lay_out(name, project.root)
    shown = project.compose("status", file, expect=None).stdout
    assert all(word in shown for word in {"stream": ("stopped", "self.counts"), "book": ("succeeded", "failed")}[name])


def test_a_book_resumes_after_what_had_succeeded(project):
    lay_out("book", project.root)
    project.write("mended", "")
    project.compose("run", "book_structure.yaml", "--resume")
    assert (project.root / "diary.txt").read_text().split() == ["fetched", "reported"]


def test_a_dead_letter_gives_back_its_packet():
    (letter,) = read_dead_letters(STORED / "stream/dead-letters/tally.jsonl")
    assert (letter.component, letter.port, letter.cause) == ("tally", "A", "ValueError: unlucky")
    assert decode(letter.packet()) == {"id": 24, "at": 72, "sensor": "b", "site": 1, "value": 13}


def test_the_blueprint_is_read():
    blueprint = read_blueprint(STORED / "finite/blueprint.json")
    assert [(node.name, node.uses) for node in blueprint.nodes] == [
        ("numbers", "csv"),
        ("total", "total.py"),
        ("results", "jsonl"),
    ]
    assert [(it.source, it.target) for it in blueprint.connections] == [("numbers", "total"), ("total", "results")]


def test_the_lock_outlasts_the_lower_bounds_that_its_pins_meet():
    stored = json.loads((STORED / "finite/solution.lock").read_text())["resolutions"][0]
    lock = Lock(STORED / "finite/solution.json", frozen=True)

    def pins(requirements):
        return lock.pins(Wanted(**stored["wanted"] | {"requirements": requirements}), lambda pin: True, resolve=None)

    assert [pin.version for pin in pins(RUNTIME_REQUIREMENTS)] == [pin["version"] for pin in stored["pins"]]
    with pytest.raises(UsageError, match="does not pin"):
        pins(("cloudpickle>=99", *RUNTIME_REQUIREMENTS[1:]))


def test_the_lock_still_pins():
    stored = json.loads((STORED / "finite/solution.lock").read_text())
    lock = Lock(STORED / "finite/solution.json", frozen=True)
    assert stored["resolutions"]
    for resolution in stored["resolutions"]:
        wanted = Wanted(**resolution["wanted"] | {"requirements": tuple(resolution["wanted"]["requirements"])})
        pins = lock.pins(wanted, holds=lambda pin: True, resolve=None)
        assert [(pin.name, pin.version, list(pin.hashes)) for pin in pins] == [
            (pin["name"], pin["version"], pin["hashes"]) for pin in resolution["pins"]
        ]
