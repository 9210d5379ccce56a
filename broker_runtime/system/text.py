"""From bytes to text, for every file and body that people save or send."""

import codecs
import io
import json
from pathlib import Path


def encoding_of(start: bytes) -> str:
    """UTF-8, unless the first four bytes show UTF-16 or UTF-32. Decoding with it drops a byte-order mark."""
    return json.detect_encoding(start)


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        return io.TextIOWrapper(file, encoding_of(file.peek(4))).read()


def encode_like(original: bytes, text: str) -> bytes:
    """`text` in the encoding of `original`, with its byte order and its mark."""
    encoding = encoding_of(original)
    if original.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):  # Python writes the machine's own order
        return f"\ufeff{text}".encode(f"{encoding}-be")
    return text.encode(encoding)


def without_mark(utf8: bytes) -> bytes:
    """For a parser that takes UTF-8 as it is: JSON over HTTP, and files that Composer appends to."""
    return utf8.removeprefix(codecs.BOM_UTF8)
