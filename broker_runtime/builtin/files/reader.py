"""What the reader of one file format implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, TypeVar

from broker_runtime.api.plugin import Chunk, Context, Rejected
from broker_runtime.api.types import Type
from broker_runtime.builtin.files.files import DataFile
from broker_runtime.builtin.files.settings import FileSettings
from broker_runtime.mapping import Mapper

S = TypeVar("S", bound=FileSettings)


class FileReader(ABC, Generic[S]):
    SUFFIXES: ClassVar[tuple[str, ...]] = ()  # of the files that it takes from a folder; none means all
    REQUIREMENTS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: S, context: Context, files: list[DataFile]) -> None:
        self.settings = settings
        self.context = context
        self.files = files

    @abstractmethod
    def describe(self, file: DataFile) -> Type | None:
        """The file's source table, or None where it shows none."""

    def check_empty(self) -> None:
        """No file shows a table. Raises RunError if that is not how this format says "no records"."""

    @abstractmethod
    def read(self, file: DataFile, position: Any) -> Iterator[Chunk]:
        """Chunks whose positions lie within this file, and whose `done` is a share of this file."""

    def reread(self, file: DataFile | None, letters: list[Rejected]) -> Iterator[Chunk]:
        """Records that were set aside from one file, which may be gone by now."""
        yield Mapper(self.context.takes, self.context.mapping, self.settings.notation()).again(letters)

    def read_as_one(self, files: list[DataFile]) -> Chunk | None:
        """What reading these small files one by one would give, where there is a quicker way to it."""
        return None
