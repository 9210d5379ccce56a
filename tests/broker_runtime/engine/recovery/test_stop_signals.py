"""SIGTERM at the moments when a process would have no handler for it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.broker_runtime.engine.recovery.local import kill, process_of, running
from tests.broker_runtime.engine.recovery.test_life_cycle import endless, published
from tests.support import wait_until


def catches_sigterm(pid):
    caught = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(caught, 16) >> (signal.SIGTERM - 1) & 1


def test_a_stop_that_meets_the_attendants_exit_leaves_its_status(tmp_path):
    env = os.environ | {"COMPOSER_STATE": str(tmp_path), "COMPOSER_BLUEPRINT": str(tmp_path / "absent.json")}
    with subprocess.Popen([sys.executable, "-m", "broker_runtime.engine.connector.attendant"], env=env) as attendant:
        wait_until(lambda: catches_sigterm(attendant.pid))
        while attendant.poll() is None:
            attendant.terminate()
            time.sleep(0.0002)
    assert attendant.returncode in (0, 1)  # the connector was stopped before it began, or missed its blueprint


def test_a_member_that_is_stopped_as_it_starts_over_stops_the_run(project):
    endless(project)
    with running(project) as run:
        wait_until(lambda: published(project))
        brick = psutil.Process(process_of(run, "brick").pid)
        assert kill(run, "out")
        deadline = time.monotonic() + 60
        while catches_sigterm(brick.pid):
            assert time.monotonic() < deadline, "the brick did not start over"
        brick.terminate()
        assert run.wait(30) == 0
    assert "brick is gone" not in (project.root / "log.txt").read_text()
    rows = project.jsonl("out.jsonl")
    assert [(row["n"], row["seen"]) for row in rows] == [(n, n) for n in range(1, len(rows) + 1)]


def test_a_stop_that_was_heard_outlasts_starting_over(tmp_path):
    script = tmp_path / "member.py"
    script.write_text(
        "import os, signal, time\n"
        "from broker_runtime.system.process import leave, start_over\n"
        "from broker_runtime.system.signals import heed, put_off\n"
        "heed(put_off, signal.SIGTERM)\n"
        "heed(lambda *_: leave(7) if 'SECOND' in os.environ else None, signal.SIGTERM)\n"
        "if 'SECOND' not in os.environ:\n"
        "    os.kill(os.getpid(), signal.SIGTERM)\n"
        "    time.sleep(0.5)\n"
        "    start_over(SECOND='1')\n"
    )
    assert subprocess.run([sys.executable, script], timeout=30, check=False).returncode == 7
