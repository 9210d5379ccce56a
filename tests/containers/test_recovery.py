"""The promises of a run, in containers. COMPOSER_TEST_KILLS sets the length of the fault test."""

import os
import shutil
import signal
from collections import Counter
from contextlib import suppress
from random import Random

import psutil
import pytest

from tests.broker_runtime.engine.recovery.chaos import Killer, check_result, status_of, write_flow
from tests.broker_runtime.engine.recovery.local import running
from tests.broker_runtime.engine.recovery.test_life_cycle import COUNTER, endless, finite, published
from tests.composer.build.images.support import HOST_BASE
from tests.support import wait_until

KILLS = int(os.environ.get("COMPOSER_TEST_KILLS", "3"))
RUNS = ["finite", "endless"] if KILLS > 3 else ["endless"]  # test_faults.py has the short form of both
PACKETS = 3000


@pytest.mark.timeout(400 + 60 * KILLS)
@pytest.mark.parametrize("run", RUNS)
def test_random_kills_lose_and_double_nothing(project, containers, run):
    def kill(member):
        with suppress(KeyError, ProcessLookupError):
            if pid := containers[member].attrs["State"]["Pid"]:
                os.kill(pid, signal.SIGKILL)
                return True

    write_flow(project, PACKETS, run == "endless")
    random, kills = Random(1), Counter()
    while kills.total() < KILLS:
        for folder in ("out", "dead-letters", ".composer/solution.json/state"):
            shutil.rmtree(project.root / folder, ignore_errors=True)
        with running(project, *HOST_BASE, command="up") as up:
            wait_until(lambda: (status_of(project) or {}).get("generation"), seconds=240)
            kills += Killer(project, up, project.root / "log.txt", kill, random).run(KILLS - kills.total())
            assert up.wait(300) == 3
        check_result(project, PACKETS)
    print("kills:", dict(kills))


def test_a_cut_network_another_address_and_new_code_change_nothing(project, containers, engine):
    def moves_on():
        before = published(project)
        wait_until(lambda: published(project) > before)

    endless(project)
    containers.build()
    containers.start()
    moves_on()

    brick = containers["brick"]
    ((name, place),) = brick.attrs["NetworkSettings"]["Networks"].items()
    network = engine.networks.get(name)
    network.disconnect(brick)
    squatter = engine.containers.run(
        brick.image, entrypoint=["python", "-c", "input()"], stdin_open=True, network=name, detach=True
    )
    try:
        wait_until(lambda: b"brick is gone" in containers["connector"].logs(), "the connector to notice the cut")
        network.connect(brick, aliases=place["Aliases"])
    finally:
        squatter.remove(force=True)
    assert containers["brick"].attrs["NetworkSettings"]["Networks"][name]["IPAddress"] != place["IPAddress"]
    moves_on()

    containers.docker_compose("stop")
    endless(project, COUNTER.replace('"version": 1', '"version": 2'))
    containers.build()
    containers.start()
    wait_until(lambda: b'"version":2' in (project.root / "out.jsonl").read_bytes())
    containers.docker_compose("stop")
    rows = project.jsonl("out.jsonl")
    assert [(row["n"], row["seen"]) for row in rows] == [(n, n) for n in range(1, len(rows) + 1)]


def test_a_second_up_gives_the_same_output_and_a_deadly_packet_ends_everything(project, containers):
    code = """
        import os
        class Brick:
            def process(self, packet): return packet["n"]
            def teardown(self): os._exit(9)  # it is restarted, and must not wait for a connector that has left
    """
    finite(project, code)
    containers.build()
    for _ in range(2):
        containers.docker_compose("up")
        assert project.jsonl("out.jsonl") == list(range(20))

    finite(project, "import os\ndef process(packet):\n    os._exit(9)\n")
    containers.build()
    containers.docker_compose("up")
    assert containers.wait()["connector"] == 1
    assert "brick: dies on everything: on each of its first 3 packets" in containers.logs()
    assert project.jsonl("out.jsonl") == list(range(20))


def test_a_frozen_container_is_replaced_and_one_that_holds_the_gil_is_not(project, containers):
    def moves_on():
        before = published(project)
        wait_until(lambda: published(project) > before)

    def is_replaced(member, pid):
        wait_until(lambda: containers[member].attrs["State"]["Pid"] not in (0, pid), f"another {member}")
        moves_on()

    # For longer than a silent peer is waited for.
    holding = 'packet["n"] == 1 and __import__("ctypes").PyDLL(None).sleep(17)\n            seen['
    endless(project, COUNTER.replace("seen[", holding, 1))
    with running(project, *HOST_BASE, command="up") as up:
        wait_until(lambda: published(project), seconds=240)
        assert status_of(project)["generation"] == 1

        paused = containers["brick"]
        paused.pause()
        is_replaced("brick", paused.attrs["State"]["Pid"])

        stopped = containers["brick"]
        psutil.Process(stopped.attrs["State"]["Pid"]).children()[0].suspend()
        stopped.exec_run(stopped.attrs["Config"]["Healthcheck"]["Test"][1:])  # as Docker does twice a minute
        is_replaced("brick", stopped.attrs["State"]["Pid"])

        up.send_signal(signal.SIGINT)
        assert up.wait(120) == 0
    rows = project.jsonl("out.jsonl")
    assert [(row["n"], row["seen"]) for row in rows] == [(n, n) for n in range(1, len(rows) + 1)]
