"""Runs a solution again whenever it, or one of its bricks, is saved."""

import os
import pickle
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from broker_runtime.serving.endpoint.paths import WATCHED
from broker_runtime.system.child import Child, process_group
from broker_runtime.system.files import write_atomically
from composer.check.plan import Plan
from composer.check.planning import plan
from composer.deploy.versions import MORE_HAS_CHANGED, frame_of, serves
from composer.errors import ComposerError
from composer.spec.books import refuse_books

POLL_SECONDS = 0.2


def run_on_every_save(file: Path, options: list[str]) -> None:
    """Until Ctrl-C. A run that is still going is stopped at a checkpoint, so an endless one keeps its state.

    One that serves requests goes on, and is given the new version.
    """
    refuse_books(file)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            _run_until_saved(file, options)
            options = [option for option in options if not option.startswith(("--fresh", "--forget"))]


def _run_until_saved(file: Path, options: list[str]) -> None:
    watch = _Watch(file)
    frame = None if "--debug" in options else _frame_of(watch.plan)
    command = [sys.executable, "-P", "-m", "composer", "run", str(file), *options]
    with tempfile.TemporaryDirectory(prefix="compose-") as folder:
        inbox = Path(folder, "plan")
        run = Child(command, env=os.environ | {WATCHED: str(inbox) if frame else ""}, group=os.getpgrp(), stdin=None)
        try:
            with process_group("kill", str(run.pid)):  # stops the run, should we be killed
                while not run.ends_within(POLL_SECONDS):
                    if watch.was_saved() and not (frame and _renew(watch := _Watch(file), frame, inbox)):
                        return
            _say("Waiting for a saved change; Ctrl-C ends this.")
            while not watch.was_saved():
                time.sleep(POLL_SECONDS)
        finally:
            run.terminate()
            run.wait()


class _Watch:
    """The solution as it is now, and the files that it is made of."""

    def __init__(self, file: Path) -> None:
        # The mend of a mistake may be in any brick.
        guessed = {path for pattern in ("*.py", "[!.]*/*.py", "[!.]*/config.yml") for path in file.parent.glob(pattern)}
        before = _stamps({file, *guessed})  # or a save that comes while they are read would be missed
        try:
            self.plan: Plan | ComposerError = plan(file)
            code = {source for part in self.plan.parts.values() for source in part.sources.values()}
        except ComposerError as error:
            self.plan, code = error, guessed
        lists = ("requirements.txt", "pyproject.toml", "uv.lock")
        self._files = {file, *code, *(path.with_name(name) for path in (file, *code) for name in lists)}
        earlier = {path.resolve(): stamp for path, stamp in before.items()}
        self._saved = {path: earlier.get(path.resolve(), stamp) for path, stamp in _stamps(self._files).items()}

    def was_saved(self) -> bool:
        return _stamps(self._files) != self._saved


def _renew(watch: _Watch, frame: str, inbox: Path) -> bool:
    """Returns whether the run goes on."""
    if isinstance(watch.plan, ComposerError):
        _say(f"{watch.plan}\nThe old version goes on serving.")
    elif _frame_of(watch.plan) == frame:
        write_atomically(inbox, pickle.dumps(watch.plan))
    else:
        _say(f"{MORE_HAS_CHANGED}.")
        return False
    return True


def _frame_of(subject: Plan | ComposerError) -> str | None:
    if isinstance(subject, Plan) and serves(subject.blueprint):
        return frame_of(subject.blueprint)
    return None


def _say(words: str) -> None:
    print(words, file=sys.stderr, flush=True)


def _stamps(files: set[Path]) -> dict[Path, int]:
    stamps = {}
    for file in files:
        with suppress(OSError):  # an editor may be replacing it just now
            stamps[file] = file.stat().st_mtime_ns
    return stamps
