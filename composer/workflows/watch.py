"""Runs a solution again whenever it, or one of its bricks, is saved."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from broker_runtime.system.child import Child
from composer.check.planning import plan
from composer.errors import ComposerError
from composer.spec.books import refuse_books

POLL_SECONDS = 0.2


def run_on_every_save(file: Path, options: list[str]) -> None:
    """Until Ctrl-C. A run that is still going is stopped at a checkpoint, so an endless one keeps its state."""
    refuse_books(file)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            _run_until_saved(file, options)
            options = [option for option in options if not option.startswith(("--fresh", "--forget"))]


def _run_until_saved(file: Path, options: list[str]) -> None:
    files = _sources(file)
    saved = _stamps(files)
    run = Child([sys.executable, "-P", "-m", "composer", "run", str(file), *options], group=os.getpgrp(), stdin=None)
    try:
        while not run.ends_within(POLL_SECONDS):
            if _stamps(files) != saved:
                return
        print("Waiting for a saved change; Ctrl-C ends this.", file=sys.stderr, flush=True)
        while _stamps(files) == saved:
            time.sleep(POLL_SECONDS)
    finally:
        run.terminate()
        run.wait()


def _sources(file: Path) -> set[Path]:
    try:
        code = {source for part in plan(file).parts.values() for source in part.sources.values()}
    except ComposerError:
        # The mend may be in any brick. The run itself reports the mistakes.
        code = {path for pattern in ("*.py", "[!.]*/*.py", "[!.]*/config.yml") for path in file.parent.glob(pattern)}
    return {file, *code, *(path.with_name("requirements.txt") for path in (file, *code))}


def _stamps(files: set[Path]) -> dict[Path, int]:
    stamps = {}
    for file in files:
        with suppress(OSError):  # an editor may be replacing it just now
            stamps[file] = file.stat().st_mtime_ns
    return stamps
