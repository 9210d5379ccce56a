"""JSON: an array of records, at the top of the document or at a path within it. It is never held whole."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from broker_runtime.builtin.files.files import MAX_RECORD, too_large
from broker_runtime.builtin.files.json_records import JsonRecordReader, Texts
from broker_runtime.builtin.files.settings import JsonSettings
from broker_runtime.builtin.files.text import BLOCK, Text
from broker_runtime.errors import RunError
from broker_runtime.mapping import match, table_of_records
from broker_runtime.system.wording import did_you_mean, listed

_SPACE = re.compile(r"[ \t\r\n]*")
_COMMA_BEFORE_MORE = re.compile(r"[ \t\r\n]*,[ \t\r\n]*+(?=[^\]])")
_LONGEST_TOKEN = 16  # an error this near the end of what was read may just mean that more is to come
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw]).decode
_SCAN = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode  # only to find where a value ends


class JsonReader(JsonRecordReader[JsonSettings]):
    """A position is a count of records, so resuming scans the document again up to there."""

    SUFFIXES = (".json",)

    def split(self, text: Text, position: Any) -> Iterator[Texts]:
        count, size = position or 0, 0
        records, lines = [], []
        for record, line in islice(self._records(_Scanner(text)), count, None):
            records.append(record)
            lines.append(line)
            size += len(record) + 16
            if size >= BLOCK:
                count += len(records)
                yield Texts(records, lines, count)
                records, lines, size = [], [], 0
        if records:
            yield Texts(records, lines, count + len(records))

    def split_whole(self, texts: list[str]) -> list[str] | None:
        if self.settings.records:
            return None
        records: list[str] = []
        for text in texts:
            if text.lstrip().startswith("{"):
                if "[" in text:
                    self._refuse_wrapper("", text)
                records.append(text)
                continue
            try:
                records += [str(item, "utf-8") for item in _ITEMS(text)]
            except (ValueError, RecursionError):
                return None
        return records

    def _records(self, scanner: "_Scanner") -> Iterator[tuple[str, int]]:
        """Several documents may follow one another."""
        path = self.settings.records
        steps = [step for step in path.removeprefix("$").split(".") if step]
        is_first = True
        if not scanner.peek():
            raise RunError(f"{scanner.name} is empty, as a failed export leaves a file. For no records, write [].")
        while start := scanner.peek():
            if steps or (start == "[" and not path):
                yield from _records_at(scanner, steps)
            else:
                record = scanner.value()
                if is_first and not path and not scanner.peek():
                    self._refuse_wrapper(scanner.name, record[0])
                yield record
            is_first = False

    def _refuse_wrapper(self, name: str, written: str) -> None:
        """A lone object that holds an array of objects may be one record, or the wrapping of many."""
        try:
            document = json.loads(written)
        except ValueError:
            return
        table, takes = table_of_records([document]), self.context.takes
        if table and (path := _path_to_array(document)):
            fits = takes.kind == "record" and not match(table, takes, self.context.mapping).problems
            if not fits:
                raise RunError(
                    f'{name} is one object, not an array. Set "records" to "{path}" to read the records there, '
                    'or to "." to take the whole object as one record.'
                )


def _path_to_array(value: Any, depth: int = 4) -> str:
    for key, item in value.items() if isinstance(value, dict) and depth else ():
        if isinstance(item, list) and item and isinstance(item[0], dict):
            return str(key)
        if inner := _path_to_array(item, depth - 1):
            return f"{key}.{inner}"
    return ""


def _records_at(scanner: "_Scanner", steps: list[str]) -> Iterator[tuple[str, int]]:
    start = scanner.peek()
    if start == "[":
        for _ in scanner.items("]"):
            if steps:
                yield from _records_at(scanner, steps)
            else:
                yield from scanner.run_of_values()
    elif not steps:
        if (record := scanner.value())[0] != "null":
            yield record
    else:
        keys: list[str] = []
        line, found = scanner.line, False
        for _ in scanner.items("}") if start == "{" else ():
            key = scanner.key()
            keys += [key] * (len(keys) < 1000)
            if key == steps[0]:
                found = True
                yield from _records_at(scanner, steps[1:])
            else:
                scanner.skip()
        if not found:
            mend = did_you_mean(steps[0], keys) or f"The keys there are: {listed(keys)}."
            raise RunError(f'{scanner.name}:{line}: "records" names "{steps[0]}", which is not there. {mend}')


class _Scanner:
    """Steps through the outer arrays and objects, and has the json module find the end of each value in them."""

    def __init__(self, text: Text) -> None:
        self.name = text.name
        self._text = text
        self._buffer, self._at = "", 0
        self._line, self._counted = 1, 0

    @property
    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def value(self) -> tuple[str, int]:
        """The next value's text, and its line."""
        self.peek()
        while True:
            try:
                end = _SCAN(self._buffer, self._at)[1]
                if end + _LONGEST_TOKEN < len(self._buffer) or not self._read_more():
                    break
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN > len(self._buffer)
                if not (cut_short and self._read_more()):
                    self._at = error.pos
                    raise self._invalid(error.msg.removesuffix(" at").removesuffix(" starting")) from None
            except RecursionError:
                raise self._invalid("Nested too deeply") from None
        found = self._buffer[self._at : end], self.line
        self._at = end
        return found

    def run_of_values(self) -> list[tuple[str, int]]:
        """At least one item of an array, and as many more as are at hand."""
        found, buffer, at, line = [], self._buffer, self._at, self.line
        with suppress(ValueError, RecursionError):
            while comma := _COMMA_BEFORE_MORE.match(buffer, end := _SCAN(buffer, at)[1]):
                found.append((buffer[at:end], line))
                line += buffer.count("\n", at, at := comma.end())
        self._at = at
        return [*found, self.value()]

    def items(self, closing: str) -> Iterator[None]:
        """Stops before each item of the array or object that starts here."""
        self._at += 1
        while self.peek() != closing:
            yield
            if self.peek() == ",":
                self._at += 1
            elif self.peek() != closing:
                raise self._invalid(f"Expecting ',' or '{closing}'")
        self._at += 1

    def key(self) -> str:
        if self.peek() != '"':
            raise self._invalid("Expecting a name in double quotes")
        key: str = json.loads(self.value()[0])
        if self.peek() != ":":
            raise self._invalid("Expecting ':'")
        self._at += 1
        return key

    def skip(self) -> None:
        if self.peek() == "[":  # may be larger than any record
            for _ in self.items("]"):
                self.value()
        else:
            self.value()

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if held > MAX_RECORD + _LONGEST_TOKEN:
            raise too_large(f"{self.name}:{self.line}", 'If it holds the records, name their path in "records".')
        more = self._text.read(max(BLOCK, min(held, MAX_RECORD - held)))
        if more:
            self._line = self.line
            self._buffer, self._at, self._counted = self._buffer[self._at :] + more, 0, 0
        return bool(more)

    def _invalid(self, complaint: str) -> RunError:
        near = self._buffer[self._at : self._at + 20].partition("\n")[0]
        place = f"before {near!a}" if self._at < len(self._buffer) else "at the end of the file"
        return RunError(f"{self.name}:{self.line}: this is not valid JSON. {complaint} {place}.")
