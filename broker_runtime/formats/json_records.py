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
from broker_runtime.formats.files import DataFile
from broker_runtime.formats.reader import Reader
from broker_runtime.formats.settings import TextSettings
from broker_runtime.formats.text import Text, has_undecoded, open_text, refuse_undecoded, undecoded_record
from broker_runtime.mapping import Mapper, table_of_records
from broker_runtime.schema.types import Type

SAMPLED_BLOCKS = 8  # about 1 MB

S = TypeVar("S", bound=TextSettings)


class Texts(NamedTuple):
    records: list[str]
    lines: Sequence[int]
    position: Any


class JsonRecordReader(Reader[S]):
    @abstractmethod
    def split(self, text: Text, position: Any) -> Iterator[Texts]:
        """The records' texts, a block at a time."""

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
                chunk = self._mapper.records(records, [f"{file.name}:{line}" for line in lines].__getitem__)
                yield Chunk(chunk.packets, block.position, rejected + chunk.rejected)

    @cached_property
    def _mapper(self) -> Mapper:
        return Mapper(self.context.takes, self.context.mapping, self.settings.notation())

    @cached_property
    def _decode(self) -> Callable[[str], Any]:
        return json_decoder(self.context.takes).decode

    def _decoded(self, file: DataFile, block: Texts) -> tuple[list[Any], Sequence[int], list[Rejected]]:
        try:
            records = list(map(self._decode, block.records))
            if None not in records:
                return records, block.lines, []
        except (ValueError, RecursionError):
            pass
        records, lines, rejected = [], [], []
        for written, line in zip(block.records, block.lines, strict=True):
            if written.strip():
                record = self._decode_one(written.strip(), f"{file.name}:{line}")
                if isinstance(record, Rejected):
                    rejected.append(record)
                else:
                    records.append(record)
                    lines.append(line)
        return records, lines, rejected

    def _decode_one(self, written: str, place: str) -> Any:
        if has_undecoded(written):
            return undecoded_record(written, place)
        try:
            # Python's json module writes NaN and Infinity, so files have them, though JSON does not.
            lenient = "NaN" in written or "Infinity" in written
            hook = json_decoder(self.context.takes).float_hook if lenient else None
            record = json.loads(written, parse_float=hook) if lenient else self._decode(written.lstrip("\ufeff"))
        except RecursionError:
            return Rejected(written, "The record is nested too deeply.", place)
        except ValueError as error:
            return Rejected(
                written, f"The record is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}.", place
            )
        return Rejected(written, "The record is null.", place) if record is None else record


def json_decoder(target: Type) -> msgspec.json.Decoder[Any]:
    """A decoder that keeps all the digits of a number where `target` has a Decimal to put them in."""
    return msgspec.json.Decoder(float_hook=_exact_number if _has_decimal(target) else None)


def _exact_number(text: str) -> float | Decimal:
    return number if repr(number := float(text)) == text else Decimal(text)


def _has_decimal(type_: Type) -> bool:
    inner = [field.type for field in type_.fields] + ([type_.item] if type_.item else [])
    return type_.kind == "decimal" or any(map(_has_decimal, inner))
