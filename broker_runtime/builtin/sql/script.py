"""Splits SQL text into statements and finds their parameters, leaving strings and comments alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from broker_runtime.builtin.sql.address import Dialect

_DOUBLED = r"'(?:[^']|'')*+'"
_ESCAPED = r"'(?:[^'\\]|\\.|'')*+'"
_NAME = r'"(?:[^"]|"")*+"|`(?:[^`]|``)*+`'
_COMMENTS = {"postgresql": r"--[^\n]*", "mysql": r"(?:--(?=\s)|--+$|\#)[^\n]*", "sqlite": r"--[^\n]*"}
_STRINGS = {
    "postgresql": rf"[eE]{_ESCAPED}|{_DOUBLED}|\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$",
    "mysql": _ESCAPED,
    "sqlite": _DOUBLED,
}
_NAMES = {"postgresql": _NAME, "mysql": r'"(?:[^"\\]|\\.|"")*+"|' + _NAME, "sqlite": _NAME + r"|\[[^]]*\]"}


class Token(NamedTuple):
    kind: str
    text: str

    @property
    def word(self) -> str:
        return self.text.lower() if self.kind == "word" else ""

    @property
    def name(self) -> str:
        return self.text[1:-1].replace(self.text[0] * 2, self.text[0]) if self.kind in ("name", "string") else self.text


@dataclass(frozen=True)
class Statement:
    tokens: tuple[Token, ...]
    line: int

    @property
    def code(self) -> list[Token]:
        return [token for token in self.tokens if token.kind != "space"]

    @property
    def parameters(self) -> list[str]:
        return [token.text[1:] for token in self.tokens if token.kind == "parameter"]

    @property
    def is_query(self) -> bool:
        words = [token.word for token in self.code if token.word]
        return bool(words) and words[0] in ("select", "with", "values", "table") and not {"into", "set"} & set(words)

    def text(self, mark: str) -> str:
        """With the driver's `mark` for each parameter."""
        percent = "%%" if mark == "%s" else "%"
        return "".join(mark if kind == "parameter" else text.replace("%", percent) for kind, text in self.tokens)


@cache
def _tokenizer(dialect: Dialect) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<space>\s+|{_COMMENTS[dialect]}|/\*.*?\*/)|(?P<string>{_STRINGS[dialect]})|(?P<name>{_NAMES[dialect]})"
        r"|(?P<parameter>(?<![:\w]):[^\W\d]\w*)|(?P<word>(?:[\w$]|[^\s\0-\x7f])+)|(?P<sign>.)",
        re.DOTALL | re.MULTILINE,
    )


def statements(script: str, dialect: Dialect) -> Iterator[Statement]:
    tokens: list[Token] = []
    line = first_line = 1
    for found in _tokenizer(dialect).finditer(script + "\n;"):
        token = Token(found.lastgroup or "", found[0])
        if token.text == ";":
            if tokens:
                yield Statement(tuple(tokens), first_line)
            tokens = []
        elif tokens or token.kind != "space":
            first_line = first_line if tokens else line
            tokens.append(token)
        line += token.text.count("\n")
