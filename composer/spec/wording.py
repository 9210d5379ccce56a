"""Phrases that many mistakes share."""

import difflib
import json
from collections.abc import Iterable
from typing import Any


def quoted(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else text[:77] + "..."


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def closest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    found = difflib.get_close_matches(word.casefold()[:100], by_folded, n=1, cutoff=0.66)
    return by_folded[found[0]] if found else None


def suggestion(word: str, known: Iterable[str], otherwise: str = "Choose from") -> str:
    """A sentence, with a space before it, that names what was meant or else all that there is."""
    known = list(known)
    if meant := closest(word, known):
        return f" Did you mean {quoted(meant)}?"
    return f" {otherwise} {listed(known)}." if known else ""
