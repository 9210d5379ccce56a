"""The hidden files that one run keeps beside a target."""

import errno
import fcntl
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path

from broker_runtime.api.plugin import Context
from broker_runtime.errors import RunError

BLOCK = 1 << 20


class StagingArea:
    """Names files `.TARGET.RUN.PART.staged`. A run holds a lock on one of its files for as long as it lives."""

    def __init__(self, target: Path, context: Context) -> None:
        self.target = target.resolve()
        self.folder = self.target.parent
        self.published = context.published
        self.run = re.sub(r"[^\w-]", "_", context.run_id) or "run"
        # A replay must not clear away what a stopped run needs to resume, nor the other way round.
        self.suffix = "adding" if context.adding else "staged"

    def path(self, part: str | int) -> Path:
        return self.folder / f".{self.target.name}.{self.run}.{part}.{self.suffix}"

    def parts(self) -> dict[str, Path]:
        return self._runs()[self.run]

    def prepare(self) -> None:
        if self.target.exists() and not self.target.is_file():
            raise RunError(f'{self.target} is not a plain file. Set "path" to the name of a file.')
        self.folder.mkdir(parents=True, exist_ok=True)
        for run, parts in self._runs().items():
            if run != self.run:
                _remove_unless_locked(list(parts.values()))

    def open(self, part: str | int) -> FileIO:
        """Open or create a part, with no more readers than the target allows."""
        mode = self.target.stat().st_mode & 0o777 | 0o600 if self.target.exists() else 0o666
        file = FileIO(os.open(self.path(part), os.O_RDWR | os.O_CREAT, mode), "r+")
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def put_in_place(self, part: str, target: Path) -> None:
        with suppress(FileNotFoundError):
            self.path(part).chmod(target.stat().st_mode & 0o777)
        self.path(part).replace(target)
        self.sync()

    def sync(self) -> None:
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def lost(self, path: Path) -> RunError:
        return RunError(
            f"{path} held output for {self.target.name} that was not published yet, and is missing or cut short. "
            "Put it back, or start again with --fresh."
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            mend = "Free some space and start again" if full else "Check the path and its permissions"
            raise RunError(
                f"Cannot write {self.target}: {error.strerror or error}. What was published before is intact. {mend}."
            ) from None

    def _runs(self) -> dict[str, dict[str, Path]]:
        pattern = re.compile(rf"\.{re.escape(self.target.name)}\.([\w-]+)\.(\w+)\.{self.suffix}")
        runs: dict[str, dict[str, Path]] = defaultdict(dict)
        for path in self.folder.iterdir():
            if found := pattern.fullmatch(path.name):
                runs[found[1]][found[2]] = path
        return runs


def _remove_unless_locked(paths: list[Path]) -> None:
    with suppress(OSError), ExitStack() as held:
        for path in paths:
            fcntl.flock(held.enter_context(path.open("r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path in paths:
            path.unlink()


def write_all(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(BLOCK):
            yield block
