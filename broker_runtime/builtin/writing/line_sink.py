"""What the sinks that write a file of lines have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from itertools import chain
from typing import IO, Any, TypeVar

from broker_runtime.api.plugin import Context, Sink
from broker_runtime.builtin.writing.settings import SINK_FOR, FileSinkSettings
from broker_runtime.engine.staging.appending import AppendingFile
from broker_runtime.engine.staging.area import blocks_of, write_all
from broker_runtime.engine.staging.files import StagingArea
from broker_runtime.engine.staging.replacing import ReplacingFile
from broker_runtime.engine.staging.whole_files import DRAFT, Moves, Staged, WholeFiles
from broker_runtime.errors import RunError
from broker_runtime.system.compression import compressed, compression_requirements, decompressed, split_suffixes

F = TypeVar("F", bound=FileSinkSettings)


class LineSink(Sink[F]):
    """Lines are staged as they are. They are compressed, and made to fit a header that grew, as they are published."""

    PATHS = ("path",)
    ANY_THREAD = True

    def __init__(self, settings: F, context: Context) -> None:
        super().__init__(settings, context)
        self.suffix, self.compression = split_suffixes(settings.path)
        self.adds = not settings.replaces(context)
        self.in_parts = False
        self.header = b""  # goes at the top of each new file
        self.file: ReplacingFile | AppendingFile | WholeFiles | None = None

    @classmethod
    def requirements(cls, settings: F) -> list[str]:
        return [*settings.requirements(), *compression_requirements(settings.path)]

    @classmethod
    def replaces(cls, settings: F, endless: bool) -> bool:
        return settings.mode == "replace" and not endless

    def header_of(self, receipt: Any) -> bytes:
        return b""

    def is_ragged(self, receipt: Any) -> bool:
        """Whether some rows, staged or published, have fewer columns than the header has now."""
        return False

    def fitted(self, stream: IO[bytes], receipt: Any, has_header: bool) -> Iterator[bytes]:
        return blocks_of(stream)

    def recover(self, receipt: Any) -> None:
        self.area = self.settings.area(self.context)
        with self.area.explained():
            self.file = self._choose_file()
            self.file.recover(receipt)
            with self.published_text() as text:
                text.read(1)

    def write_lines(self, pieces: list[bytes]) -> None:
        assert self.file
        with self.area.explained():
            if isinstance(self.file, ReplacingFile):
                self.file.write(b"".join(pieces), self.header)
            else:
                self.file.write(b"".join(pieces))

    def stage(self) -> dict[str, Any]:
        assert self.file
        with self.area.explained():
            return self.file.stage()

    def publish(self, receipt: Any) -> None:
        with self.area.explained():
            match self.file:
                case ReplacingFile():
                    is_final = not self.compression and not self.is_ragged(receipt)
                    self.file.publish(receipt, self.header, None if is_final else partial(self._final, receipt))
                case AppendingFile():
                    self.file.publish(receipt, self.header)
                case WholeFiles():
                    self.file.publish(receipt)

    def is_due(self) -> bool:
        return isinstance(self.file, WholeFiles) and self.file.is_due

    def staged_at(self) -> str:
        return self.file.staged_at() if self.file else ""

    def close(self) -> None:
        if self.file:
            with self.area.explained():
                self.file.close()

    @contextmanager
    def published_text(self) -> Iterator[IO[bytes]]:
        """The file that rows are added to; empty where there is none."""
        if not self._has_kept():
            yield BytesIO()
            return
        with self.area.open_file(self.area.name) as file:
            try:
                yield decompressed(file, self.compression)
            except Exception as error:  # each compression has errors of its own
                if isinstance(error, RunError) or not self.compression or getattr(error, "errno", None):
                    raise
                raise RunError(
                    f"{self.area.shown(self.area.name)} is damaged, or not compressed as its name says ({error}), "
                    "so rows cannot be added to it. Move the file away."
                ) from None

    def _choose_file(self) -> ReplacingFile | AppendingFile | WholeFiles:
        settings, context = self.settings, self.context
        if isinstance(self.area, StagingArea):
            if self.area.target.exists() and not self.area.target.is_file():
                raise RunError(f'{self.area.target} is not a plain file. Set "path" to the name of a file.')
            if context.endless or context.adding:
                return AppendingFile(self.area, context.log, self.compression)
            if not self.adds:
                return ReplacingFile(self.area)
        elif settings.adds_parts(self.area, context):
            self.area, self.in_parts = settings.area(context, "part"), True
        return WholeFiles(self.area, self._draft, not self.adds, settings.hold(context))

    def _has_kept(self) -> bool:
        return self.adds and not self.in_parts and bool(self.area.size_of(self.area.name))

    def _final(self, receipt: Any, staged: IO[bytes]) -> Iterator[bytes]:
        return compressed(self.fitted(staged, receipt, has_header=True), self.compression)

    def _draft(self, staged: Staged) -> Moves:
        with staged.area.writing(DRAFT) as draft:
            for block in self._content(staged):
                write_all(draft, block)
            size = draft.tell()
        suffix = self.suffix if SINK_FOR.get(self.suffix) else f".{self.settings.SINK}"
        name = f"{staged.stem}{suffix}{self.compression}" if self.in_parts else self.area.name
        return Moves([(DRAFT, name)], size=size)

    def _content(self, staged: Staged) -> Iterator[bytes]:
        receipt, rows = staged.receipt, self._staged_rows(staged)
        if not self._has_kept():
            yield from compressed(chain([self.header_of(receipt)], rows), self.compression)
        elif self.is_ragged(receipt):
            with self.published_text() as kept:
                yield from compressed(chain(self.fitted(kept, receipt, has_header=True), rows), self.compression)
        else:
            last = b""
            with self.area.open_file(self.area.name) as kept:
                for last in blocks_of(kept):
                    yield last
            lead_in = b"" if self.compression or last.endswith(b"\n") else b"\n"
            yield from compressed(chain([lead_in], rows), self.compression)

    def _staged_rows(self, staged: Staged) -> Iterator[bytes]:
        for segment in staged.segments:
            with staged.area.read(segment) as stream:
                yield from self.fitted(stream, staged.receipt, has_header=False)
