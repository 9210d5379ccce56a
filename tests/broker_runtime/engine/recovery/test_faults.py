"""A crash does not change the result. The long form: COMPOSER_TEST_KILLS=250 ./compose test -k kills"""

import os
import shutil
from collections import Counter
from functools import partial
from random import Random

import pytest

from tests.broker_runtime.engine.recovery.chaos import Killer, check_result, write_flow
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import wait_until

KILLS = int(os.environ.get("COMPOSER_TEST_KILLS", "5"))
SEED = int(os.environ.get("COMPOSER_TEST_SEED", "1"))
PACKETS = 3000


@pytest.mark.timeout(300 + 20 * KILLS)
@pytest.mark.parametrize("endless", [False, True], ids=["finite", "endless"])
def test_random_kills_lose_and_double_nothing(project, endless):
    write_flow(project, PACKETS, endless)
    random, kills = Random(SEED), Counter()
    while kills.total() < KILLS:
        for folder in ("out", "dead-letters"):
            shutil.rmtree(project.root / folder, ignore_errors=True)
        with running(project) as run:
            kills += Killer(project, run, project.root / "log.txt", partial(kill, run), random).run(
                KILLS - kills.total()
            )
            assert run.wait(200) == 3
        check_result(project, PACKETS)
    print("kills:", dict(kills))


def test_the_check_notices_a_checkpoint_that_leaves_state_out(project):
    write_flow(project, PACKETS, endless=True, tally="Forgetful")
    project.write(hold := f"hold-{PACKETS - 1}", "")
    with running(project) as run:
        wait_until(lambda: (project.root / "out/sums.jsonl").exists() and (project.root / "out/sums.jsonl").read_text())
        assert kill(run, "tally.0")
        (project.root / hold).unlink()
        assert run.wait(200) == 3
    with pytest.raises(AssertionError):
        check_result(project, PACKETS)
