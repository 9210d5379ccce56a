"""A broker and a sink for a folder that has one JSON file for each record."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from broker_runtime.api.plugin import Broker, Chunk, Rejected, Settings, Sink
from broker_runtime.encoding.json_text import encode
from broker_runtime.errors import RunError
from broker_runtime.mapping import Mapper


class FolderSettings(Settings, kw_only=True, frozen=True):
    path: Annotated[str, msgspec.Meta(description="The folder.")]


class FolderBroker(Broker[FolderSettings]):
    """Reads the JSON files of a folder, in the order of their names."""

    SETTINGS = FolderSettings
    PATHS = ("path",)

    def read(self, position: Any) -> Iterator[Chunk]:
        mapper = Mapper(self.context.takes, self.context.mapping)
        for file in sorted(Path(self.settings.path).glob("*.json")):
            if position is None or file.name > position:
                yield read_file(file, mapper)


def read_file(file: Path, mapper: Mapper) -> Chunk:
    content = file.read_bytes()
    try:
        return mapper.records([msgspec.json.decode(content)], lambda _: file.name, position=file.name)
    except msgspec.DecodeError as error:
        return Chunk([], file.name, [Rejected(content, str(error), file.name)])


class FolderSink(Sink[FolderSettings]):
    """Adds a JSON file to a folder for each packet. The receipt is the number of packets so far."""

    SETTINGS = FolderSettings
    PATHS = ("path",)

    def recover(self, receipt: Any) -> None:
        self.folder = Path(self.settings.path)
        self.staging = self.folder / f".{self.context.run_id}"
        self.staging.mkdir(parents=True, exist_ok=True)
        self.count = receipt or 0
        for file in self.staging.iterdir():
            if int(file.name) >= self.count:
                file.unlink()

    def write(self, packets: list[Any]) -> list[Rejected]:
        rejected = []
        for packet in packets:
            try:
                self._write_file(encode(packet))
            except (TypeError, ValueError) as error:
                rejected.append(Rejected(packet, str(error)))
        return rejected

    def stage(self) -> int:
        return self.count

    def publish(self, receipt: Any) -> None:
        # A rename happens once or not at all, so doing this again after a crash changes nothing.
        for file in self.staging.iterdir():
            if int(file.name) < receipt:
                file.rename(self.folder / f"{self.context.run_id}-{file.name}.json")

    def _write_file(self, content: bytes) -> None:
        try:
            with (self.staging / f"{self.count:012}").open("wb", buffering=0) as file:
                file.write(content)
                os.fsync(file.fileno())
        except OSError as error:
            raise RunError(f"Cannot write to {self.folder}: {error.strerror}.") from None
        self.count += 1
