"""The commands, where FILE is a book or a channel. Each takes the options of its namesake."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from composer.books import book_file
from composer.cli.build_options import build_settings

_RESUME = click.Option(["--resume"], is_flag=True, help="In a book, leave out what succeeded last time.")


def taking_books(name: str, command: click.Command) -> click.Command:
    """The command, with a book or a channel handed to the function of its name here."""
    if name not in _COMMANDS:
        return command
    for_solutions = command.callback

    def choose(file: Path, **options: Any) -> Any:
        if options.get("resume") and options.get("fresh"):
            raise click.UsageError("--resume goes on, and --fresh begins anew. Give one of them.")
        if book := book_file(file):
            if options.pop("watch", False):
                _for_solutions_only(book)
            return _COMMANDS[name](book, **options)
        options.pop("resume", None)  # a solution resumes unasked
        return for_solutions and for_solutions(file=file, **options)

    params = [*command.params, *([_RESUME] if name in ("run", "up") else [])]
    return click.Command(command.name, command.context_settings, choose, params, command.help)


def _validate(file: Path) -> None:
    from composer.books.checking import check_book
    from composer.books.starting import notices

    book = check_book(file)
    _tell(notices(book))
    count = len(book.applications)
    click.echo(f"{file} is valid: a {book.programme.kind} of {count} application{'s' * (count != 1)}.")


def _graph(file: Path, form: str) -> None:
    from composer.books.graph import graph

    click.echo(graph(file, form))


def _run(file: Path, **options: bool) -> None:
    from composer.books.checking import check_book
    from composer.books.local import RunSettings, run
    from composer.books.starting import notices

    book = check_book(file)
    _tell(notices(book))
    sys.exit(run(book, RunSettings(**options)))


def _build(file: Path, archive: Path | None, **options: Any) -> None:
    from composer.books.build import build

    _tell(dict.fromkeys(build(file, build_settings(**options), archive).values()), err=False)
    first = f"`docker load -i {archive}` and then " if archive else ""
    _tell([f"Built. Run {first}`docker compose up` in {options['out'] or file.absolute().parent}."])


def _up(file: Path, detach: bool, fresh: bool, resume: bool, json_logs: bool, **options: Any) -> None:
    from composer.books.local import RunSettings
    from composer.books.up import up

    sys.exit(up(file, build_settings(**options), RunSettings(fresh, resume, json_logs), detach))


def _push(file: Path, registry: str, tags: tuple[str, ...], **options: Any) -> None:
    from composer.books.build import push

    _tell(push(file, build_settings(**options), registry, tags).values(), err=False)


def _export(file: Path, target: str, registry: str, tags: tuple[str, ...], **options: Any) -> None:
    from composer.books.build import export

    click.echo(export(target, file, build_settings(**options), registry, tags))


def _stop(file: Path) -> None:
    from composer.deploy.compose import stop
    from composer.deploy.local_lock import stop_local_run
    from composer.folders import home_of

    _tell([f"{file} is stopped." if stop_local_run(home_of(file)) or stop(file) else f"{file} is not running."])


def _status(file: Path, as_json: bool, once: bool, cluster: str | None, namespace: str) -> None:
    from composer.books.cluster_status import cluster_status
    from composer.books.status import book_status

    status = cluster_status(cluster, file, namespace) if cluster else book_status(file)
    click.echo(status.as_json() if as_json else status.as_table())


def _for_solutions_only(file: Path, **_: Any) -> None:
    raise click.UsageError(f"{file} is a book or a channel. Name one of its solutions.")


def _tell(lines: Any, err: bool = True) -> None:
    for line in lines:
        click.echo(line, err=err)


_COMMANDS: dict[str, Callable[..., None]] = {
    "validate": _validate,
    "graph": _graph,
    "run": _run,
    "build": _build,
    "up": _up,
    "push": _push,
    "export": _export,
    "stop": _stop,
    "status": _status,
    **dict.fromkeys(("inspect", "replay"), _for_solutions_only),
}
