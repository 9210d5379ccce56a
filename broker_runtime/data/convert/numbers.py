"""Numbers and truth values, however they are spelled."""

import math
import re
from decimal import Decimal, InvalidOperation
from typing import Any

from broker_runtime.data.convert.notation import NULL_WORDS, Ambiguous, Notation, Unreadable

EXACT_IN_FLOAT = 2**53
FLOAT32_MAX = 3.4028235677973362e38
MAX_DIGITS = 4000
INT_BOUNDS = {
    **dict.fromkeys(("int32", "sint32", "sfixed32"), (-(2**31), 2**31 - 1)),
    **dict.fromkeys(("int64", "sint64", "sfixed64"), (-(2**63), 2**63 - 1)),
    **dict.fromkeys(("uint32", "fixed32"), (0, 2**32 - 1)),
    **dict.fromkeys(("uint64", "fixed64"), (0, 2**64 - 1)),
}
TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}

_SPACES = " '\u00a0\u202f\u2009\u2019"


def _spelling(point: str, comma: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{comma}{_SPACES}]\d{{3}})+|[1-9]\d?(?:[{comma}]\d\d)+[{comma}]\d{{3}}"
    return re.compile(rf"[-+]?(?:(?:\d+|{grouped})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}
_TO_ASCII = {0x2212: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF0B, 0xFF1A)}  # full-width forms
_NOT_FINITE = re.compile(r"[-+]?(?:nan|inf|infinity)", re.IGNORECASE)
_CODE = re.compile(
    r"[-+]?0\d|\+\d[\d ]*$|\d+[eE]\d+$|-0$|\(?\d+[-)]$|.*\d[ ']\d{3}$"
)  # a postcode, a phone number, a short hash


def marks_that_fit(text: str) -> list[str]:
    """The decimal marks with which `text` is a number."""
    text = _signed(text)
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]


def _signed(text: str) -> str:
    """With plain digits, and a minus in front for the accountant's (3.25) and 3.25-."""
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    if text.endswith(")") and text.startswith("("):
        return f"-{text[1:-1]}"
    return f"-{text[:-1]}" if text.endswith("-") else text


def _plain(text: str, notation: Notation) -> str:
    """`text` as Python writes numbers."""
    written, text = text, _signed(text.strip())
    marks = marks_that_fit(text)
    if not marks:
        if _NOT_FINITE.fullmatch(text):
            return text
        raise Unreadable(written, "is not a number.")
    if notation.decimal in marks:
        return text.translate(_TO_PLAIN[notation.decimal])
    if notation.decimal in _SPELLINGS:
        raise Unreadable(written, f'is not a number with "{notation.decimal}" as the decimal mark (see "decimal").')
    if len(marks) == 2 and ("," in text or ("." in text and notation.decimal == "?")):
        either = " or ".join(text.translate(_TO_PLAIN[mark]) for mark in marks)
        raise Ambiguous(written, f'may be {either}. Set "decimal" to "." or ",".')
    return text.translate(_TO_PLAIN[marks[0]])


def read_decimal(value: Any, notation: Notation) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise Unreadable(value, "is not a number.")
    try:
        if isinstance(value, str):
            return Decimal(_plain(value, notation))
        return Decimal(repr(value) if isinstance(value, float) else value)
    except InvalidOperation:
        raise Unreadable(value, "is out of range.") from None


def read_int(value: Any, notation: Notation, proto: str = "") -> int:
    if isinstance(value, int):
        whole = int(value)
    else:
        number = read_decimal(value, notation)
        if not number.is_finite() or number != number.to_integral_value():
            raise Unreadable(value, "is not a whole number.")
        if number.adjusted() > MAX_DIGITS:
            raise Unreadable(value, f"has more than {MAX_DIGITS} digits.")
        if abs(number) >= EXACT_IN_FLOAT and isinstance(value, float):
            raise Unreadable(value, "is a float too large to stand for one whole number.")
        whole = int(number)
    if proto in INT_BOUNDS and not INT_BOUNDS[proto][0] <= whole <= INT_BOUNDS[proto][1]:
        raise Unreadable(value, f"does not fit in {proto}.")
    return whole


def read_float(value: Any, notation: Notation, proto: str = "") -> float:
    if isinstance(value, float):
        result = value
    else:
        number = read_decimal(value, notation)
        result = nearest_float(number)
        # A fraction becomes the nearest float, as everywhere; a whole number, often an id, must stay itself.
        if number.as_tuple().exponent == 0 and abs(result) >= EXACT_IN_FLOAT and number != result:
            raise Unreadable(value, "would be rounded as a float. Declare the field as int or Decimal.")
    if proto == "float" and FLOAT32_MAX < abs(result) < math.inf:
        raise Unreadable(value, "does not fit in a 32-bit float.")
    return result


def nearest_float(value: int | float | Decimal) -> float:
    if isinstance(value, float):
        return value
    number = Decimal(value)
    result = math.nan if number.is_nan() else float(number)
    if number.is_finite() and (math.isinf(result) or (number and not result)):
        raise Unreadable(number, "is out of the range of a float.")
    return result


def read_bool(value: Any, notation: Notation) -> bool:
    if isinstance(value, str) and value.strip().lower() in TRUTHS:
        return TRUTHS[value.strip().lower()]
    if isinstance(value, int | float | Decimal) and value in (0, 1):
        return bool(value)
    raise Unreadable(value, "is neither true nor false.")


def lossless_number(text: str, notation: Notation) -> int | float | None:
    """The number that says all that `text` does, if there is one."""
    if _CODE.match(text.strip()):
        return None
    try:
        plain = _plain(text, notation)
        if plain.lstrip("+-").isdigit():
            return int(plain) if len(plain) <= 20 and -(2**63) <= int(plain) < 2**64 else None
        return float(plain) if _survives_as_float(Decimal(plain)) else None
    except (Unreadable, InvalidOperation):
        return None


def float_unless_lossy(text: str) -> float | Decimal:
    """For a JSON parser: a number with more digits than a float holds becomes a Decimal."""
    if len(text) < 17 and "e" not in text and "E" not in text:
        return float(text)
    exact = read_decimal(text, Notation())
    return float(text) if _survives_as_float(exact) else exact


def _survives_as_float(exact: Decimal) -> bool:
    """Programs print a float with up to 19 digits, of which the last few say nothing."""
    number, digits = float(exact), len(exact.as_tuple().digits)
    if not exact.is_finite() or Decimal(repr(number)) == exact:
        return True
    return digits <= 19 and Decimal(f"{number:.{digits}g}") == exact


def read_untyped(text: str, notation: Notation) -> Any:
    """A cell of a column that held only numbers, or only truth values, where it was sampled."""
    word = text.strip()
    if word in NULL_WORDS:
        return None
    if notation.holds == "bool":
        return {"true": True, "false": False}.get(word.lower(), text)
    number = lossless_number(word, notation)
    if number is None:
        return text
    return float(number) if notation.holds == "float" and abs(number) < EXACT_IN_FLOAT else number
