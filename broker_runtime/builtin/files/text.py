"""A text file, read in blocks of whole lines from a position that can be stored."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from broker_runtime.api.plugin import Rejected
from broker_runtime.builtin.files.files import MAX_RECORD, DataFile, too_large
from broker_runtime.errors import RunError
from broker_runtime.mapping import Where
from broker_runtime.system.text import encoding_of

BLOCK = 1 << 17  # characters: a few thousand usual records
_UNDECODED = re.compile("[\udc80-\udcff]")
_SHOWN_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
_ENCODING_MEND = 'Save it as UTF-8, or set "encoding" (Excel on Windows writes "cp1252").'
WORKBOOKS = (".xlsx", ".xlsm")
_WORKBOOK_PART = re.compile(rb"\[Content_Types\]\.xml|xl/|docProps/|_rels/")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive. Use the zip broker",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save the sheet as CSV or .xlsx",
    b"PAR1\x15": "a Parquet file. Use the parquet broker",
    b"\x28\xb5\x2f\xfd": "compressed. End its name with .zst",
    b"\x1f\x8b": "compressed. End its name with .gz",
}


class Text:
    def __init__(self, name: str, stream: IO[str]) -> None:
        self.name = name
        self.line = 1  # the number of the next line; kept by whoever splits the blocks
        self._stream = stream

    @property
    def position(self) -> list[Any]:
        return [str(self._stream.tell()), self.line]  # `tell` may exceed 64 bits

    def seek(self, position: list[Any]) -> None:
        self._stream.seek(int(position[0]))
        self.line = position[1]

    def read(self, size: int) -> str:
        return self._stream.read(size)

    def block(self, scale: int = 1) -> str:
        start = self.read(BLOCK * scale)
        return start + self.next_line(start)

    def next_line(self, after: str = "") -> str:
        line = self._stream.readline(MAX_RECORD + 1)
        if len(line) > MAX_RECORD:
            number = self.line + count_lines(after)
            raise too_large(f"{self.name}:{number}", "Check that this is the right file for this broker.")
        return line


def share_before(file: DataFile, position: list[Any]) -> float | None:
    """The higher bits of what `tell` gives are the decoder's state."""
    return None if file.compression else min(1.0, int(position[0]) % (1 << 64) / max(1, file.size))


@contextmanager
def open_text(file: DataFile, encoding: str) -> Iterator[Text]:
    """Bytes that do not decode are kept as surrogates, so that only their own records are set aside."""
    with file.unpacked() as stream:
        start = stream.read(8)
        if start.startswith(b"PK") and (file.suffix in WORKBOOKS or _WORKBOOK_PART.search(stream.read(1 << 12))):
            raise RunError(f"{file.name} is not text, but a workbook. Use the xlsx broker, or save the sheet as CSV.")
        stream.seek(0)
        for signature, what in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise RunError(f"{file.name} is not text, but {what}.")
        if encoding.lower().replace("-", "") in ("", "utf8"):
            encoding = encoding_of(start)
        try:
            yield Text(file.name, io.TextIOWrapper(stream, encoding, "surrogateescape", newline=""))
        except UnicodeError:
            raise RunError(f"{file.name} is not {encoding} text. {_ENCODING_MEND}") from None


def plain_texts(files: list[DataFile], encoding: str) -> list[str] | None:
    """The whole text of each small file; or None, where one needs the closer look of `open_text`."""
    try:
        texts = [file.content().decode(encoding or "utf-8").removeprefix("\ufeff") for file in files]
    except UnicodeError:
        return None
    return None if any("\0" in text for text in texts) else texts


def count_lines(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def at_lines(name: str, lines: Sequence[int]) -> Where:
    return lambda row: f"{name}:{lines[row]}"


def has_undecoded(text: str) -> bool:
    return not text.isascii() and _UNDECODED.search(text) is not None


def refuse_undecoded(name: str, start: str, lines_above: int = 0) -> None:
    """Near the start of a file, a stray byte is far less likely than another encoding."""
    if not start.isascii() and (found := _UNDECODED.search(start)):
        line = lines_above + count_lines(start[: found.start()]) + 1
        byte = ord(found[0]) - 0xDC00
        raise RunError(f"{name}:{line}: the byte 0x{byte:02X} is not text in this encoding. {_ENCODING_MEND}")


def as_written(payload: str) -> str:
    """A dead letter's text. What was shown as \\xNN, and is not mended, fails to decode again."""
    return _SHOWN_BYTE.sub(lambda found: chr(0xDC00 + int(found[1], 16)), payload)


def undecoded_record(text: str, place: str) -> Rejected:
    payload = _UNDECODED.sub(lambda found: f"\\x{ord(found[0]) - 0xDC00:02x}", text)
    return Rejected(
        payload, f"The record holds bytes that are not text in this encoding. {_ENCODING_MEND}", place, mendable=True
    )
