"""Works out from a sample how each column of text writes its numbers and dates, and what it holds."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from broker_runtime.data.schema.cells.notation import NULL_WORDS, Holds, Notation
from broker_runtime.data.schema.cells.numbers import lossless_number, marks_that_fit
from broker_runtime.data.schema.cells.times import orders_that_fit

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
        self.marks = {".": 0, ",": 0}
        self.orders = {True: 0, False: 0}

    def add(self, cells: Iterable[str]) -> None:
        words = set(map(str.strip, cells)) - NULL_WORDS
        self.words = self.words or words
        text = "\n".join(word for word in words if len(word) <= LONGEST_VALUE and "\n" not in word)
        if _PLAIN_NUMBERS.fullmatch(text):
            self.marks["."] += text.count(".") - len(_MAY_BE_THOUSANDS.findall(text))
            return
        for marks in map(marks_that_fit, _MAY_HAVE_MARK.findall(text)):
            if len(marks) == 1:
                self.marks[marks[0]] += 1
        for orders in map(orders_that_fit, _MAY_HAVE_ORDER.findall(text)):
            if len(orders) == 1:
                self.orders[orders[0]] += 1

    def is_numeric(self) -> bool:
        some = sorted(self.words)[:: len(self.words) // 20 + 1]
        return sum(bool(marks_that_fit(word[:LONGEST_VALUE])) for word in some) > len(some) / 2


def notations(evidence: dict[str, Evidence], given: Notation, delimiter: str) -> dict[str, Notation]:
    """A column's own evidence counts first, and then that of the others."""
    numeric = [column for column in evidence.values() if any(column.marks.values()) and column.is_numeric()]
    marks = {mark for column in numeric for mark, count in column.marks.items() if count}
    orders = {order for column in evidence.values() for order, count in column.orders.items() if count}
    usual_order = orders.pop() if len(orders) == 1 else None
    if delimiter == ";":  # as Excel saves CSV where the comma is the decimal mark
        usual_mark = marks.pop() if len(marks) == 1 else "?"
    else:  # a lone column of "1,2" may hold lists, and is no reason to read 1.250 as a thousand
        usual_mark = "." if marks == {"."} else "?" if marks == {","} else ""
        usual_mark = "," if marks == {","} and delimiter != "," else usual_mark
    result = {}
    for name, column in evidence.items():
        own_marks = [mark for mark, count in column.marks.items() if count]
        own_orders = [order for order, count in column.orders.items() if count]
        notation = replace(
            given,
            all_text=True,
            decimal=given.decimal or (own_marks[0] if len(own_marks) == 1 else "?" if own_marks else usual_mark),
            day_first=own_orders[0] if len(own_orders) == 1 else None if own_orders else usual_order,
        )
        if len(own_marks) == 2 and not given.decimal and max(column.marks.values()) > 2 * min(column.marks.values()):
            notation = replace(notation, decimal=max(column.marks, key=column.marks.__getitem__))
        result[name] = replace(notation, holds=_holds(column.words, notation))
    return result


def held_in_common(verdicts: set[Holds]) -> Holds:
    """What a column holds, from what it was found to hold in each of several files."""
    return min(verdicts) if len(verdicts) == 1 else "float" if verdicts == {"int", "float"} else "str"


def _holds(words: set[str], notation: Notation) -> Holds:
    if words and all(word.lower() in ("true", "false") for word in words):
        return "bool"
    text = "\n".join(words)
    if not _DIGIT.search(text):
        return "str"
    if (
        _PLAIN_NUMBERS.fullmatch(text)
        and text.count("\n") < len(words)
        and ("." not in text or notation.decimal in ("", "."))
    ):
        return "float" if "." in text else "int"
    numbers = []
    for word in words:
        if (number := lossless_number(word, notation) if len(word) <= LONGEST_VALUE else None) is not None:
            numbers.append(number)
        elif _DIGIT.search(word) and word != "#DIV/0!":
            return "str"  # such as 0870 or A12: the others are codes too
    if 3 * len(numbers) < 2 * len(words) or not numbers:  # a stray "unknown" does not make the other numbers text
        return "str"
    return "float" if float in map(type, numbers) else "int"
