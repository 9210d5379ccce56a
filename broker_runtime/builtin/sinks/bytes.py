"""Writes each packet as one file."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from broker_runtime.api.plugin import Context, Rejected, Sink
from broker_runtime.builtin.writing.settings import PlaceSettings
from broker_runtime.engine.staging.area import Area, write_all
from broker_runtime.engine.staging.files import StagingArea
from broker_runtime.engine.staging.whole_files import DRAFT, Moves, Staged, WholeFiles
from broker_runtime.errors import RunError

LONGEST_NAME, LONGEST_PATH = 255, 900  # bytes; S3 allows a key 1,024
FILES_AT_ONCE, BYTES_AT_ONCE = 256, 32 << 20
THREADS = 16


class BytesSettings(PlaceSettings, kw_only=True, frozen=True):
    mode: Annotated[
        Literal["append", "sync"],
        Meta(description="Write files and keep the others; or also delete those that a finite run did not give."),
    ] = "append"


class BytesSink(Sink[BytesSettings]):
    """Writes one file a packet, from the fields `name` and `content`."""

    SETTINGS = BytesSettings
    PATHS = ("path",)

    def __init__(self, settings: BytesSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.syncs = settings.mode == "sync" and not (context.adding or context.endless)
        self.files: WholeFiles | None = None
        self.digests: dict[str, bytes] = {}  # by name, of what is staged
        self.folders: set[str] = set()  # that those lie in
        self.has_gaps = False

    @classmethod
    def requirements(cls, settings: BytesSettings) -> list[str]:
        return settings.requirements()

    @classmethod
    def replaces(cls, settings: BytesSettings, endless: bool) -> bool:
        return settings.mode == "sync"

    @classmethod
    def check_endless(cls, settings: BytesSettings) -> None:
        if settings.mode == "sync":
            raise RunError('"mode": "sync" needs a run that ends, to know which files are gone. Use "append".')

    def recover(self, receipt: Any) -> None:
        self.area = self.settings.area(self.context)
        with self.area.explained():
            if self.area.size_of(self.area.name) is not None:
                raise RunError(f'{self.settings.path} is a file. Set "path" to a folder.')
            self.files = WholeFiles(self.area, self._draft, replaces=self.syncs)
            self.files.recover(receipt)
            segments = self.files.segments
            for name, content in _records(self.area, segments.pending(segments.length)):
                self._note(name, _digest(content))
        self.has_gaps = bool(receipt and receipt["has_gaps"])

    def write(self, packets: list[Any]) -> list[Rejected]:
        assert self.files
        rejected = []
        with self.area.explained():
            for packet in packets:
                try:
                    name, content = _file_of(packet)
                    self._check_place(name, digest := _digest(content))
                except ValueError as error:
                    rejected.append(Rejected(packet, str(error)))
                    continue
                self._note(name, digest)
                record = msgspec.msgpack.encode((name, content))
                self.files.write(len(record).to_bytes(8) + record)
        self.has_gaps |= bool(rejected)
        return rejected

    def note_set_aside(self, on_the_way: bool) -> None:
        self.has_gaps = True

    def stage(self) -> Any:
        assert self.files
        with self.area.explained():
            return self.files.stage() | {"has_gaps": self.has_gaps}

    def publish(self, receipt: Any) -> None:
        assert self.files
        with self.area.explained():
            self.files.publish(receipt)
        if not self.files.staged_at():
            self.digests, self.folders = {}, set()

    def staged_at(self) -> str:
        return self.files.staged_at() if self.files else ""

    def close(self) -> None:
        if self.files:
            self.files.close()

    def _note(self, name: str, digest: bytes) -> None:
        self.digests[name] = digest
        self.folders.update(_folders_of(name))

    def _check_place(self, name: str, digest: bytes) -> None:
        """In an endless run, a later packet of one name replaces the file."""
        if self.digests.get(name, digest) != digest and not self.context.endless:
            raise ValueError(f"another packet of this run is named {name} too")
        folders = _folders_of(name)
        if name in self.folders or any(folder in self.digests for folder in folders):
            raise ValueError(f"{name} would make one name both a file and a folder")
        if isinstance(self.area, StagingArea):
            root = self.area.target
            if not (root / name).parent.resolve().is_relative_to(root):
                raise ValueError(f"{name} leads out of the folder, through a link")
            if (root / name).is_dir() or any(
                os.path.lexists(root / each) and not (root / each).is_dir() for each in folders
            ):
                raise ValueError(f"{name} would make one name both a file and a folder")

    def _draft(self, staged: Staged) -> Moves:
        """A file that is already as it should be is not touched."""
        area, drafts = staged.area, dict[str, str | None]()
        with ThreadPoolExecutor(THREADS) as pool:
            for group in _groups(enumerate(_records(area, staged.segments))):
                for (_, (name, _)), part in zip(
                    group, pool.map(lambda each: _drafted(area, *each), group), strict=True
                ):
                    area.remove(filter(None, [drafts.get(name)]))
                    drafts[name] = part
        moves = Moves([(part, f"{area.name}/{name}") for name, part in drafts.items() if part])
        if self.syncs and staged.receipt["has_gaps"]:
            self.context.log.warning("Packets were set aside, so no file is deleted.")
        elif self.syncs:
            moves.removals = [f"{area.name}/{name}" for name in area.files(area.name) if name not in drafts]
        return moves


def _file_of(packet: Any) -> tuple[str, bytes]:
    name, content = (packet.get("name"), packet.get("content")) if isinstance(packet, dict) else (None, None)
    if not isinstance(name, str) or not isinstance(content, bytes | bytearray | memoryview | str):
        raise ValueError('a file needs the fields "name", as text, and "content", as bytes or text')
    steps = name.encode().split(b"/")
    if any(not step or step.startswith(b".") for step in steps) or "\0" in name or "?versionId=" in name:
        raise ValueError(f"{name!r} is no name within the folder: no part of it may be empty, or begin with a dot")
    if len(name.encode()) > LONGEST_PATH or max(map(len, steps)) > LONGEST_NAME:
        raise ValueError(f"the name is longer than {LONGEST_PATH} bytes, or a part of it than {LONGEST_NAME}")
    return name, content.encode() if isinstance(content, str) else bytes(content)


def _folders_of(name: str) -> list[str]:
    return [name[:place] for place, character in enumerate(name) if character == "/"] if "/" in name else []


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _records(area: Area, segments: list[int]) -> Iterator[tuple[str, bytes]]:
    for segment in segments:
        with area.read(segment) as file:
            while size := int.from_bytes(file.read(8)):
                yield msgspec.msgpack.decode(file.read(size), type=tuple[str, bytes])


def _groups(records: Iterator[tuple[int, tuple[str, bytes]]]) -> Iterator[list[tuple[int, tuple[str, bytes]]]]:
    group, size = [], 0
    for record in records:
        group.append(record)
        size += len(record[1][1])
        if len(group) == FILES_AT_ONCE or size >= BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    yield group


def _drafted(area: Area, number: int, record: tuple[str, bytes]) -> str | None:
    name, content = f"{area.name}/{record[0]}", record[1]
    if area.size_of(name) == len(content):
        with area.open_file(name) as file:
            if file.read() == content:
                return None
    with area.writing(part := f"{DRAFT}{number}") as draft:
        write_all(draft, content)
    return part


PLUGIN = BytesSink
