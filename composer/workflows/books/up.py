"""Sees a book through under Compose. Run by itself, it does so for a detached one: FILE COMMAND..."""

import os
import subprocess
import sys
from pathlib import Path

from composer.books.status import conclude, look_at_containers, summarised
from composer.deploy.console import Console
from composer.deploy.docker import containers
from composer.deploy.docker.log import ComposeLog
from composer.deploy.docker.process import COULD_NOT_RUN, follow
from composer.deploy.local.lock import only_run
from composer.errors import ComposerError
from composer.spec.books.model import Book
from composer.spec.books.reading import read_book


def attend(book: Book, command: list[str], env: dict[str, str], json_logs: bool) -> int:
    with only_run(book.home):
        return _follow(book, command, env, json_logs)


def hand_over(book: Book, command: list[str], env: dict[str, str]) -> None:
    """It is Compose's own process that starts each next application, so one has to stay."""
    attendant = [sys.executable, "-P", "-m", __name__, str(book.file), *command]
    with (book.home / "up.log").open("wb") as log:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        process = subprocess.Popen(attendant, env=env, stderr=log, start_new_session=True, **quiet)  # type: ignore[call-overload]
    with process.stdout:
        if not process.stdout.readline():
            raise ComposerError(f"The book did not start. See {log.name}.")


def _follow(book: Book, command: list[str], env: dict[str, str], json_logs: bool) -> int:
    exit_status, interrupted = follow(command, env, book.file, ComposeLog(Console(json_logs)))
    containers.stop(book.file)
    status = summarised(book, False, look_at_containers(book)[1])
    if exit_status and not interrupted and status.state != "failed":
        raise ComposerError(COULD_NOT_RUN)
    return conclude(status, interrupted, json_logs)


if __name__ == "__main__":
    detached = read_book(Path(sys.argv[1]))
    with only_run(detached.home):
        print("started", flush=True)
        os.dup2(2, 1)
        sys.exit(_follow(detached, sys.argv[2:], dict(os.environ), json_logs=False))
