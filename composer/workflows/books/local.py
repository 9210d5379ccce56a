"""Runs a book or a channel as processes on this machine, with a keeper's thread for each application."""

import os
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter

import msgspec

from broker_runtime.books import topics
from broker_runtime.books.attempt import Attempt, Command, command_start
from broker_runtime.books.clock import StoppableClock
from broker_runtime.books.footprints import Tracker
from broker_runtime.books.keeper import Keeper
from broker_runtime.books.printer import Printer
from broker_runtime.books.programme import Application
from broker_runtime.system.logs import hide_variables
from broker_runtime.system.variables import fill
from composer.books.status import conclude, summarised
from composer.check.book_plan import BookPlan
from composer.deploy.local.lock import only_run
from composer.errors import ComposerError, UsageError
from composer.workflows.books.starting import make_folders, open_ledger, refuse_to_start
from composer.workflows.settings import RunSettings

AT_ONCE = 64  # of a book's applications


def run_book(book: BookPlan, settings: RunSettings) -> int:
    """Returns the exit status."""
    refuse_to_start(book)
    if book.ledger.is_held():
        raise UsageError("This channel is already running. End it with `compose stop`.")
    make_folders(book)
    hide_variables(msgspec.to_builtins(book.applications))
    clock = StoppableClock()
    with only_run(book.home), book.ledger.held():
        _create_topics(book)
        open_ledger(book, settings.resume)
        clock.heeding_signals(_Conductor(book, settings, clock).conduct)
        return conclude(summarised(book, running=False), clock.stopping.is_set(), settings.json_logs)


class _Conductor:
    def __init__(self, book: BookPlan, settings: RunSettings, clock: StoppableClock) -> None:
        self._book, self._settings, self._clock = book, settings, clock
        self._launch = os.urandom(8).hex()
        self._width = max(map(len, book.programme.applications))

    def conduct(self) -> None:
        """What waits for a failure never becomes ready."""
        applications = self._book.programme.applications
        order = TopologicalSorter({name: it.after for name, it in applications.items()})
        order.prepare()
        running: dict[Future[bool], str] = {}
        with ThreadPoolExecutor(AT_ONCE if self._book.programme.kind == "book" else len(applications)) as pool:
            try:
                while True:
                    running |= {pool.submit(self._keep, applications[name]): name for name in order.get_ready()}
                    if not running:
                        return
                    for ended in wait(running, return_when=FIRST_COMPLETED).done:
                        name = running.pop(ended)
                        if ended.result():
                            order.done(name)
            except BaseException:
                self._clock.stopping.set()
                raise

    def _keep(self, application: Application) -> bool:
        if self._clock.stopping.is_set():
            return False
        book, name = self._book, application.name
        printer = Printer(name, name.ljust(self._width), self._settings.json_logs)
        state = book.plans[name].home / "state" if application.solution else None
        attempt = Attempt(
            book.programme, application, lambda fresh: self._start(application, fresh), self._clock, printer, state
        )
        keeper = Keeper(application, attempt, book.ledger, self._clock, printer.say, self._launch, self._settings.fresh)
        succeeded = keeper.keep(book.programme.kind)
        if succeeded and book.programme.kind == "book":
            Tracker(book.programme, book.ledger.folder, book.root).note_success(
                name, book.ledger.read(name).started or 0
            )
        return succeeded

    def _start(self, application: Application, fresh: bool) -> Command:
        root = self._book.root
        if application.image:
            return _in_container(self._book, application)
        if not application.solution:
            return command_start(application, root)
        files = [str(self._book.plans[application.name].file), str(root / application.dead_letters)]
        flags = ["fresh"] * fresh + ["json"] * self._settings.json_logs
        return Command(
            [sys.executable, "-P", "-m", "composer.workflows.book_solution", *files, *flags], dict(os.environ)
        )


def _in_container(book: BookPlan, application: Application) -> Command:
    from composer.deploy.description.book import FOLDER
    from composer.deploy.description.service import Data
    from composer.deploy.description.solution import private_paths
    from composer.deploy.docker.spelling import covers, user

    name = f"composer-{os.urandom(8).hex()}"
    program, *arguments = fill(application.command, os.environ)
    folder, homes = Data(book.root, ".", FOLDER), [book.home, *(plan.home for plan in book.plans.values())]
    source = str(book.root).replace('"', '""')
    command = [
        *("docker", "run", "--rm", "--init", f"--name={name}", f"--user={user()}", "--cap-drop=ALL"),
        *(f'--mount=type=bind,"source={source}",target={FOLDER}', f"--workdir={FOLDER}"),
        *(_covering(target, is_folder) for target, is_folder in covers(folder, private_paths(book.root, *homes))),
        # By name alone, so that no value shows in the list of processes.
        *(f"--env={variable}" for variable in application.env),
        *(f"--entrypoint={program}", application.image, *arguments),
    ]
    return Command(command, os.environ | fill(application.env, os.environ), clean_up=("docker", "rm", "--force", name))


def _covering(target: str, is_folder: bool) -> str:
    kind = "tmpfs" if is_folder else f"bind,source={os.devnull},readonly"
    return f"--mount=type={kind}," + '"target={}"'.format(target.replace('"', '""'))


def _create_topics(book: BookPlan) -> None:
    if not (wanted := topics.addressed(book.programme.topics)):
        return
    from broker_runtime.builtin.net.kafka import REQUIREMENTS
    from composer.check.environments import interpreter_for
    from composer.check.plan import Part

    python = interpreter_for(Part("topics", requirements=tuple(REQUIREMENTS)))
    if subprocess.run([python, "-P", "-m", topics.__name__], input=msgspec.json.encode(wanted)).returncode:
        raise ComposerError("Nothing was started.")
