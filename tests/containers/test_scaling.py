"""`compose scale` under Docker Compose. COMPOSER_TEST_MOVES sets the length of the test."""

import os
import signal
from contextlib import suppress

import pytest

from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.broker_runtime.engine.scaling.flows import MOVES, check_output, go_through_moves, write_flow


@pytest.mark.timeout(400 + 200 * MOVES)
def test_counts_and_windows_are_exact_through_moves_and_kills(project, containers):
    def kill(member):
        with suppress(KeyError, ProcessLookupError):
            if pid := containers[member].attrs["State"]["Pid"]:
                os.kill(pid, signal.SIGKILL)
                return True

    write_flow(project)
    containers.compose_up("--detach")
    go_through_moves(project, kill)
    assert {member for member in containers.all() if "count." in member} == {"count.0", "count.1", "count.2"}
    project.compose("stop", "solution.json")
    assert status_of(project)["verdict"]["outcome"] == "stopped"
    check_output(project)
    containers.docker_compose("down")
    assert not containers.all()
