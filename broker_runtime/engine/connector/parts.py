"""The files that hold keyed state. Members send blocks as they go, and a checkpoint names how much of each counts."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Protocol

from broker_runtime.engine.keyed.manifest import Manifest, Part, read_blocks
from broker_runtime.engine.placement import WORKING_COPIES
from broker_runtime.errors import RunError
from broker_runtime.system.files import PRIVATE, sync


class Parts(Protocol):
    def append(self, name: str, block: bytes | memoryview) -> None: ...

    def make_durable(self) -> None: ...

    def keep_only(self, manifests: Iterable[Manifest]) -> None:
        """Call this only while no member writes: once a checkpoint is durable, and before it is announced."""

    def check(self, member: str, manifest: Manifest) -> None: ...

    def read(self, member: str, part: Part, start: int) -> Iterator[bytes]: ...


class PartFiles:
    def __init__(self, state: Path) -> None:
        self._state, self._folder = state, state / "keyed"
        self._unsynced: set[Path] = set()

    def append(self, name: str, block: bytes | memoryview) -> None:
        path = self._path(name)
        try:
            if not path.exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                path.touch(PRIVATE)
                self._unsynced |= {self._folder, self._state}
            with path.open("ab") as file:
                file.write(block)
        except OSError as error:
            raise RunError(f"Cannot store {path}: {error.strerror}.") from None
        self._unsynced.add(path)

    def make_durable(self) -> None:
        while self._unsynced:
            sync(self._unsynced.pop())

    def keep_only(self, manifests: Iterable[Manifest]) -> None:
        kept = {part.name for manifest in manifests for part in manifest.parts}
        for path in self._folder.glob("*"):
            if path.name not in kept:
                path.unlink()

    def check(self, member: str, manifest: Manifest) -> None:
        for part in manifest.parts:
            if not (path := self._path(part.name)).is_file():
                raise refusal(member, path, "is missing")
            if path.stat().st_size < part.size:
                raise refusal(member, path, "is cut short")

    def read(self, member: str, part: Part, start: int) -> Iterator[bytes]:
        path = self._path(part.name)
        try:
            with path.open("rb") as file:
                file.seek(start)
                yield from read_blocks(file, part.size)
        except OSError as error:
            raise refusal(member, path, f"cannot be read ({error.strerror})") from None
        except ValueError as error:
            raise refusal(member, path, str(error)) from None

    def _path(self, name: str) -> Path:
        return self._folder / Path(name).name


def keep_working_copies(state: Path, members: Collection[str]) -> None:
    """Those of a local run lie in the state folder."""
    for path in (state / WORKING_COPIES).glob("*"):
        if path.name not in members:
            import shutil  # slow to import, and seldom needed

            shutil.rmtree(path, ignore_errors=True)


def refusal(member: str, path: Path | str, trouble: str) -> RunError:
    component = member.partition(".")[0]
    return RunError(
        f"The file {path}, a part of the keyed state of {component}, {trouble}. "
        f"Restore it, or start with --forget {component} to discard that state."
    )
