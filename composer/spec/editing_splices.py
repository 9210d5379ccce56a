"""The smallest change of a text that replaces, adds or removes one entry, in the style of its neighbours."""

import re
from collections.abc import Iterator
from typing import Any

from composer.spec.editing_pieces import COMMENT, YAML_SUFFIXES, TextEntry, TextPiece, skip
from composer.spec.editing_spelling import block, inline, key_text, spread

Splice = tuple[int, int, str]  # from, to, and what stands there afterwards
Edit = list[Splice]

_COMMA = re.compile(rf"(?>\s|{COMMENT})*,")
_REST_OF_LINE = re.compile(rf"(?>[ \t,]|{COMMENT})*(?=[\r\n]|\Z)")
_NEWLINE = re.compile(r"\r\n?|\n")
_SPACES = re.compile(r"[ \t]*")
_LEAD = re.compile(r"\s*[:-]")
_NOT_BARE_TEXT = re.compile(r"""["'\[{]|(true|false|null|-?\d[\d.eE+-]*)$""")


class Splicer:
    """Where a method yields several edits, the best-looking one comes first, and the last is the surest."""

    def __init__(self, text: str, suffix: str) -> None:
        self.text, self.suffix = text, suffix
        self.is_yaml = suffix in YAML_SUFFIXES

    def replace(self, holder: TextPiece, entry: TextEntry, value: Any) -> Iterator[Edit]:
        old = entry.value
        quoted = self.text.startswith(('"', "'"), old.start if self.is_yaml else entry.start)
        if self.is_yaml and not holder.bracketed:
            lead = skip(_LEAD, self.text, entry.key_end)
            keeps_style = old.bracketed or (quoted and "\n" not in str(value))
            pretty = block(value, self._indent(entry.start), holder.shape is list)
            padding = self.text[lead : old.start]
            start = old.start - 1 if padding and not padding.strip(" ") and pretty[0] == " " else lead
            if not keeps_style:
                yield [(start, old.end, pretty)]
            yield [(start, old.end, " " + inline(value, self.suffix, quoted))]
        else:
            if self._is_spread(old):
                yield [(old.start, old.end, self._spread(value, entry, old, quoted))]
            yield [(old.start, old.end, " " * (old.start == old.end) + inline(value, self.suffix, quoted))]

    def append(self, holder: TextPiece, key: str | int, value: Any) -> Iterator[Edit]:
        last = holder.entries[-1]
        quoted = self.text[last.start] in "\"'" and (holder.shape is dict or self.is_yaml)
        label = f"{key_text(key, self.suffix, quoted)}:" if isinstance(key, str) else ""
        end, indent = last.value.end, self._indent(last.start)
        line_end = skip(_REST_OF_LINE, self.text, end)
        if self.is_yaml and not holder.bracketed:
            lead = f"\n{indent}{label or '-'}"
            if not (quoted or (last.value.bracketed and isinstance(value, dict))):
                yield [(line_end, line_end, lead + block(value, indent, not label))]
            yield [(line_end, line_end, f"{lead} {inline(value, self.suffix, quoted)}")]
            return
        like_last = self._is_spread(last.value)
        spelled = self._spread(value, last, last.value, quoted) if like_last else inline(value, self.suffix, quoted)
        entry = f"{label} {spelled}".lstrip()
        if not (self._starts_line(last.start) or self._is_bare_text(last.value)):
            yield [(end, end, f", {entry}")]
        elif (comma := skip(_COMMA, self.text, end)) > end:
            line_end = skip(_REST_OF_LINE, self.text, comma)
            yield [(line_end, line_end, f"\n{indent}{entry},")]
        else:
            with_commas = self.suffix != ".hjson" or self._has_commas(holder)
            yield [(end, end, "," * with_commas), (line_end, line_end, f"\n{indent}{entry}")]

    def fill(
        self, holder: TextPiece | None, entry: TextEntry | None, empty: TextPiece, value: Any, roomy: bool
    ) -> Iterator[Edit]:
        """Give an empty collection its first entry. A `roomy` one is to get many, each on its own line."""
        quoted = not self.is_yaml and self.text.startswith('"', entry.start if entry else 0)
        if not empty.bracketed:  # the file holds nothing, or only comments
            body = (
                block(value, "").replace("\n  ", "\n") if self.is_yaml else spread(value, self.suffix, "", "  ", False)
            )
            end = len(self.text)
            yield [(end, end, "\n" * (not self._starts_line(end)) + body.lstrip() + "\n")]
            return
        opening = self.text.index("{" if empty.shape is dict else "[", empty.start) + 1
        body = inline(value, self.suffix, quoted)[1:-1]
        if self.text[opening : empty.end - 1].strip():
            yield [(opening, opening, body + " ")]
            return
        if roomy and self.is_yaml and holder and entry and not holder.bracketed:
            lead = skip(_LEAD, self.text, entry.key_end)
            yield [(lead, empty.end, block(value, self._indent(entry.start), holder.shape is list))]
        elif roomy and not self.is_yaml and (entry is None or self._starts_line(entry.start)):
            indent = self._margin(empty.start)
            yield [(opening, empty.end - 1, f"\n{indent}{indent or '  '}{body}\n{indent}")]
        yield [(opening, empty.end - 1, body)]

    def remove(self, holder: TextPiece, entry: TextEntry, owner: TextEntry | None) -> Edit:
        """`owner` is the entry whose value is `holder`."""
        text, start, end = self.text, entry.start, entry.value.end
        index, is_block = holder.entries.index(entry), self.is_yaml and not holder.bracketed
        following = holder.entries[index + 1 : index + 2]
        comma = end if is_block else skip(_COMMA, text, end)
        edit: Edit = []
        if text[end:comma].strip(" \t,"):  # a comment or a new line stands before its comma
            edit.append((comma - 1, comma, ""))
        else:
            end = comma
        if index and not (is_block or following or comma > entry.value.end):
            before = holder.entries[index - 1].value.end
            if (spare := skip(_COMMA, text, before)) > before:
                edit.append((spare - 1, spare, ""))
        if len(holder.entries) == 1 and (emptied := self._emptied(holder, entry, owner, end)):
            return emptied
        if self._starts_line(start) and (line := _REST_OF_LINE.match(text, end)) and "," not in line[0][:1]:
            return [*edit, self._lines(start, line.end())]
        if following and not text[end : following[0].start].strip():
            return [*edit, (start, following[0].start, "")]
        return [*edit, (start if is_block else len(text[:start].rstrip(" \t")), end, "")]

    def rename(self, entry: TextEntry, key: str) -> Edit:
        return [(entry.start, entry.key_end, key_text(key, self.suffix, self.text[entry.start] in "\"'"))]

    def apply(self, edit: Edit) -> str:
        text, newline = self.text, found[0] if (found := _NEWLINE.search(self.text)) else "\n"
        for start, end, new in reversed(sorted(edit, key=lambda splice: splice[0])):  # noqa: C413 (ties keep their order)
            text = text[:start] + new.replace("\n", newline) + text[end:]
        return text

    def _emptied(self, holder: TextPiece, entry: TextEntry, owner: TextEntry | None, end: int) -> Edit:
        brackets = "{}" if holder.shape is dict else "[]"
        if holder.bracketed:
            around = self.text[holder.start : entry.start] + self.text[end : holder.end]
            return [(holder.start, holder.end, brackets)] if "".join(around.split()) == brackets else []
        if owner is None or not self._starts_line(entry.start):
            return [(entry.start, end, brackets)]
        lead = skip(re.compile(r"\s*[:-]([ \t]+&\S+)?"), self.text, owner.key_end)
        return [(lead, lead, f" {brackets}"), self._lines(entry.start, skip(_REST_OF_LINE, self.text, end))]

    def _lines(self, start: int, end: int) -> Splice:
        start, after = self._line_start(start), skip(_NEWLINE, self.text, end)
        ends_file = after == end
        return (len(self.text[:start].removesuffix("\n").removesuffix("\r")) if ends_file else start), after, ""

    def _has_commas(self, holder: TextPiece) -> bool:
        first, last = holder.entries[0], holder.entries[-1]
        if first is last:
            return self.text[first.start] == '"' and holder.shape is dict and not self._is_bare_text(last.value)
        return bool(_COMMA.match(self.text, first.value.end)) and not self._is_bare_text(last.value)

    def _is_bare_text(self, piece: TextPiece) -> bool:
        return self.suffix == ".hjson" and not _NOT_BARE_TEXT.match(self.text[piece.start : piece.end])

    def _is_spread(self, piece: TextPiece) -> bool:
        return bool(piece.entries) and self._starts_line(piece.entries[0].start)

    def _spread(self, value: Any, entry: TextEntry, model: TextPiece, quoted: bool) -> str:
        indent = self._margin(entry.start)
        step = self._margin(model.entries[0].start).removeprefix(indent) or "  "
        return spread(value, self.suffix, indent, step, quoted)

    def _line_start(self, offset: int) -> int:
        return max(self.text.rfind("\n", 0, offset), self.text.rfind("\r", 0, offset)) + 1

    def _starts_line(self, offset: int) -> bool:
        return not self.text[self._line_start(offset) : offset].strip()

    def _indent(self, offset: int) -> str:
        return re.sub(r"\S", " ", self.text[self._line_start(offset) : offset])

    def _margin(self, offset: int) -> str:
        start = self._line_start(offset)
        return self.text[start : skip(_SPACES, self.text, start)]
