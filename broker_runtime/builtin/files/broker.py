"""A broker that reads files one after another, in the order of their names."""

import re
import time
import zlib
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, ClassVar

from broker_runtime.api.plugin import Broker, Chunk, Rejected
from broker_runtime.api.types import Type
from broker_runtime.builtin.files.content import content_version
from broker_runtime.builtin.files.files import SMALL, DataFile, FileChanged, NoFiles, failure_explained
from broker_runtime.builtin.files.intake import Intake
from broker_runtime.builtin.files.local import local_files
from broker_runtime.builtin.files.reader import FileReader, S
from broker_runtime.builtin.files.remote import remote_files
from broker_runtime.builtin.net.stores import LIBRARIES, RemoteStore, is_remote, store_requirements
from broker_runtime.builtin.net.waiting import idle_until
from broker_runtime.errors import RunError
from broker_runtime.mapping import match
from broker_runtime.system.compression import compression_requirements
from broker_runtime.system.wording import listed

MOST_TOGETHER = 1000  # small files in one chunk
_SPREAD = 0x9E3779B1
_PLACE_IN_FILE = re.compile(r"(:\d+|, row \d+)?(, column .*)?$")


class FileBroker(Broker[S]):
    """A position is the number of a file, the reader's own position within it, and what the number refers to."""

    PATHS = ("path",)
    REPLICABLE = True
    READER: ClassVar[type[FileReader[Any]]]
    described_from: int | None = 1000  # the source table is looked for in so many of the first files
    takes_empty_files = False  # where only new files are taken; an empty table is more likely yet to be written

    @classmethod
    def requirements(cls, settings: S) -> list[str]:
        return [*cls.READER.REQUIREMENTS, *path_requirements(settings)]

    @classmethod
    def is_live(cls, settings: S) -> bool:
        return settings.poll is not None

    @classmethod
    def is_incremental(cls, settings: S) -> bool:
        return settings.incremental

    @cached_property
    def found(self) -> list[DataFile]:
        """What `path` named at the start."""
        return self._find()

    def suffixes(self) -> tuple[str, ...]:
        return self.READER.SUFFIXES

    def contents(self, found: list[DataFile]) -> list[DataFile]:
        """The files to read, of those that were found."""
        return found

    def reader_of(self, files: list[DataFile]) -> FileReader[Any]:
        return self.READER(self.settings, self.context, files)

    def describe(self) -> Type | None:
        """Remote files are known only at start, so that validating needs no connection."""
        return None if is_remote(self.settings.path) else self.discover()

    def origin(self) -> dict[str, Any]:
        return {"path": self.settings.path, "storage": self.settings.storage.get("endpoint_url")}

    def data_version(self) -> str:
        if self.settings.takes_only_new:
            return ""
        by_content = "" if is_remote(self.settings.path) else content_version(self.contents(self.found))
        return by_content or self.fingerprint()

    def discover(self) -> Type | None:
        found = self._find(most=self.described_from)
        if self.settings.takes_only_new:  # the last files may be half written
            first = [file for file in found[: self.described_from] if file.size]
            unsettled = Intake(self.settings, None, self.context.log).unsettled(first)
            found = [file for file in first if file.name not in unsettled]
        files = self.contents(found)
        return _first_table(self.reader_of(files), files) if files else None

    def fingerprint(self) -> str:
        return _digest(self.found if self.settings.takes_only_new else self.contents(self.found))

    def read(self, position: Any) -> Iterator[Chunk]:
        if position is not None and isinstance(position, dict) != self.settings.takes_only_new:
            raise RunError('"poll" or "incremental" was switched in the middle of a run. Undo that, or use --fresh.')
        return self._read_new(position) if self.settings.takes_only_new else self._read_all(position)

    def reread(self, letters: list[Rejected]) -> Iterator[Chunk]:
        files = self.contents(self.found)
        reader, by_name = self.reader_of(files), {file.name: file for file in files}
        for name, own in groupby(letters, lambda letter: _PLACE_IN_FILE.sub("", letter.where)):
            yield from reader.reread(by_name.get(name), list(own))

    def _read_all(self, position: Any) -> Iterator[Chunk]:
        files = self.contents(self.found)
        reader, digest = self.reader_of(files), self.data_version() if self.context.endless else _digest(files)
        first, within, *begun_on = position or (0, None)
        if begun_on not in ([], [digest]):
            raise RunError(
                'The files at "path" are not those that this run began to read, so it cannot go on. '
                "Put them back, or start with --fresh."
            )
        if position is None and not self._check_table(reader, files):
            reader.check_empty()
        own = _dealt(files, self.context.replicas)[self.context.replica]
        for chunk in _chunks(reader, own, first, within):
            chunk.position = [*chunk.position, digest]
            yield chunk

    def _read_new(self, position: Any) -> Iterator[Chunk]:
        intake = Intake(self.settings, position, self.context.log)
        yield Chunk([], intake.position())
        interrupted_at = None
        while not self.context.stopping.is_set():
            try:
                yield from self._take_batch(intake)
            except FileChanged:
                if intake.within is not None or intake.position() == interrupted_at:
                    raise
                interrupted_at = intake.position()
                continue  # nothing of it was sent, so it is merely not ready
            if self.settings.poll is None:
                return
            yield from idle_until(time.monotonic() + self.settings.poll, intake.position(), self.context)

    def _take_batch(self, intake: Intake) -> Iterator[Chunk]:
        found, unsettled = self._look(intake)
        files = self.contents([file for file in found if file.name not in unsettled])
        batch = intake.next_batch(list(filter(self._is_own, files)), unsettled)
        yield Chunk([], intake.position())
        if batch:
            reader = self.reader_of(files)  # of all files, so that each batch gets the same verdict on the columns
            self._check_table(reader, batch)
            for chunk in _chunks(reader, batch, 0, intake.within):
                chunk.position = intake.position(*chunk.position)
                yield chunk

    def _is_own(self, file: DataFile) -> bool:
        """By its name alone, as replicas look at different times."""
        mixed = zlib.crc32(file.name.encode(errors="surrogateescape")) * _SPREAD & 0xFFFFFFFF
        return mixed * self.context.replicas >> 32 == self.context.replica

    def _look(self, intake: Intake) -> tuple[list[DataFile], set[str]]:
        """What is there, and the names of those files that may not be whole yet. A finite run waits once for them."""
        waits = intake.unsettled(found := self._find())
        if self.settings.poll is None and (longest := max(waits.values(), default=0)):
            self.context.stopping.wait(longest + 0.01)
            waits = intake.unsettled(found := self._find())
        if self.settings.poll is None and waits:
            self.context.log.warning("Still being written, and left for the next run: %s.", listed(list(waits)))
        not_begun = set() if self.takes_empty_files else {file.name for file in found if not file.size}
        return found, waits.keys() | not_begun

    def _check_table(self, reader: FileReader[Any], files: list[DataFile]) -> bool:
        """Returns whether any file shows a table."""
        table = _first_table(reader, files)
        if table and (problems := match(table, self.context.takes, self.context.mapping).problems):
            raise RunError("\n".join(problems))
        return table is not None

    @cached_property
    def _store(self) -> RemoteStore:
        if (scheme := self.settings.path.partition("://")[0]) not in LIBRARIES:
            raise RunError(
                f'"path" cannot start with {scheme}://. It may be local, s3://BUCKET/KEY or, for HDFS, '
                "webhdfs://HOST:9870/PATH. The http broker fetches from the web."
            )
        return RemoteStore(self.settings.path, self.settings, self.context, "read")

    def _find(self, most: int | None = None) -> list[DataFile]:
        path = self.settings.path
        try:
            if is_remote(path):
                return remote_files(self._store, self.suffixes())
            return local_files(path, self.suffixes(), most)
        except NoFiles:
            if not self.settings.takes_only_new:
                raise
            return []


def path_requirements(settings: S) -> list[str]:
    return [*store_requirements(settings.path, settings.storage), *compression_requirements(settings.path)]


def _first_table(reader: FileReader[Any], files: list[DataFile]) -> Type | None:
    for file in files:
        with failure_explained(file):
            if table := reader.describe(file):
                return table
    return None


def _digest(files: list[DataFile]) -> str:
    from hashlib import sha256

    return sha256(repr([(file.name, file.version) for file in files]).encode()).hexdigest()


def _dealt(files: list[DataFile], replicas: int) -> list[list[DataFile]]:
    """Each file, in their order, to the replica that has the fewest bytes so far."""
    if replicas == 1:
        return [files]
    shares: list[list[DataFile]] = [[] for _ in range(replicas)]
    sizes = [0] * replicas
    for file in files:
        least = sizes.index(min(sizes))
        shares[least].append(file)
        sizes[least] += file.size
    return shares


def _chunks(reader: FileReader[Any], files: list[DataFile], number: int, within: Any) -> Iterator[Chunk]:
    """From `within` the file of that `number` on. Each chunk's position is such a pair."""
    starts = [0, *accumulate(file.size + 1 for file in files)]
    for chunk in _chunks_from(reader, files, number, within):
        number, within = chunk.position
        begun = 0.0 if within is None else chunk.done and chunk.done * files[number].size
        chunk.done = None if begun is None else (starts[number] + begun) / starts[-1]
        yield chunk


def _chunks_from(reader: FileReader[Any], files: list[DataFile], number: int, within: Any) -> Iterator[Chunk]:
    while number < len(files):
        small = _small_files(files, number) if within is None else []
        if len(small) > 1 and (whole := _as_one(reader, small)):
            number += len(small)
            whole.position = (number, None)
            yield whole
            continue
        for file in small or [files[number]]:
            yield from _chunks_of(reader, file, number, within)
            number, within = number + 1, None


def _chunks_of(reader: FileReader[Any], file: DataFile, number: int, within: Any) -> Iterator[Chunk]:
    """Reads one chunk ahead, so that the last one can say that the file is done."""
    with failure_explained(file):
        chunks = reader.read(file, within)
        chunk: Chunk | None = next(chunks, Chunk([]))
        while chunk:
            following = next(chunks, None)
            chunk.position = (number, chunk.position) if following else (number + 1, None)
            yield chunk
            chunk = following


def _as_one(reader: FileReader[Any], files: list[DataFile]) -> Chunk | None:
    """Whatever is amiss is found again in its own file, and named with its place there."""
    try:
        chunk = reader.read_as_one(files)
    except (RunError, OSError):
        return None
    return None if chunk is None or chunk.rejected else chunk


def _small_files(files: list[DataFile], first: int) -> list[DataFile]:
    """Those from `first` on that together are still small."""
    room = SMALL
    for count, file in enumerate(candidates := files[first : first + MOST_TOGETHER]):
        room -= file.size
        if room < 0 or file.compression:
            return candidates[:count]
    return candidates
