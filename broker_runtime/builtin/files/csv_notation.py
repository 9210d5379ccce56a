"""Works out from a sample how each column of text writes its numbers and dates, and what it holds."""

import re
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from broker_runtime.data.convert.notation import NULL_WORDS, Holds, Notation
from broker_runtime.data.convert.numbers import lossless_number, marks_that_fit
from broker_runtime.data.convert.times import orders_that_fit

LONGEST_VALUE = 64
_DIGIT = re.compile(r"\d")
# These look at all of a column's words at once, one a line, which spares most of them a closer look.
_PLAIN_NUMBERS = re.compile(r"(?:(?:0|-?[1-9]\d{0,8}|-0(?=\.))(?:\.\d{1,6})?(?:\n|$))++", re.ASCII)
_MAY_BE_THOUSANDS = re.compile(r"^-?[1-9]\d{0,2}\.\d{3}$", re.MULTILINE)
_MAY_HAVE_MARK = re.compile(r"^[^a-zA-Z\n.,]*+[.,].*", re.MULTILINE)
_MAY_HAVE_ORDER = re.compile(r"^(?:[a-zA-Z]+,? )?\d\d?[-/. ].*", re.MULTILINE)


class Evidence:
    """What one column's cells prove. 1,5 proves the decimal comma, and 13/02/2024 that the day comes first."""

    def __init__(self) -> None:
        self.words: set[str] = set()  # the first sample's
        self.marks = Counter[str]()  # how many words prove each; never zero
        self.orders = Counter[bool]()

    def add(self, cells: Iterable[str]) -> None:
        words = set(map(str.strip, cells)) - NULL_WORDS
        self.words = self.words or words
        text = "\n".join(word for word in words if len(word) <= LONGEST_VALUE and "\n" not in word)
        if _PLAIN_NUMBERS.fullmatch(text):
            self.marks += Counter({".": text.count(".") - len(_MAY_BE_THOUSANDS.findall(text))})
            return
        self.marks.update(fit[0] for fit in map(marks_that_fit, _MAY_HAVE_MARK.findall(text)) if len(fit) == 1)
        self.orders.update(fit[0] for fit in map(orders_that_fit, _MAY_HAVE_ORDER.findall(text)) if len(fit) == 1)

    def is_numeric(self) -> bool:
        some = sorted(self.words)[:: len(self.words) // 20 + 1]
        return sum(bool(marks_that_fit(word[:LONGEST_VALUE])) for word in some) > len(some) / 2


def notations(evidence: dict[str, Evidence], given: Notation, delimiter: str) -> dict[str, Notation]:
    """A column's own evidence counts first, and then that of the others."""
    usual_mark = _usual_mark(evidence.values(), delimiter)
    all_orders = {order for column in evidence.values() for order in column.orders}

    def notation_of(column: Evidence) -> Notation:
        decimal = given.decimal or _own_mark(column.marks) or usual_mark
        day_first = _only_order(set(column.orders) or all_orders)
        notation = replace(given, all_text=True, decimal=decimal, day_first=day_first)
        return replace(notation, holds=_holds(column.words, notation))

    return {name: notation_of(column) for name, column in evidence.items()}


def _own_mark(marks: Counter[str]) -> str:
    """The mark that is proved over twice as often as the other; "?" if neither is, and "" if none is proved."""
    if not marks:
        return ""
    mark = max(marks, key=marks.__getitem__)
    return mark if marks[mark] > 2 * (marks.total() - marks[mark]) else "?"


def _usual_mark(columns: Iterable[Evidence], delimiter: str) -> str:
    marks = {mark for column in columns if column.marks and column.is_numeric() for mark in column.marks}
    if marks == {","} and delimiter == ",":  # "1,2" may be a list, and is no reason to read 1.250 as a thousand
        return "?"
    if len(marks) == 1:
        return marks.pop()
    return "?" if delimiter == ";" else ""  # Excel saves with ; where the comma is the decimal mark


def _only_order(orders: set[bool]) -> bool | None:
    return min(orders) if len(orders) == 1 else None


def held_in_common(verdicts: set[Holds]) -> Holds:
    """What a column holds, from what it was found to hold in each of several files."""
    return min(verdicts) if len(verdicts) == 1 else "float" if verdicts == {"int", "float"} else "str"


def _holds(words: set[str], notation: Notation) -> Holds:
    if words and all(word.lower() in ("true", "false") for word in words):
        return "bool"
    text = "\n".join(words)
    if not _DIGIT.search(text):
        return "str"
    is_plain = _PLAIN_NUMBERS.fullmatch(text) and text.count("\n") < len(words)
    if is_plain and "." not in text:
        return "int"
    if is_plain and notation.decimal in ("", "."):
        return "float"
    return _spelled_numbers(words, notation)


def _spelled_numbers(words: set[str], notation: Notation) -> Holds:
    numbers = []
    for word in words:
        if (number := lossless_number(word, notation) if len(word) <= LONGEST_VALUE else None) is not None:
            numbers.append(number)
        elif _DIGIT.search(word) and word != "#DIV/0!":
            return "str"  # such as 0870 or A12: the others are codes too
    if 3 * len(numbers) < 2 * len(words) or not numbers:  # a stray "unknown" does not make the other numbers text
        return "str"
    return "float" if float in map(type, numbers) else "int"
