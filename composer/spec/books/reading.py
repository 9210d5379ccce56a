"""From a book_structure or channel_structure file to the model. No other file is opened."""

import os
import time
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from broker_runtime.books.programme import Application, Criteria, Kind, Programme, Timetable, Topic
from broker_runtime.books.topics import SERVERS
from broker_runtime.system.wording import closest, quoted, suggestion
from composer.errors import InvalidSolution, UsageError
from composer.selection import refuse_profile
from composer.spec.books import punch
from composer.spec.books.keys import RESOURCES, ApplicationKeys, BookKeys, CriteriaKeys, FolderKeys, TopicKeys
from composer.spec.books.model import Book, Stated
from composer.spec.declared import Converter
from composer.spec.document import SUFFIXES, Location, read_document, shown
from composer.spec.model import name_from_folder
from composer.spec.report import Report
from composer.spec.values import check_values

MOST_APPLICATIONS = {"book": 2000, "channel": 200}
_SOONEST_RESTART = 0.01


def read_book(path: Path) -> Book:
    """Mistakes that did not stop the reading are in its report."""
    file = Path(os.path.normpath(path.absolute()))
    refuse_profile(file)
    if not file.is_file() or file.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{shown(file)} is not an existing file whose name ends in one of {', '.join(SUFFIXES)}.")
    # Punch reads .json as HJSON, and real files depend on it.
    document = read_document(file, syntax=".hjson" if file.suffix.lower() == ".json" else "")
    at, report = Location(document), Report(list(document.mistakes))
    kind: Kind = "book" if file.stem.lower().endswith("book_structure") else "channel"
    anchors = [key for key in document.value if key.startswith("x-")] if isinstance(document.value, dict) else []
    converter = Converter(report.mistakes)
    given = converter.entries(BookKeys, document.value, at, f"a {kind}", also=anchors)
    if len(given.get("applications", ())) > (most := MOST_APPLICATIONS[kind]):
        report.refuse(at / "applications", f"A {kind} holds up to {most:,} applications. Split it.")
    if not 0 < len(given.get("applications", ())) <= most:
        raise InvalidSolution(report.mistakes)

    keys = BookKeys(**given)
    programme = Programme(name=keys.name or name_from_folder(file.parent), kind=kind, applications={})
    book = Book(file, programme, {}, report, kubernetes=keys.kubernetes)
    _read_settings(book, keys, at / "settings")
    for index, entry in enumerate(keys.resources or ()):
        _read_resource(book, entry, at / "resources" / index)
    for index, entry in enumerate(keys.applications):
        _read_application(book, entry, at / "applications" / index, keys.settings.timezone)
    _put_in_order(book, [str(entry.get("name")) for entry in keys.applications if isinstance(entry, dict)])
    return book


def _read_settings(book: Book, keys: BookKeys, at: Location) -> None:
    settings = keys.settings
    intervals = {it for it in (settings.inter_stage_delay, settings.stage_interval) if it is not None}
    if len(intervals) > 1:
        book.report.refuse(at / "stage_interval", 'This is another name for "inter_stage_delay". Remove one.')
    elif intervals:
        book.programme.check_every = float(*intervals)
    if settings.exit_application_timeout is not None:
        book.programme.command_grace = float(settings.exit_application_timeout)
    _check_zone(settings.timezone, at / "timezone", book.report)


def _read_resource(book: Book, given: Any, at: Location) -> None:
    kind = str(given.get("type", "")) if isinstance(given, dict) else ""
    if kind not in RESOURCES:
        problem = f"Composer has no resource of the type {quoted(kind)}." if kind else 'A resource needs a "type".'
        return book.report.refuse(at / "type", problem + suggestion(kind, RESOURCES))
    keys = Converter(book.report.mistakes).struct(RESOURCES[kind], given, at, f"a {kind}")
    if isinstance(keys, TopicKeys):
        check_values({"servers": keys.servers, "config": keys.config}, at, book.report)
        servers = keys.servers or f"${{{SERVERS}:-}}"
        book.programme.topics.append(Topic(keys.name, servers, keys.partitions, keys.replication_factor, keys.config))
    elif isinstance(keys, FolderKeys):
        folder = os.path.normpath(keys.name)
        if folder.partition("/")[0] in ("", ".", "..", "~", ".composer") or "${" in folder:
            book.report.refuse(at / "name", 'Name a folder within the book\'s, such as "handover", with no variable.')
        elif os.path.isfile(book.root / folder):  # noqa: PTH113 (it never raises)
            book.report.refuse(at / "name", f"{folder} is a file. Choose another name.")
        else:
            book.programme.folders.append(folder)


def _read_application(book: Book, given: Any, at: Location, timezone: str) -> None:
    name = given.get("name") if isinstance(given, dict) else None
    at = at.called(name) if isinstance(name, str) and name.isprintable() else at
    earlier = len(book.report.mistakes)
    keys = Converter(book.report.mistakes).struct(ApplicationKeys, given, at, "an application")
    if keys is None:
        return
    if same := book.stated.get(keys.name):
        return book.report.refuse(at / "name", f"This name is already given on line {same.at.line}. Rename one.")
    book.stated[keys.name] = Stated(keys, at)
    solution = keys.solution or ("" if keys.image else punch.punchline(keys))
    if found := punch.foreign(keys):
        book.foreign.add(keys.name)
        book.report.refuse(at / found[0], f"This is {found[1]}, which Composer cannot run. {punch.INSTEAD}")
    elif len(book.report.mistakes) == earlier:  # or a refused key would seem to be missing
        _check_what_runs(keys, solution, at, book.report)
    check_values({"args": keys.args, "env": keys.env}, at, book.report)
    after = [keys.after_success] if isinstance(keys.after_success, str) else keys.after_success
    success = _criteria(keys.exit.condition.success)
    book.programme.applications[keys.name] = Application(
        name=keys.name,
        solution=solution,
        command=[keys.command, *keys.args] if keys.command and not solution else [],
        image=keys.image or "",
        env=keys.env,
        after=list(dict.fromkeys(after)),
        timetable=_timetable(keys, timezone, at, book.report),
        timeout=float(keys.timeout) if keys.timeout else None,
        retries=keys.retries,
        backoff=1.0 if keys.backoff is None else max(_SOONEST_RESTART, float(keys.backoff)),
        allow_dead_letters=keys.allow_dead_letters or bool(success and success.fails is not None),
        success=success,
        failure=_criteria(keys.exit.condition.failure),
        cluster=keys.cluster,
        tags=keys.shiva_runner_tags,
    )


def _check_what_runs(keys: ApplicationKeys, solution: str, at: Location, report: Report) -> None:
    if not (keys.solution or keys.command):
        report.refuse(at, 'An application needs a "solution" or a "command". Add one.')
    elif keys.command == punch.PUNCHLINECTL and not (solution or keys.image):
        report.refuse(at / "args", "Of punchlinectl, Composer runs only `start --punchline FILE`.")
    for key in ("command", "args", "image") if keys.solution else ():
        if getattr(keys, key):
            report.refuse(at / key, f'{quoted(key)} does not go with "solution". Remove one, or make two applications.')
    if solution and keys.env:
        report.refuse(at / "env", f'"env" is for a command. Put these in the "env" of {solution}.')


def _criteria(keys: CriteriaKeys) -> Criteria | None:
    inactive = None if keys.inactive_for_more_than is None else float(keys.inactive_for_more_than)
    criteria = Criteria(keys.acks_greater_or_equal_to, keys.fails_greater_or_equal_to, inactive)
    return None if criteria == Criteria() else criteria


def _timetable(keys: ApplicationKeys, timezone: str, at: Location, report: Report) -> Timetable | None:
    if not (expression := keys.quartzcron_schedule or keys.schedule):
        return None
    from broker_runtime.books.schedule import Schedule

    if keys.quartzcron_schedule and keys.schedule:
        report.refuse(at / "schedule", 'There is a "quartzcron_schedule" as well. Remove one.')
    if keys.timezone:
        _check_zone(keys.timezone, at / "timezone", report)
    quartz = bool(keys.quartzcron_schedule)
    place = at / ("quartzcron_schedule" if quartz else "schedule")
    try:
        if Schedule(Timetable(expression, quartz)).next_after(time.time()) is None:
            report.refuse(place, f"The time {quoted(expression)} never comes. Check its day, month and year.")
    except ValueError as error:
        report.refuse(place, f"{quoted(expression)} is not a schedule. {error}.")
    return Timetable(expression, quartz, keys.timezone or timezone)


def _check_zone(name: str, at: Location, report: Report) -> None:
    if name == "UTC":
        return
    import zoneinfo

    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        meant = closest(name, zoneinfo.available_timezones())
        mend = f"Did you mean {quoted(meant)}?" if meant else 'Write one such as "Europe/Paris".'
        report.refuse(at, f"There is no time zone {quoted(name)}. {mend}")


def _put_in_order(book: Book, names: list[str]) -> None:
    """`names` includes those of applications that could not be read."""
    applications, known = book.programme.applications, set(names)
    for application in book.applications:
        for index, name in enumerate(list(application.after)):
            if name not in known:
                others = (other for other in names if other != application.name)
                mend = suggestion(name, others, "The others are") if len(book.report.mistakes) < 100 else ""
                at = book.stated[application.name].at / "after_success" / index
                book.report.refuse(at, f"There is no application {quoted(name)} to wait for.{mend}")
            if name not in applications:
                application.after.remove(name)
    try:
        order = TopologicalSorter({name: it.after for name, it in applications.items()}).static_order()
        book.programme.applications = {name: applications[name] for name in order}
    except CycleError as error:
        cycle = error.args[1]
        message = f"This is a cycle, so none of it could ever start: {' -> '.join(cycle)}. Remove one of its steps."
        book.refuse(applications[cycle[0]], "after_success", message)
