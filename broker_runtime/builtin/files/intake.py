"""Which files an incremental or polling broker has taken, and which are ready to be."""

import logging
import time
import zlib
from collections.abc import Iterator
from heapq import nlargest
from operator import attrgetter, methodcaller
from typing import Any

import msgspec

from broker_runtime.builtin.files.files import DataFile
from broker_runtime.builtin.files.settings import FileSettings
from broker_runtime.errors import RunError
from broker_runtime.system.wording import listed

FORMAT_VERSION = 1
REMEMBERED_FOR = 30 * 86400  # a file that is gone: its folder may only have been away
NEWEST = 2000  # files of which it is asked whether they are open for writing; that costs as much as reading them
UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload")


class _Taken(msgspec.Struct):
    versions: dict[str, str] = {}  # by name
    gone_since: dict[str, float] = {}


class Intake:
    """A position holds the files taken before, the batch that is being read, and the place in that batch.

    The first two are packed once for each batch, so that a position costs the same for any number of files.
    """

    def __init__(self, settings: FileSettings, position: Any, log: logging.Logger) -> None:
        self._settings, self._log = settings, log
        self._taken, self._packed_taken = _Taken(), b""
        self._batch: list[tuple[str, str]] = []
        self._packed_batch = b""
        self._number: int = 0
        self._within: Any = None
        self._first_seen: dict[tuple[str, str], float] = {}
        if position:
            self._restore(position)

    def position(self, number: int | None = None, within: Any = None) -> dict[str, Any]:
        """Moves to `within` in the batch's file of that `number`, if one is given."""
        if number is not None:
            self._number, self._within = number, within
        parts = {"taken": self._packed_taken, "batch": self._packed_batch}
        return {"format": FORMAT_VERSION, **parts, "number": self._number, "within": self._within}

    @property
    def within(self) -> Any:
        return self._within

    def unsettled(self, files: list[DataFile]) -> dict[str, float]:
        """The files that may still be being written, with the seconds after which each can be judged again."""
        taken, settle = self._taken.versions | dict(self._batch), self._settings.settle
        seen, self._first_seen = self._first_seen, {}
        now, clock, waits = time.time(), time.monotonic(), {}
        new = [file for file in files if taken.get(file.name) != file.version]
        open_for_writing = set(filter(methodcaller("has_writer"), nlargest(NEWEST, new, key=attrgetter("modified"))))
        for file in new:
            if file.name.endswith(UNFINISHED) or file in open_for_writing:
                waits[file.name] = 0.0
            elif (age := now - file.modified) < settle:
                # The file's clock may be another machine's, so the time for which we saw no change counts too.
                since = self._first_seen[file.name, file.version] = seen.get((file.name, file.version), clock)
                if (left := settle - max(age, clock - since)) > 0:
                    waits[file.name] = left
        return waits

    def next_batch(self, files: list[DataFile], unsettled: set[str]) -> list[DataFile]:
        """Those of the settled `files` that are to be read. The rest of the last batch comes first, in its order."""
        versions = self._taken.versions
        begun = self._batch[self._number] if self._within is not None else None
        versions |= self._batch[: self._number + bool(begun)]
        present = {(file.name, file.version): file for file in files} if self._batch[self._number :] else {}
        rest = [present[key] for key in self._batch[self._number :] if key in present]
        resumed = begun in present
        if begun and not resumed:
            self._refuse_or_warn(f"{begun[0]} was changed or removed when only a part of it had been read")
        unknown = [file for file in files if versions.get(file.name) != file.version]
        batch = list(dict.fromkeys(rest + self._new(unknown)))
        if self._note_gone({file.name for file in files}, unsettled) or self._batch or batch:
            self._packed_taken = _pack(self._taken)
        self._batch = [(file.name, file.version) for file in batch]
        self._packed_batch = _pack(self._batch) if batch else b""
        self.position(0, self._within if resumed else None)
        return batch

    def _new(self, unknown: list[DataFile]) -> list[DataFile]:
        versions, gone = self._taken.versions, self._taken.gone_since
        changed = {file.name: file.version for file in unknown if file.name in versions and file.name not in gone}
        if changed:
            self._refuse_or_warn(f"{listed(list(changed))} changed after being taken")
        if changed and self._settings.changed == "skip":
            versions |= changed
            self._packed_taken = _pack(self._taken)
            return [file for file in unknown if file.name not in changed]
        for file in unknown:
            versions.pop(file.name, None)
            gone.pop(file.name, None)
        return unknown

    def _refuse_or_warn(self, what: str) -> None:
        if self._settings.changed == "fail":
            raise RunError(
                f'{what}. Set "changed" to "take" to read such a file again from its start, as suits an upsert; '
                'or to "skip" to keep what was taken.'
            )
        self._log.warning('%s; "changed" is "%s".', what, self._settings.changed)

    def _note_gone(self, present: set[str], unsettled: set[str]) -> bool:
        """Returns whether anything changed. Another file under the name of one that was seen gone is a new file."""
        versions, before, now = self._taken.versions, self._taken.gone_since, time.time()
        absent = [name for name in versions.keys() - present if name in before or unsettled.isdisjoint(_holders(name))]
        gone = {name: before.get(name, now) for name in absent}
        for name in [name for name, since in gone.items() if now - since > REMEMBERED_FOR]:
            del versions[name], gone[name]
        self._taken.gone_since = gone
        return gone != before

    def _restore(self, position: Any) -> None:
        if position["format"] > FORMAT_VERSION:
            raise RunError("A newer Composer stored the list of the files taken. Upgrade, or start with --fresh.")
        self._packed_taken, self._packed_batch = position["taken"], position["batch"]
        self._number, self._within = position["number"], position["within"]
        if self._packed_taken:
            self._taken = _unpack(self._packed_taken, _Taken)
        if self._packed_batch:
            self._batch = _unpack(self._packed_batch, list[tuple[str, str]])


def _holders(name: str) -> Iterator[str]:
    """The file itself, and the archive that it may lie in. While either is being written, it is not gone."""
    yield name
    while name := name.rpartition("/")[0]:
        yield name


def _pack(value: Any) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def _unpack(packed: bytes, type_: Any) -> Any:
    return msgspec.msgpack.decode(zlib.decompress(packed), type=type_)
