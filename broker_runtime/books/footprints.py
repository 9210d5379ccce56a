"""What each application of a book started from and has left behind, by which a resume knows if that holds."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct, field

from broker_runtime.books.programme import Application, File, Programme
from broker_runtime.engine.connector.store import Store
from broker_runtime.engine.wire.control import digest
from broker_runtime.errors import RunError
from broker_runtime.system.variables import fill

_CLOCK_TICK = 0.02  # seconds by which a file's times may lag


class Footprint(Struct):
    values: str = ""  # a digest of its variables
    outputs: list[File] = field(default_factory=list)  # as stated, until it has succeeded; then each file
    took: list[File] = field(default_factory=list)  # others' outputs that were gone when it ended
    noted: bool = False


class Footprints(Struct):
    of: dict[str, Footprint] = field(default_factory=dict)


def values_of(application: Application) -> str:
    values = {name: os.environ.get(name) for name in application.variables}
    return digest(repr(values)) if values else ""  # a value need not be UTF-8


class Tracker:
    def __init__(self, programme: Programme, ledger: Path, root: Path | None = None) -> None:
        """`root` is the book's folder on this machine. A container has that as its own, and the rest as mounts."""
        self._programme, self._folder, self._root = programme, ledger / ".footprints", root

    def reopen(self, succeeded: set[str]) -> set[str]:
        """Those of them whose success still holds. The others begin anew."""
        applications = self._programme.applications
        with self._changing() as prints:
            for name in succeeded - prints.keys():
                prints[name] = Footprint(outputs=self._stated(applications[name]))
            kept = self._holding({it for it in succeeded if prints[it].values == values_of(applications[it])}, prints)
            for name in prints.keys() - applications.keys():
                del prints[name]
            for name in applications.keys() - kept:
                prints[name] = Footprint(values_of(applications[name]), self._stated(applications[name]))
        return kept

    def note_success(self, name: str, started: float) -> None:
        """A command states no outputs, so they are what has changed in the shared folders since it started."""
        application, folders = self._programme.applications[name], self._programme.folders
        if not (folders or any(it.outputs for it in self._programme.applications.values())):
            return
        with self._changing() as prints:
            own = prints.setdefault(name, Footprint())
            if own.noted:
                return
            if application.solution:
                own.outputs = [file for output in own.outputs for file in self._files(output)]
            else:
                own.outputs = [file for folder in folders for file in self._files((folder, ""), since=started)]
            for other in prints.values():  # what is there again is no longer taken
                other.took = sorted({*other.took} - {*own.outputs})
            left = {file for it in prints.values() if it.noted for file in it.outputs}
            taken = {file for it in prints.values() for file in it.took}
            own.took, own.noted = sorted(file for file in left - taken if self._is_gone(file)), True

    def note_values(self, values: dict[str, str]) -> None:
        with self._changing() as prints:
            for name, stamp in values.items():
                prints[name] = Footprint(stamp, self._stated(self._programme.applications[name]))

    def with_other_values(self, names: tuple[str, ...]) -> list[str]:
        with self._changing() as prints:
            applications = self._programme.applications
            return [it for it in names if it in prints and prints[it].values != values_of(applications[it])]

    def _holding(self, names: set[str], prints: dict[str, Footprint]) -> set[str]:
        """One that runs again needs what it took, so whoever made that runs again too."""
        gone = {name: {file for file in prints[name].outputs if self._is_gone(file)} for name in names}
        while True:
            taken = {file for name in names for file in prints[name].took}
            stale = self._programme.applications.keys() - {name for name in names if gone[name] <= taken}
            holding = names - self._programme.downstream(stale)
            if holding == names:
                return names
            names = holding

    def _stated(self, application: Application) -> list[File]:
        return [(source, fill(rest, os.environ)) for source, rest in application.outputs]

    def _files(self, output: File, since: float = 0.0) -> Iterator[File]:
        """Hidden ones are a run's own drafts."""
        source, rest = output
        top = self._path(output)
        if top.is_file():
            yield output
        for parent, folders, names in os.walk(top):
            folders[:] = [it for it in folders if not it.startswith(".")]
            for file in (Path(parent, it) for it in names if not it.startswith(".")):
                with suppress(OSError):  # another application may be taking it
                    if file.lstat().st_ctime >= since - _CLOCK_TICK:
                        yield source, os.path.normpath(rest / file.relative_to(top))

    def _is_gone(self, file: File) -> bool:
        return not os.path.lexists(self._path(file))

    def _path(self, file: File) -> Path:
        source, rest = file
        if self._root:
            return self._root / Path(fill(source, os.environ)).expanduser() / rest
        return Path(self._programme.outside.get(source, source), rest)

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Footprint]]:
        store, prints = Store(self._folder), Footprints()
        with (self._folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(RunError):
                prints = store.load(Footprints)
            yield prints.of
            store.save(prints)
