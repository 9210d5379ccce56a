"""`compose run` of one of a book's solutions: FILE DEAD_LETTERS [fresh] [json]."""

import sys
from pathlib import Path

from broker_runtime.errors import RunError
from composer.check.planning import plan
from composer.errors import ComposerError
from composer.workflows.run import run
from composer.workflows.settings import RunSettings

if __name__ == "__main__":
    file, letters, *flags = sys.argv[1:]
    settings = RunSettings(fresh="fresh" in flags, json_logs="json" in flags, dead_letters=Path(letters))
    try:
        # It is checked again, as only now is its input there.
        sys.exit(run(plan(Path(file)), settings))
    except (ComposerError, RunError, OSError) as error:
        sys.exit(str(error))
