"""What staging asks of the place that output goes to: a folder on this machine, or one in a bucket."""

import copy
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Self

from broker_runtime.api.plugin import Context
from broker_runtime.errors import RunError

BLOCK = 1 << 20
JOURNAL = "journal"

Part = str | int


class Area(ABC):
    """One run's hidden parts, named `.TARGET.RUN.PART.staged`, and the published files in the folder around them."""

    def __init__(self, name: str, context: Context) -> None:
        self.name = name  # of the target
        self.published = context.published
        self.run = re.sub(r"[^\w-]", "_", context.run_id) or "run"
        # A replay must not clear away what a stopped run needs to resume, nor the other way round.
        self.suffix = "adding" if context.adding else "staged"

    def hidden_name(self, part: Part) -> str:
        return f".{self.name}.{self.run}.{part}.{self.suffix}"

    def part_names(self) -> list[str]:
        return self._runs()[self.run]

    def prepare(self) -> None:
        """Remove what abandoned runs have staged."""
        for abandoned in self.abandoned():
            abandoned.clear()

    def abandoned(self) -> list[Self]:
        areas = []
        for run, parts in self._runs().items():
            other = copy.copy(self)
            other.run, other.published = run, False
            areas += [] if run == self.run or other.is_live(parts) else [other]
        return areas

    def clear(self) -> None:
        """The journal goes last: without it, the other parts would seem unpublished."""
        parts = self.part_names()
        self.remove(part for part in parts if part != JOURNAL)
        self.remove(part for part in parts if part == JOURNAL)

    def remove(self, parts: Iterable[Part]) -> None:
        self.delete([self.hidden_name(part) for part in parts])

    def size(self, part: Part) -> int:
        return self.size_of(self.hidden_name(part)) or 0

    def read(self, part: Part) -> IO[bytes]:
        return self.open_file(self.hidden_name(part))

    def load(self, part: Part) -> bytes:
        """Empty where there is no such part."""
        try:
            with self.read(part) as file:
                return file.read()
        except FileNotFoundError:
            return b""

    def lost(self, part: Part) -> RunError:
        return RunError(
            f"{self.shown(self.hidden_name(part))} held output for {self.name} that was not published yet, and is "
            "missing or cut short. Put it back, or start again with --fresh."
        )

    @contextmanager
    def writing(self, part: Part) -> Iterator[IO[bytes]]:
        file = self.create(part)
        try:
            yield file
        except BaseException:
            self.drop(file)
            raise
        self.seal(file)

    def is_live(self, parts: list[str]) -> bool:
        """Whether a sink is still at work on these parts."""
        return False

    def exclusive(self) -> AbstractContextManager[None]:
        """Keeps other sinks from rewriting a file of this folder meanwhile."""
        return nullcontext()

    @abstractmethod
    def create(self, part: Part) -> IO[bytes]: ...

    @abstractmethod
    def seal(self, file: IO[bytes]) -> None:
        """Close what `create` gave, and make it durable."""

    @abstractmethod
    def drop(self, file: IO[bytes]) -> None:
        """Close what `create` gave, whatever becomes of its content."""

    @abstractmethod
    def store(self, part: Part, data: bytes) -> None:
        """Replace a small part durably, and all at once."""

    def note(self, part: Part, line: bytes) -> None:
        """Like `store`, for the one short part that says that this run is live."""
        self.store(part, line)

    @abstractmethod
    def place(self, moves: list[tuple[str, str]]) -> None:
        """Give each part its name in the folder. One that is gone has been moved before."""

    @abstractmethod
    def delete(self, names: list[str]) -> None: ...

    @abstractmethod
    def open_file(self, name: str) -> IO[bytes]: ...

    @abstractmethod
    def size_of(self, name: str) -> int | None:
        """None where that is no file."""

    @abstractmethod
    def is_folder(self, name: str) -> bool: ...

    @abstractmethod
    def files(self, under: str = "") -> dict[str, int]:
        """The sizes of all files at any depth, by their names from there. Hidden ones are left out."""

    @abstractmethod
    def shown(self, name: str) -> str: ...

    @abstractmethod
    def explained(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def hidden_names(self) -> Iterable[str]: ...

    def sync(self) -> None:  # noqa: B027
        """Make the names of new parts durable."""

    def release(self) -> None:  # noqa: B027
        """This run is no longer live."""

    def _runs(self) -> dict[str, list[str]]:
        pattern = re.compile(rf"\.{re.escape(self.name)}\.([\w-]+)\.(\w+)\.{self.suffix}")
        runs: dict[str, list[str]] = defaultdict(list)
        for name in self.hidden_names():
            if found := pattern.fullmatch(name):
                runs[found[1]].append(found[2])
        return runs


def blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    while block := file.read(BLOCK):
        yield block


def write_all(file: IO[bytes], data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
