"""`compose up` of a book or a channel. Run by itself, it sees a detached book through: FILE COMPOSE_FILE."""

import os
import subprocess
import sys
from pathlib import Path

from broker_runtime.books.roles import RESUME
from broker_runtime.engine.placement import Placement
from composer.books import compose_file
from composer.books.build import for_compose
from composer.books.local import RunSettings
from composer.books.model import Book
from composer.books.reading import read_book
from composer.books.starting import open_ledger, refuse_to_start
from composer.books.status import conclude, look_at_containers, summarised
from composer.build.images.progress import say
from composer.deploy import compose
from composer.deploy.compose_log import ComposeLog
from composer.deploy.compose_process import compose_program, follow
from composer.deploy.console import Console
from composer.deploy.local_lock import only_run, stop_local_run
from composer.errors import ComposerError
from composer.workflows.build import BuildSettings, load
from composer.workflows.up import environment_of

_COULD_NOT = "Docker Compose could not run the containers, for the reason above."


def up(path: Path, build_settings: BuildSettings, settings: RunSettings, detach: bool = False) -> int:
    job = for_compose(path, build_settings)
    book, file = job.book, job.out / compose.FILE
    refuse_to_start(book)
    command = _command(file)
    images = load(job)
    if stop_local_run(book.home) | compose.stop(book.file):
        say("Stopped what was running")
    compose.remove_all_but(book.file, compose_file.write(book, images, job.out))

    launch = Placement(
        launch=os.urandom(8).hex(), fresh=settings.fresh, log_format=("text", "json")[settings.json_logs]
    )
    env = environment_of(launch) | {RESUME: str(int(settings.resume))}
    # Should Compose fail before the opening runs, the last start's verdicts must not pass for this one's.
    open_ledger(book, settings.resume)
    if not detach:
        with only_run(book.home):
            return _attend(book, command, env, settings.json_logs)
    if book.programme.kind == "book":
        _hand_over(book, file, env)
    elif follow([*command, "--detach"], env, book.file, ComposeLog(Console(settings.json_logs)))[0]:
        compose.stop(book.file)
        raise ComposerError(_COULD_NOT)
    say(f"Started. See `compose status {path}`, and end it with `compose stop {path}`.")
    return 0


def _command(file: Path) -> list[str]:
    return [*compose_program(), "--file", str(file), "up"]


def _attend(book: Book, command: list[str], env: dict[str, str], json_logs: bool) -> int:
    exit_status, interrupted = follow(command, env, book.file, ComposeLog(Console(json_logs)))
    compose.stop(book.file)
    status = summarised(book, False, look_at_containers(book)[1])
    if exit_status and not interrupted and status.state != "failed":
        raise ComposerError(_COULD_NOT)
    return conclude(status, interrupted, json_logs)


def _hand_over(book: Book, file: Path, env: dict[str, str]) -> None:
    """It is Compose's own process that starts each next application, so one has to stay."""
    command = [sys.executable, "-P", "-m", "composer.books.up", str(book.file), str(file)]
    with (book.home / "up.log").open("wb") as log:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        process = subprocess.Popen(command, env=env, stderr=log, start_new_session=True, **quiet)  # type: ignore[call-overload]
    with process.stdout:
        if not process.stdout.readline():
            raise ComposerError(f"The book did not start. See {log.name}.")


if __name__ == "__main__":
    detached = read_book(Path(sys.argv[1]))
    with only_run(detached.home):
        print("started", flush=True)
        os.dup2(2, 1)
        sys.exit(_attend(detached, _command(Path(sys.argv[2])), dict(os.environ), json_logs=False))
