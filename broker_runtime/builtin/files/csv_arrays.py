"""Reads a plainly written block of CSV straight into Arrow arrays, with the values that any other block would get."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from broker_runtime.api.plugin import Columns
from broker_runtime.builtin.files.csv_layout import Layout
from broker_runtime.data.convert import Notation
from broker_runtime.encoding.arrow_buffers import binary_of

MOST_COLUMNS = 200
_SURELY_EXACT = 15  # a float holds any number of this many digits
_NUMBERS = {"int": r"(?:0|-?[1-9][0-9]{0,17})", "float": r"(?:0|-?[1-9][0-9]{0,14}|-?(?:0|[1-9][0-9]{0,14})\.[0-9]+)"}
_NOT_A_SPACE = r"\x00-\x20\x80-\xc2\xe1-\xe3\xef"  # negated; by the first byte, so this leaves out some letters too


class ArrayParser:
    def __init__(self, layout: Layout, notations: dict[str, Notation]) -> None:
        dialect = layout.dialect
        self._holds = {name: notations[name].holds for name in layout.names}
        cells = [
            _cell(holds, dialect.delimiter, dialect.quote, not place)
            for place, holds in enumerate(self._holds.values())
        ]
        self._grammar = rf"\A(?:{re.escape(dialect.delimiter).join(cells)}\r?\n)+\z"
        self._header = (
            layout.repeatable_header[0] if set(self._holds.values()) == {"str"} and layout.repeatable_header else ""
        )
        types = {name: pa.int64() if holds == "int" else pa.string() for name, holds in self._holds.items()}
        self._options = (
            csv.ReadOptions(column_names=layout.names, use_threads=False, block_size=1 << 30),
            csv.ParseOptions(delimiter=dialect.delimiter, quote_char=dialect.quote or False),
            csv.ConvertOptions(check_utf8=False, column_types=types, null_values=[""]),
        )

    @staticmethod
    def suits(layout: Layout, notations: dict[str, Notation]) -> bool:
        dialect = layout.dialect
        is_plain = dialect.delimiter in ",;\t|" and dialect.quote in ('"', "") and not dialect.padded
        have_points = all(
            each.holds == "str" or (each.holds != "bool" and each.decimal in ("", ".")) for each in notations.values()
        )
        return is_plain and have_points and layout.width == len(layout.names) <= MOST_COLUMNS

    def __call__(self, block: str) -> Columns | None:
        """None unless each line is one row, and each of its cells has only one reading."""
        try:
            data = block.encode()
            if (self._header and self._header in block) or not pc.match_substring_regex(binary_of(data), self._grammar)[
                0
            ].as_py():
                return None
            table = csv.read_csv(pa.py_buffer(data), *self._options)
        except (UnicodeError, pa.ArrowInvalid):
            return None
        arrays = {
            name: table[name].combine_chunks() if table[name].num_chunks > 1 else table[name].chunk(0)
            for name in self._holds
        }
        arrays |= {name: _floats(arrays[name]) for name, holds in self._holds.items() if holds == "float"}
        # A column with no value must not look as if it had shown its type.
        return None if any(array is None or array.null_count == len(array) for array in arrays.values()) else arrays


def _cell(holds: str, delimiter: str, quote: str, is_first: bool) -> str:
    """The first cell is never blank, as a row of blanks is no row."""
    if holds in _NUMBERS:
        bare = quoted = _NUMBERS[holds] + "?" * (not is_first)
    else:
        special = re.escape(delimiter) + quote
        bare = f"[^{_NOT_A_SPACE}{special}]" * is_first + rf"[^{special}\r\n]*"
        quoted = f'[^{_NOT_A_SPACE}"]' * is_first + r'(?:[^"\r\n]|"")*'
    return f'(?:{bare}|"{quoted}")' if quote else f"(?:{bare})"


def _floats(cells: Any) -> Any:
    """None where one has more digits than its float says."""
    lengths = pc.binary_length(cells)
    shortest, longest = pc.min_max(lengths).as_py().values()
    if not shortest:
        cells = pc.if_else(lengths.cast(pa.bool_()), cells, pa.nulls(1, pa.string())[0])
    numbers = cells.cast(pa.float64())
    if longest > _SURELY_EXACT:
        is_long = pc.greater(lengths, pc.binary_length(binary_of(bytes(_SURELY_EXACT)))[0])
        if not numbers.filter(is_long).cast(pa.string()).equals(cells.filter(is_long)):
            return None
    return numbers
