"""A broker that reads files one after another, in the order of their names."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, ClassVar

from broker_runtime.api.plugin import Broker, Chunk
from broker_runtime.api.types import Type
from broker_runtime.builtin.files.content import content_version
from broker_runtime.builtin.files.files import DataFile, is_remote, local_files
from broker_runtime.builtin.files.reader import Reader, S
from broker_runtime.builtin.files.remote import remote_files, remote_requirements
from broker_runtime.errors import RunError
from broker_runtime.mapping import match


class FileBroker(Broker[S]):
    """A position is the number of a file, and the reader's own position within it."""

    PATHS = ("path",)
    READER: ClassVar[type[Reader[Any]]]

    @classmethod
    def requirements(cls, settings: S) -> list[str]:
        return [*cls.READER.REQUIREMENTS, *remote_requirements(settings.path, settings.storage)]

    @cached_property
    def files(self) -> list[DataFile]:
        return self.find(self.READER.SUFFIXES)

    @cached_property
    def reader(self) -> Reader[Any]:
        return self.READER(self.settings, self.context, self.files)

    def find(self, suffixes: tuple[str, ...]) -> list[DataFile]:
        if is_remote(self.settings.path):
            return remote_files(self.settings.path, self.settings.storage, suffixes)
        return local_files(self.settings.path, suffixes)

    def describe(self) -> Type | None:
        """Remote files are known only at start, so that validating needs no connection."""
        return None if is_remote(self.settings.path) else self.discover()

    def origin(self) -> dict[str, Any]:
        return {"path": self.settings.path, "storage": self.settings.storage.get("endpoint_url")}

    def data_version(self) -> str:
        by_content = "" if is_remote(self.settings.path) else content_version(self.files)
        return by_content or self.fingerprint()

    def discover(self) -> Type | None:
        for file in self.files:
            with self.reading(file):
                if table := self.reader.describe(file):
                    return table
        return None

    def fingerprint(self) -> str:
        from hashlib import sha256

        return sha256(repr([(file.name, file.version) for file in self.files]).encode()).hexdigest()

    def read(self, position: Any) -> Iterator[Chunk]:
        first, within = position or (0, None)
        if position is None:
            if not (table := self.discover()):
                self.reader.check_empty()
            elif problems := match(table, self.context.takes, self.context.mapping).problems:
                raise RunError("\n".join(problems))
        for number, file in enumerate(self.files[first:], first):
            with self.reading(file):
                for chunk in self.reader.read(file, within if number == first else None):
                    yield Chunk(chunk.packets, [number, chunk.position], chunk.rejected)

    def reading(self, file: DataFile) -> AbstractContextManager[None]:
        return _failure_explained(file.name)


@contextmanager
def _failure_explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"{name} cannot be read: {error.strerror or error}.") from None
