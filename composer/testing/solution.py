"""Runs a whole solution, exactly as `compose run --fresh` does."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from broker_runtime.data.dead_letters import DeadLetter, read_dead_letters
from composer.check.planning import plan
from composer.folders import letters_of
from composer.workflows.status import stored_status


@dataclass(frozen=True)
class SolutionResult:
    exit_status: int
    counts: dict[str, dict[str, int]]  # by component: received, sent and set_aside
    dead_letters: list[DeadLetter]
    log: str


def run_solution(file: str | Path, env: dict[str, str] | None = None, timeout: float = 300) -> SolutionResult:
    """Raises InvalidSolution where the files hold a mistake. `env` fills in `${NAME}`."""
    planned = plan(Path(file))
    if planned.blueprint.endless:
        raise ValueError(f"{file} is endless, and --fresh would discard its state. Test its bricks with run_brick.")
    if planned.blueprint.state_is_remote:
        raise ValueError(f'{file} has its state in S3, which --fresh would discard. Move "state" to a profile.')
    command = [sys.executable, "-P", "-m", "composer", "run", "--fresh", str(file)]
    done = subprocess.run(command, env=os.environ | (env or {}), timeout=timeout, capture_output=True, text=True)
    print(done.stdout + done.stderr)  # pytest shows it when the test fails
    status = stored_status(planned.file) if done.returncode != 2 else None
    files = [letters_of(planned.file, name, planned.blueprint.state) for name in (status.set_aside if status else ())]
    letters = [letter for path in files for letter in read_dead_letters(path)]
    return SolutionResult(done.returncode, status.totals if status else {}, letters, done.stdout + done.stderr)
