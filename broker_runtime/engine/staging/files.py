"""Staging in a folder on this machine."""

import errno
import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import IO

from broker_runtime.api.plugin import Context
from broker_runtime.engine.staging.area import Area, Part, blocks_of, write_all
from broker_runtime.errors import RunError
from broker_runtime.system.files import sync, write_atomically

NOTE_SIZE = 128  # within one sector, so it is rewritten whole or not at all, and needs no room on a full disk


class StagingArea(Area):
    """A run holds a lock on one of its files for as long as it lives."""

    def __init__(self, target: Path, context: Context) -> None:
        self.target = target.resolve()
        self.folder = self.target.parent
        self._notes: dict[str, FileIO] = {}  # by run
        super().__init__(self.target.name, context)

    def path(self, part: Part) -> Path:
        return self.folder / self.hidden_name(part)

    def parts(self) -> dict[str, Path]:
        return {part: self.path(part) for part in self.part_names()}

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with suppress(PermissionError):  # another user's
            super().prepare()

    def open(self, part: Part) -> FileIO:
        """Open or create a part, with no more readers than the target allows."""
        file = FileIO(os.open(self.path(part), os.O_RDWR | os.O_CREAT, self._mode()), "r+")
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def is_live(self, parts: list[str]) -> bool:
        try:
            for part in parts:
                with self.path(part).open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
        return False

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            with suppress(OSError):  # NFS locks no folders
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def create(self, part: Part) -> IO[bytes]:
        file = self.open(part)
        file.truncate()
        return file

    def seal(self, file: IO[bytes]) -> None:
        with file:
            os.fsync(file.fileno())

    def drop(self, file: IO[bytes]) -> None:
        file.close()

    def store(self, part: Part, data: bytes) -> None:
        write_atomically(self.path(part), data, self._mode(), durable=True)

    def note(self, part: Part, line: bytes) -> None:
        file = self._notes[self.run] = self._notes.get(self.run) or self.open(part)
        file.seek(0)
        write_all(file, line.ljust(NOTE_SIZE))
        os.fsync(file.fileno())

    def release(self) -> None:
        if file := self._notes.pop(self.run, None):
            file.close()

    def place(self, moves: list[tuple[str, str]]) -> None:
        changed: set[Path] = set()
        for part, name in moves:
            if (path := self.path(part)).exists():
                (target := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    path.chmod(target.stat().st_mode & 0o777)
                path.replace(target)
                changed.update(Path(name).parents)
        for folder in changed:
            sync(self.folder / folder)

    def delete(self, names: list[str]) -> None:
        """A folder that this leaves empty goes too, unless it is the target."""
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                for folder in Path(name).parents[:-1]:
                    if folder.as_posix() != self.name:
                        (self.folder / folder).rmdir()

    def open_file(self, name: str) -> IO[bytes]:
        return (self.folder / name).open("rb")

    def size_of(self, name: str) -> int | None:
        return path.stat().st_size if (path := self.folder / name).is_file() else None

    def is_folder(self, name: str) -> bool:
        return (self.folder / name).is_dir()

    def files(self, under: str = "") -> dict[str, int]:
        root, found = self.folder / under, {}
        for parent, folders, names in os.walk(root):
            folders[:] = [name for name in folders if not name.startswith(".")]
            paths = [Path(parent, name) for name in names if not name.startswith(".")]
            for path in paths:
                with suppress(FileNotFoundError):
                    found[path.relative_to(root).as_posix()] = path.lstat().st_size
        return found

    def hidden_names(self) -> Iterable[str]:
        return os.listdir(self.folder) if self.folder.is_dir() else ()  # noqa: PTH208 (a Path for each costs more)

    def shown(self, name: str) -> str:
        return str(self.folder / name)

    def sync(self) -> None:
        sync(self.folder)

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

    def _mode(self) -> int:
        return self.target.stat().st_mode & 0o666 | 0o600 if self.target.exists() else 0o666


def blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from blocks_of(file)
