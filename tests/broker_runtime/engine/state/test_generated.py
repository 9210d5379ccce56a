"""Generated programs give no fourth outcome. COMPOSER_TEST_PROGRAMS sets how many are tried."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

COUNT = int(os.environ.get("COMPOSER_TEST_PROGRAMS", "60"))
ALLOWED = ("resumed", "started over", "refused")


@pytest.mark.timeout(300 + 3 * COUNT)
def test_each_is_right_or_starts_over_or_is_refused_and_nearly_all_resume():
    command = [sys.executable, "-m", "tests.broker_runtime.engine.state.soak", "0", str(COUNT)]
    done = subprocess.run(command, cwd=Path(__file__).parents[4], stdout=subprocess.PIPE, check=True)
    outcomes = json.loads(done.stdout)
    assert all(outcome.endswith(ALLOWED) for outcome in outcomes), outcomes
    picklable = sum(count for outcome, count in outcomes.items() if outcome.startswith("picklable"))
    assert outcomes["picklable: resumed"] >= 0.95 * picklable > COUNT / 2
