"""What the sinks that write a file of lines have in common."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from broker_runtime.api.plugin import Context, Settings, Sink
from broker_runtime.engine.staging.appending import AppendingFile
from broker_runtime.engine.staging.files import StagingArea
from broker_runtime.engine.staging.replacing import ReplacingFile


class FileSettings(Settings, kw_only=True, frozen=True):
    path: Annotated[str, Meta(min_length=1, description="The file to write.")]


F = TypeVar("F", bound=FileSettings)


class LineSink(Sink[F]):
    PATHS = ("path",)

    def __init__(self, settings: F, context: Context) -> None:
        super().__init__(settings, context)
        self.area = StagingArea(Path(settings.path), context)
        self.appends = context.endless or context.adding
        self.file = AppendingFile(self.area, context.log) if self.appends else ReplacingFile(self.area)
        self.header = b""  # goes at the top of each new file

    @classmethod
    def replaces(cls, settings: F, endless: bool) -> bool:
        return not endless

    def recover(self, receipt: Any) -> None:
        with self.area.explained():
            self.file.recover(receipt)

    def write_lines(self, pieces: list[bytes]) -> None:
        with self.area.explained():
            self.file.write(b"".join(pieces), self.header)

    def stage(self) -> dict[str, Any]:
        with self.area.explained():
            return self.file.stage()

    def publish(self, receipt: Any) -> None:
        with self.area.explained():
            self.file.publish(receipt, self.header)

    def staged_at(self) -> str:
        return self.file.staged_at()

    def close(self) -> None:
        self.file.close()
