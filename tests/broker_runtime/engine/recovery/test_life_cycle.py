"""Stopping, starting again, replaying and failing, as a user meets them."""

import json
import shutil
import signal
import socket
import urllib.request
from pathlib import Path

import psutil

from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.broker_runtime.engine.recovery.local import kill, process_of, running
from tests.support import wait_until

SENSOR = """
    import time
    from broker_runtime import BrickBase

    class Brick(BrickBase):
        n = 0

        def process(self):
            while not self.adapter.terminated:
                self.n += 1
                self.adapter.emit_new_packet({"n": self.n})
                self.adapter.checkpoint()
                time.sleep(0.005)
"""
COUNTER = """
    from collections import defaultdict
    from broker_runtime import BrickBase

    seen = defaultdict(lambda: 0)

    class Brick(BrickBase):
        def process(self, packet):
            seen["all"] += 1
            return {"n": packet["n"], "seen": seen["all"], "version": 1}

        def finish(self):
            print("finish was called")

        def teardown(self):
            print("teardown was called")
"""
OUT = {"sink": "jsonl", "path": "out.jsonl"}


def endless(project, brick=COUNTER, keys=None, **solution_keys):
    project.write("sensor.py", SENSOR)
    project.write("brick.py", brick)
    components = {"sensor": {"brick": "sensor.py"}, "brick": {"brick": "brick.py", **(keys or {})}, "out": OUT}
    connection = {"from": "sensor", "to": "brick", "grouping": {"fields": ["n"]}}
    project.solution(components, [connection, "brick -> out"], **solution_keys)


def finite(project, brick, rows=20):
    project.write("rows.csv", "n\n" + "".join(f"{n}\n" for n in range(rows)))
    project.write("brick.py", brick)
    components = {"rows": {"broker": "csv", "path": "rows.csv"}, "brick": {"brick": "brick.py"}, "out": OUT}
    project.solution(components, ["rows -> brick -> out"])


def published(project):
    file = project.root / "out.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def run_for_a_while(project, *options, status=0):
    before = published(project)
    with running(project, *options) as run:
        wait_until(lambda: published(project) > before)
        project.compose("stop", "solution.json")
        assert run.wait(60) == status
    return (project.root / "log.txt").read_text()


def test_an_endless_run_keeps_its_state_across_a_stop_and_new_code(project):
    endless(project)
    log = run_for_a_while(project)
    assert "teardown was called" in log and "finish was called" not in log
    endless(project, COUNTER.replace('"version": 1', '"version": 2'))
    run_for_a_while(project)
    rows = project.jsonl("out.jsonl")
    assert [(row["n"], row["seen"]) for row in rows] == [(n, n) for n in range(1, len(rows) + 1)]
    assert (rows[0]["version"], rows[-1]["version"]) == (1, 2)
    assert "brick.seen" in project.compose("status", "solution.json").stdout

    endless(project, keys={"replicas": 2})
    refusal = project.compose("run", "solution.json", expect=2).stderr
    assert "brick was a brick with 1 replica, and is now a brick with 2 replicas" in refusal

    checkpoint = project.root / ".composer/solution.json/state/checkpoint"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    assert f"{checkpoint} is damaged" in project.compose("run", "solution.json", expect=2).stderr
    run_for_a_while(project, "--fresh")
    assert project.jsonl("out.jsonl")[len(rows)]["seen"] == 1


def test_a_stopped_finite_run_resumes_only_if_nothing_changed(project):
    slow = (
        "import time, os\ndef process(packet):\n    time.sleep(0.01 * os.path.exists('slow'))\n    return packet['n']\n"
    )
    for changed in (False, True):
        finite(project, slow, rows=5000)
        project.write("slow", "")
        with running(project) as run:
            wait_until(lambda: (status := status_of(project)) and status["checkpoints"] and not status["verdict"])
            assert "already running" in project.compose("run", "solution.json", expect=2).stderr
            run.send_signal(signal.SIGINT)
            assert run.wait(60) == 130
        assert "out keeps what it has staged in" in (project.root / "log.txt").read_text()
        (project.root / "slow").unlink()
        if changed:
            finite(project, slow, rows=30)
        assert ("Going on with the stored run" in project.compose("run", "solution.json").stderr) != changed
        assert project.jsonl("out.jsonl") == list(range(30 if changed else 5000))


def test_a_packet_that_kills_its_process_is_set_aside(project):
    finite(project, "import os\ndef process(packet):\n    if packet['n'] == 7:\n        os.abort()\n")
    project.compose("run", "solution.json", expect=3)
    [letter] = project.jsonl("dead-letters/brick.jsonl")
    assert (letter["payload"], letter["cause"]) == ({"n": 7}, "It killed its process: Aborted.")
    assert letter["traceback"].splitlines() == ["Most recent call first:", '  File "brick.py", line 4 in process']


def test_a_member_that_dies_as_it_leaves_is_dismissed_again_and_does_not_set_up(project):
    code = """
        import os
        class Brick:
            def setup(self): print("set up")
            def process(self, packet): return packet["n"]
            def teardown(self): os.abort()
    """
    finite(project, code)
    assert project.compose("run", "solution.json").stdout.count("set up") == 1
    assert project.jsonl("out.jsonl") == list(range(20))


def test_a_full_disk_fails_clearly_and_leaves_the_last_good_output(project):
    finite(project, "def process(packet): return packet")
    project.compose("run", "solution.json")
    finite(project, "import time\ndef process(packet):\n    time.sleep(0.01)\n    return 'x' * 10_000\n", rows=2000)
    with running(project) as run:
        # A limit on the size of files makes writes fail just as a full disk does.
        wait_until(lambda: process_of(run, "out")).rlimit(psutil.RLIMIT_FSIZE, (50_000, 50_000))
        assert run.wait(60) == 1
    log = (project.root / "log.txt").read_text()
    assert "The run failed. out: " in log and "Traceback" not in log
    assert published(project) == 20


def test_state_that_cannot_be_saved_fails_an_endless_run_by_name(project):
    endless(project, "ids = (n for n in range(10**9))\ndef process(packet):\n    return next(ids)\n")
    assert "brick.ids cannot be saved" in project.compose("run", "solution.json", expect=1).stderr


def test_replay_adds_the_mended_packets_to_the_output(project):
    project.write(
        "dates.py", "from datetime import date\ndef process():\n    yield from (date(2026, 1, n) for n in (1, 2, 3))\n"
    )
    brick = "def process(day):\n    assert day.day not in {}\n    return day.day\n"
    components = {"dates": {"brick": "dates.py"}, "brick": {"brick": "brick.py"}, "out": OUT}
    project.solution(components, ["dates -> brick -> out"])
    for command, broken, status, output in [
        ("run", (1, 2), 3, [3]),
        ("replay", (1,), 3, [3, 2]),
        ("replay", (), 0, [3, 2, 1]),
    ]:
        project.write("brick.py", brick.format(broken))
        project.compose(command, "solution.json", expect=status)
        assert project.jsonl("out.jsonl") == output
    assert "no dead letters" in project.compose("replay", "solution.json").stderr

    project.write("brick.py", "days = []\ndef process(day):\n    days.append(day)\n    assert day.day > 1\n")
    project.compose("run", "solution.json", expect=3)
    assert "brick keeps state (brick.days)" in project.compose("replay", "solution.json", expect=2).stderr


def test_an_endless_run_goes_on_after_replays_and_counts_only_the_letters_that_are_left(project):
    brick = "def process(packet):\n    assert packet['n'] not in {}\n    return packet\n"
    endless(project, brick.format((2, 3)))
    assert "set aside 2 packets" in run_for_a_while(project, status=3)
    project.write("brick.py", brick.format((2,)))
    project.compose("replay", "solution.json", expect=3)
    assert "set aside 1 packet:" in run_for_a_while(project, status=3)
    project.write("brick.py", brick.format(()))
    project.compose("replay", "solution.json")
    run_for_a_while(project)
    numbers = sorted(row["n"] for row in project.jsonl("out.jsonl"))
    assert numbers == list(range(1, len(numbers) + 1))


def test_a_stopped_run_goes_on_after_its_output_and_dead_letters_were_cleared_out(project):
    endless(project, "def process(packet):\n    assert packet['n'] > 1\n    return packet\n")
    run_for_a_while(project, status=3)
    last = project.jsonl("out.jsonl")[-1]["n"]
    shutil.rmtree(project.root / "dead-letters")
    for file in project.root.glob("*out.jsonl*"):
        file.unlink()
    run_for_a_while(project)
    assert project.jsonl("out.jsonl")[0] == {"n": last + 1}


def test_status_and_metrics_name_a_stalled_member_and_nothing_outlives_a_killed_command(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    stalling = "import subprocess\ndef process(packet):\n    subprocess.run(['sleep', '600'])\n"
    endless(project, stalling, metrics_port=port)
    with running(project) as run:
        wait_until(lambda: (status := status_of(project)) and status["members"]["brick"]["beat"]["busy_for"] >= 5)
        assert list(json.loads(project.compose("status", "solution.json", "--json").stdout)["stalled"]) == ["brick"]
        metrics = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics")
        assert b'composer_up{component="brick",member="brick"} 1.0' in metrics.read()
        family = psutil.Process(run.pid).children(recursive=True)
        run.kill()
        wait_until(lambda: not any(alive(process) for process in family))


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_live_inlet_loses_nothing_when_others_die(project):
    endless(project)
    with running(project) as run:
        for victim in ("brick", "connector", "out"):
            before = published(project)
            wait_until(lambda before=before: published(project) > before)
            sensor = process_of(run, "sensor")
            assert kill(run, victim)
        wait_until(lambda: published(project) > before + 400)
        assert alive(sensor)
        run.terminate()
        assert run.wait(60) == 0
    rows = project.jsonl("out.jsonl")
    assert [(row["n"], row["seen"]) for row in rows] == [(n, n) for n in range(1, len(rows) + 1)]


def test_a_replacement_that_starts_beside_its_predecessor_takes_its_place(project):
    """As when Kubernetes starts a pod while the deleted one is still running."""
    endless(project)
    elsewhere = (
        "import runpy, socket, sys; socket.gethostname = lambda: 'b'; runpy.run_path(sys.argv[1], {}, '__main__')"
    )
    with running(project) as run:
        wait_until(lambda: published(project))
        first = process_of(run, "brick")
        own_socket = dict.fromkeys(("COMPOSER_LISTEN", "COMPOSER_ADDRESS"), first.environ()["COMPOSER_LISTEN"] + "2")
        *python, wrapper = first.cmdline()
        with psutil.Popen([*python, "-c", elsewhere, wrapper], env=first.environ() | own_socket) as second:
            try:
                wait_until(lambda: not first.is_running())
                before = published(project)
                wait_until(lambda: published(project) > before + 500 or run.poll() is not None)
                assert run.poll() is None and second.poll() is None
            finally:
                second.kill()
        assert (project.root / "log.txt").read_text().count("brick is gone") <= 2
    assert all(row["n"] == row["seen"] == n for n, row in enumerate(project.jsonl("out.jsonl"), 1))


def test_a_connector_on_a_cluster_waits_for_the_one_that_it_replaces(project):
    endless(project)
    with running(project) as run:
        wait_until(lambda: published(project))
        first = process_of(run, "connector")
        with psutil.Popen(first.cmdline(), env=first.environ() | {"COMPOSER_EVICTABLE": "1"}) as second:
            try:
                waiting = f"-> FLOCK ADVISORY WRITE {second.pid} "
                wait_until(lambda: waiting in " ".join(Path("/proc/locks").read_text().split()), seconds=20)
            finally:
                second.kill()
        assert run.poll() is None
