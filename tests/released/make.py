"""Makes the stored files: `python -m tests.released.make PATH/TO/compose`, with the `compose` of release 0.1.0.

Each program is run by the release and stopped, and what it left is kept. The release then goes on with it, and
what it publishes is kept as expected.jsonl: later versions must publish the same. The files are made once, and stay.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.released.runs import FIRST_PART, SECOND_PART, STORED, add_readings, lay_out, results, run_until, status

WORKPLACE = Path("/tmp/project")  # tracebacks and pickled lambdas name the folder that they ran in
KEPT = (".composer/*/state/**/*", ".composer/*/applications/**/*", "out/**/*", "dead-letters/**/*", "diary.txt")
NOT_KEPT = ("lock", ".lock")


def keep(name, patterns=KEPT):
    for file in {file for pattern in patterns for file in WORKPLACE.glob(pattern)}:
        if file.is_file() and file.name not in NOT_KEPT:
            copy = STORED / name / file.relative_to(WORKPLACE)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)


def keep_expected(name):
    (STORED / name / "expected.jsonl").write_text("".join(f"{line}\n" for line in results(WORKPLACE)))


def has_sent(member, count):
    earlier = (status(WORKPLACE) or {}).get("launch")

    def condition():
        now = status(WORKPLACE)
        return now and now["launch"] != earlier and now["members"][member]["beat"]["counts"]["sent"] >= count

    return condition


def read_from_a_table(compose, name, file, exit_status):
    command = [compose, "run", file]
    add_readings(WORKPLACE, FIRST_PART)
    assert run_until(has_sent("readings", len(FIRST_PART)), command, WORKPLACE) == exit_status
    keep(name)
    add_readings(WORKPLACE, SECOND_PART)
    assert run_until(has_sent("readings", len(SECOND_PART)), command, WORKPLACE) == exit_status
    keep_expected(name)


def stream(compose):
    read_from_a_table(compose, "stream", "solution.json", 3)


def driver(compose):
    read_from_a_table(compose, "driver", "driver.py", 0)


def inlets(compose):
    command = [compose, "run", "solution.json"]
    assert run_until(lambda: len(results(WORKPLACE)) == 20, command, WORKPLACE, {"LAST": "10"}) == 0
    keep("inlets")


def finite(compose):
    (WORKPLACE / "slowly").touch()
    command = [compose, "run", "solution.json"]
    assert run_until(lambda: (status(WORKPLACE) or {}).get("checkpoints"), command, WORKPLACE) == 130
    subprocess.run([compose, "build", "solution.json", "--base-image", "host"], cwd=WORKPLACE, check=True)
    keep("finite", (*KEPT, "solution.lock", "blueprint.json", ".composer/*/staged/**/*"))


def book(compose):
    assert subprocess.run([compose, "run", "book_structure.yaml"], cwd=WORKPLACE).returncode == 1
    keep("book")


if __name__ == "__main__":
    for make in (stream, driver, inlets, finite, book):
        if not (STORED / make.__name__).exists():
            WORKPLACE.mkdir()
            try:
                lay_out(make.__name__, WORKPLACE, stored=False)
                make(sys.argv[1])
            finally:
                shutil.rmtree(WORKPLACE)
