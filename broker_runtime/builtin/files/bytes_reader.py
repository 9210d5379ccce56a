"""Whole files, one packet each: images, sound, documents."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from broker_runtime.api.plugin import Chunk, Columns, Rejected
from broker_runtime.api.types import Type
from broker_runtime.builtin.files.file_columns import CALLED, COLUMNS, columns_taken, takes_content_as_text
from broker_runtime.builtin.files.files import MAX_RECORD, DataFile
from broker_runtime.builtin.files.local import LocalFile
from broker_runtime.builtin.files.reader import FileReader
from broker_runtime.builtin.files.settings import FileSettings
from broker_runtime.data import unread
from broker_runtime.mapping import Mapper, source_table
from broker_runtime.system.text import encoding_of

PIECE = 1 << 18


class BytesReader(FileReader[FileSettings]):
    def describe(self, file: DataFile) -> Type:
        """Untyped receivers get every column, and so are shown a path only if they ask for it."""
        is_open = self.context.takes.kind in ("any", "map")
        names = self._taken(file) if is_open else ["name", "content", "size", *self._taken(file)]
        return source_table({name: COLUMNS[name] for name in names}, CALLED)

    def read(self, file: DataFile, position: Any) -> Iterator[Chunk]:
        if position:
            return
        content = self._content(file) if "content" in self._wanted else None
        size = file.size if content is None or content.startswith(unread.MARK) else len(content)
        if content is not None and size > MAX_RECORD:
            mend = ' Declare a field "path" in place of "content".' if isinstance(file, LocalFile) else ""
            cause = f"The file is larger than the limit of {MAX_RECORD >> 20} MB for one record.{mend}"
            yield Chunk([], True, [Rejected({"name": file.name}, cause, file.name)])
        else:
            yield self._mapper.columns(self._columns([file], [content], [size]), lambda _: file.name, True)

    def read_as_one(self, files: list[DataFile]) -> Chunk | None:
        if "content" not in self._wanted:
            return self._mapper.columns(self._columns(files, [], [file.size for file in files]))
        contents = [file.content() for file in files]
        if self.context.by_reference and any(content.startswith(unread.MARK) for content in contents):
            return None
        return self._mapper.columns(self._columns(files, contents, list(map(len, contents))))

    def _content(self, file: DataFile) -> bytes:
        """Or a reference to it, also where the content would be taken for one."""
        path = file.path if self.context.by_reference and isinstance(file, LocalFile) else ""
        if path and file.size > unread.LARGE:
            return unread.reference(path, file.size)
        with file.open() as stream:
            content = stream.read(PIECE)  # asking for the limit at once would allocate it for each small file
            content += stream.read(MAX_RECORD + 1 - PIECE) if len(content) == PIECE else b""
        return unread.reference(path, file.size) if path and content.startswith(unread.MARK) else content

    def _columns(self, files: list[DataFile], contents: list[Any], sizes: list[int]) -> Columns:
        taken = self._taken(files[0])
        contents = list(map(_as_utf8, contents)) if self._wants_text else contents
        paths = [file.path for file in files if isinstance(file, LocalFile)] if "path" in taken else []
        columns = {"name": [file.name for file in files], "content": contents, "size": sizes, "path": paths}
        return {name: columns[name] for name in taken}

    def _taken(self, file: DataFile) -> list[str]:
        return [name for name in self._wanted if name != "path" or isinstance(file, LocalFile)]

    @cached_property
    def _wanted(self) -> list[str]:
        return columns_taken(self.context.takes, self.context.mapping)

    @cached_property
    def _wants_text(self) -> bool:
        return takes_content_as_text(self.context.takes, self.context.mapping)

    @cached_property
    def _mapper(self) -> Mapper:
        return Mapper(self.context.takes, self.context.mapping, source=CALLED)


def _as_utf8(content: bytes) -> bytes:
    try:
        return content.decode(encoding_of(content)).encode()
    except UnicodeError:
        return content  # the mapper sets it aside, with the cause
