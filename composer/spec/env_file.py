r"""A `.env` file, read as Docker Compose 2 reads it, so that its values are the same under every command.

PLAIN=a $OTHER ${OTHER:-default} $$   # a comment
SINGLE='as it stands, but for \' '
DOUBLE="as plain, with \n, \$ and the like"
"""

import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from composer.errors import UsageError
from composer.spec.document import read_text, shown

_BLANK = re.compile(r"(?:\s|#.*)*")
_NAME = re.compile(r"(?:export\s+)?([\w.\[\]-]+)[^\S\n]*(?:([=:])[^\S\n]*|$)", re.MULTILINE)
_QUOTED = {quote: re.compile(rf"{quote}((?:[^{quote}\\]|\\.)*){quote}", re.DOTALL) for quote in "'\""}
_ESCAPE = re.compile(r"\\([abfnrtv$\\]|0[0-7]{3})")
_ESCAPED = dict(zip("abfnrtv\\", "\a\b\f\n\r\t\v\\", strict=True)) | {"$": "$$"}
_VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{(?:([A-Za-z_]\w*)(\}|:?[-+?]))?)", re.ASCII)
_KEEP_IT = "To keep a $ as it is, put the value in single quotes."


@dataclass
class EnvFile:
    values: dict[str, str] = field(default_factory=dict)
    notices: dict[str, str] = field(default_factory=dict)  # by name. None of them shows a value, or a part of one


class _Unreadable(ValueError):
    pass


def read_env_file(file: Path, shell: Mapping[str, str]) -> EnvFile:
    text, read, at = read_text(file).replace("\r\n", "\n"), EnvFile(), 0
    if "\r" in text:
        raise UsageError(f"{shown(file)} has lines that end in CR alone, which Compose misreads. Save it with LF.")
    known = ChainMap(dict(shell), read.values)
    while (at := _BLANK.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        place = f"{shown(file)}:{text.count(chr(10), 0, at) + 1}"
        if not (name := _NAME.match(text, at)):
            raise UsageError(f"{place}: This is not NAME=VALUE. Mend the line, or start it with #.")
        at, unset = name.end(), list[str]()
        if not name[2]:  # a name alone stands for the shell's value
            continue
        try:
            read.values[name[1]], at = _value(text, at, known, unset)
        except _Unreadable as error:
            raise UsageError(f"{place}: The value of {name[1]} {error}") from None
        if unset:
            read.notices[name[1]] = f"{place}: {name[1]} names a variable that is not set, and so is empty. {_KEEP_IT}"
    return read


def _value(text: str, at: int, known: Mapping[str, str], unset: list[str]) -> tuple[str, int]:
    """Also where it ends."""
    quote = text[at : at + 1]
    if quote not in _QUOTED:
        line = text[at:].partition("\n")[0]
        return _filled(line.partition(" #")[0].rstrip(), known, unset), at + len(line)
    if not (quoted := _QUOTED[quote].match(text, at)):
        raise _Unreadable(f"opens a {quote} and never closes it. Add the other.")
    value = re.sub(r"\\(.)", lambda it: quote if it[1] == quote else it[0], quoted[1], flags=re.DOTALL)
    if quote == '"':
        value = _filled(_ESCAPE.sub(lambda it: _ESCAPED.get(it[1]) or chr(int(it[1], 8)), value), known, unset)
    return value, quoted.end()


def _filled(text: str, known: Mapping[str, str], unset: list[str]) -> str:
    pieces, at = [], 0
    while found := _VARIABLE.search(text, at):
        pieces.append(text[at : found.start()])
        dollar, bare, braced, rule = found.groups()
        name, at = bare or braced, found.end()
        if dollar:
            pieces.append("$")
        elif not name:
            raise _Unreadable(f"has a ${{ that starts no variable. {_KEEP_IT}")
        elif bare or rule == "}":
            pieces.append(known.get(name, ""))
            unset += [] if name in known else [name]
        else:
            end = _closing_brace(text, at)
            pieces.append(_by_rule(name, rule, text[at:end], known, unset))
            at = end + 1
    return "".join((*pieces, text[at:]))


def _by_rule(name: str, rule: str, other: str, known: Mapping[str, str], unset: list[str]) -> str:
    """With a colon, an empty value counts as none."""
    is_set = bool(known.get(name)) if rule.startswith(":") else name in known
    if rule.endswith("+"):
        return _filled(other, known, unset) if is_set else ""
    if is_set:
        return known[name]
    if rule.endswith("?"):
        raise _Unreadable(f"needs {name}, which is not set. Set it.")
    return _filled(other, known, unset)


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile(r"\$\{|\}").finditer(text, start):
        depth += -1 if brace[0] == "}" else 1
        if not depth:
            return brace.start()
    raise _Unreadable(f"has a ${{ that is never closed. {_KEEP_IT}")
