"""Phrases that many mistakes share."""

import json
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from typing import Any


def quoted(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else text[:77] + "..."


def listed(names: Iterable[str], most: int = 30) -> str:
    names = list(names)
    shown = ", ".join(name[:80] for name in names[:most]) or "none"
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def aligned(rows: Sequence[Sequence[str]], numbers: Container[int] = ()) -> list[str]:
    """The lines of a table, with the columns of `numbers` to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = ([(it.rjust if at in numbers else it.ljust)(widths[at]) for at, it in enumerate(row)] for row in rows)
    return ["  ".join(row).rstrip() for row in padded]


def closest(word: str, known: Iterable[str]) -> str | None:
    """The name most like `word`, whatever its case and punctuation, or else one that it is a part of."""
    from difflib import get_close_matches

    word, names = loose(word)[:100], {loose(name): name for name in known}
    found = get_close_matches(word, names, n=1, cutoff=0.66)
    found = found or [name for name in names if len(word) > 2 and word in name]
    return names[found[0]] if found else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The question, or nothing if no name is close."""
    meant = closest(word, known)
    return f"Did you mean {quoted(meant)}?" if meant else ""


def suggestion(word: str, known: Iterable[str], otherwise: str = "Choose from") -> str:
    """A sentence, with a space before it, that names what was meant or else all that there is."""
    known = list(known)
    if question := did_you_mean(word, known):
        return f" {question}"
    return f" {otherwise} {listed(known)}." if known else ""


@lru_cache(maxsize=4096)
def loose(name: str) -> str:
    """What two names share if they differ only in case, spaces, underscores, hyphens and dots."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold()) or name
