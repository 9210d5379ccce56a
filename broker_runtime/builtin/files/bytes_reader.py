"""Whole files, one packet each: images, sound, documents."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from broker_runtime.api.plugin import Chunk, Rejected
from broker_runtime.api.types import Type
from broker_runtime.builtin.files.files import MAX_RECORD, DataFile
from broker_runtime.builtin.files.reader import FileReader
from broker_runtime.builtin.files.settings import FileSettings
from broker_runtime.mapping import Mapper, source_table

TABLE = source_table({"name": Type("str"), "content": Type("bytes"), "size": Type("int")}, "a whole file")
PIECE = 1 << 18


class BytesReader(FileReader[FileSettings]):
    def describe(self, file: DataFile) -> Type:
        return TABLE

    def read(self, file: DataFile, position: Any) -> Iterator[Chunk]:
        if position:
            return
        with file.open() as stream:
            content = stream.read(PIECE)  # asking for the limit at once would allocate it for each small file
            content += stream.read(MAX_RECORD + 1 - PIECE) if len(content) == PIECE else b""
        if len(content) > MAX_RECORD:
            cause = f"The file is larger than the limit of {MAX_RECORD >> 20} MB for one record."
            yield Chunk([], True, [Rejected({"name": file.name}, cause, file.name)])
        else:
            columns: dict[str, list[Any]] = {"name": [file.name], "content": [content], "size": [len(content)]}
            yield self._mapper.columns(columns, lambda _: file.name, True)

    def read_as_one(self, files: list[DataFile]) -> Chunk:
        contents = [file.content() for file in files]
        names = [file.name for file in files]
        return self._mapper.columns({"name": names, "content": contents, "size": list(map(len, contents))})

    @cached_property
    def _mapper(self) -> Mapper:
        return Mapper(self.context.takes, self.context.mapping, source=TABLE.name)
