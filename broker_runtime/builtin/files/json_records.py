"""What the readers of JSON and JSON Lines share: from the text of each record to packets."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec

from broker_runtime.api.plugin import Chunk, Rejected
from broker_runtime.api.types import Type
from broker_runtime.builtin.files.files import DataFile
from broker_runtime.builtin.files.reader import FileReader
from broker_runtime.builtin.files.settings import TextSettings
from broker_runtime.builtin.files.text import (
    Text,
    as_written,
    at_lines,
    has_undecoded,
    open_text,
    plain_texts,
    refuse_undecoded,
    share_before,
    undecoded_record,
)
from broker_runtime.data.convert.numbers import float_unless_lossy, read_decimal
from broker_runtime.mapping import Mapper, Notation, table_of_records
from broker_runtime.mapping.mapper import place_of

SAMPLED_BLOCKS = 8  # about 1 MB
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789.", b"0" * 10)

S = TypeVar("S", bound=TextSettings)


class Texts(NamedTuple):
    records: list[str]
    lines: Sequence[int]
    position: Any


class JsonRecordReader(FileReader[S]):
    @abstractmethod
    def split(self, text: Text, position: Any) -> Iterator[Texts]:
        """The records' texts, a block at a time."""

    @abstractmethod
    def split_whole(self, texts: list[str]) -> list[str] | None:
        """The records' texts of small files, or None where `split` might give others."""

    def describe(self, file: DataFile) -> Type | None:
        with open_text(file, self.settings.encoding) as text:
            top = text.position
            refuse_undecoded(file.name, text.read(1 << 16))
            text.seek(top)
            blocks = islice(self.split(text, None), SAMPLED_BLOCKS)
            return table_of_records([each for block in blocks for each in self._decoded(file, block)[0]], file.name)

    def read(self, file: DataFile, position: Any) -> Iterator[Chunk]:
        with open_text(file, self.settings.encoding) as text:
            for block in self.split(text, position):
                records, lines, rejected = self._decoded(file, block)
                chunk = self._mapper.records(records, at_lines(file.name, lines))
                done = share_before(file, block.position) if isinstance(block.position, list) else None
                yield Chunk(chunk.packets, block.position, rejected + chunk.rejected, done=done)

    def reread(self, file: DataFile | None, letters: list[Rejected]) -> Iterator[Chunk]:
        """A payload is the record; or its line, where that was not JSON."""
        decoder = msgspec.json.Decoder(float_hook=self._float_hook or float_unless_lossy)
        records, rejected = [], []
        for letter in letters:
            is_line = isinstance(letter.payload, str) and ", column " not in letter.where
            record = _decode_one(as_written(letter.payload), decoder, letter.where) if is_line else letter.payload
            if isinstance(record, Rejected):
                rejected.append(record)
            else:
                records.append(Rejected(record, "", place_of(letter)))
        chunk = self._mapper.again(records)
        yield Chunk(chunk.packets, rejected=rejected + chunk.rejected)

    def read_as_one(self, files: list[DataFile]) -> Chunk | None:
        texts = plain_texts(files, self.settings.encoding)
        if texts is None or (records := self.split_whole(texts)) is None:
            return None
        decoded, _, rejected = self._decoded(files[0], Texts(records, range(len(records)), None))
        return None if rejected else self._mapper.records(decoded)

    @cached_property
    def _mapper(self) -> Mapper:
        return Mapper(self.context.takes, self.context.mapping, self.settings.notation())

    @cached_property
    def _float_hook(self) -> Callable[[str], float | Decimal] | None:
        """A Decimal field gets a number as it is written, 1.10 with its zero."""
        kinds = _kinds_in(self.context.takes)
        return None if "decimal" not in kinds else float_unless_lossy if "any" in kinds else _as_written

    def _decoded(self, file: DataFile, block: Texts) -> tuple[list[Any], Sequence[int], list[Rejected]]:
        # A hook slows the parser, so it is used only where it may matter.
        has_long_number = b"0" * 21 in "".join(block.records).encode(errors="replace").translate(_DIGITS_AS_ZEROS)
        needs_hook = has_long_number and not _kinds_in(self.context.takes).isdisjoint(("any", "int", "str"))
        decoder = msgspec.json.Decoder(float_hook=self._float_hook or (float_unless_lossy if needs_hook else None))
        try:
            records = list(map(decoder.decode, block.records))
            if None not in records:
                return records, block.lines, []
        except (ValueError, RecursionError):
            pass
        records, lines, rejected = [], [], []
        for written, line in zip(block.records, block.lines, strict=True):
            if written.strip():
                record = _decode_one(written.strip(), decoder, f"{file.name}:{line}")
                if isinstance(record, Rejected):
                    rejected.append(record)
                else:
                    records.append(record)
                    lines.append(line)
        return records, lines, rejected


def _decode_one(written: str, decoder: msgspec.json.Decoder[Any], place: str) -> Any:
    if has_undecoded(written):
        return undecoded_record(written, place)
    try:
        if "NaN" in written or "Infinity" in written:  # not JSON, but Python's json module writes them
            record = json.loads(written, parse_float=decoder.float_hook or float_unless_lossy)
        else:
            record = decoder.decode(written.lstrip("\ufeff"))
    except RecursionError:
        return Rejected(written, "The record is nested too deeply.", place)
    except ValueError as error:
        complaint = str(error).removeprefix("JSON is malformed: ").rstrip(".")
        return Rejected(written, f"The record is not valid JSON: {complaint}.", place, mendable=True)
    return Rejected(written, "The record is null.", place) if record is None else record


def _as_written(text: str) -> float | Decimal:
    return number if repr(number := float(text)) == text else read_decimal(text, Notation())


def _kinds_in(type_: Type) -> set[str]:
    inner = [field.type for field in type_.fields] + ([type_.item] if type_.item else [])
    return {type_.kind}.union(*map(_kinds_in, inner))
