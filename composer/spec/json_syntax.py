"""JSON and HJSON with positions. Both libraries hand their scanner to hooks, where we note what it consumed."""

import json
import json.scanner
from collections.abc import Callable
from typing import Any

from composer.spec.tree import TOO_DEEP, Item, Pairs, UnreadableText

Scan = Callable[[str, int], tuple[Any, int]]


def parse_json(text: str) -> Item:
    decoder: Any = json.JSONDecoder(object_pairs_hook=Pairs)
    try:
        return _parse(text, decoder, json.scanner.py_make_scanner)  # type: ignore[attr-defined]
    except json.JSONDecodeError as error:
        raise _json_problem(text, error) from None


def parse_hjson(text: str) -> Item:
    import hjson.decoder

    decoder = hjson.HjsonDecoder(object_pairs_hook=Pairs)

    def make_scanner(decoder: Any) -> Any:
        scan, decoder.scan_object_once = hjson.decoder.make_scanner(decoder)
        return scan

    try:
        return _parse(text, decoder, make_scanner)
    except hjson.HjsonDecodeError as error:
        problem = error.msg.replace("%r", "here")
        if error.pos >= len(text.rstrip()):
            problem += ". Text without quotes runs to the end of its line, and takes any } or ] with it"
        raise UnreadableText(error.pos, f"This is not valid HJSON: {problem}.") from None
    except IndexError:
        raise UnreadableText(len(text), "The file ends inside a comment or a string. Close it.") from None


def _parse(text: str, decoder: Any, make_scanner: Callable[[Any], Scan]) -> Item:
    reached = 0

    def located(scan: Scan) -> Scan:
        def scan_item(text: str, start: int) -> tuple[Item, int]:
            nonlocal reached
            reached = start
            value, end = scan(text, start)
            return Item(value, start, end), end

        return scan_item

    def hook(parse: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given: parse(*(located(one) if _is_scanner(one) else one for one in given))

    decoder.parse_object, decoder.parse_array = hook(decoder.parse_object), hook(decoder.parse_array)
    decoder.scan_once = make_scanner(decoder)
    try:
        return Item(decoder.decode(text), len(text) - len(text.lstrip()), len(text.rstrip()))
    except RecursionError:
        raise UnreadableText(reached, TOO_DEEP) from None
    except (ValueError, OverflowError) as error:
        if hasattr(error, "pos"):
            raise
        raise UnreadableText(reached, "This number is too large. Put it in quotes.") from None


def _is_scanner(argument: Any) -> bool:
    return callable(argument) and argument is not Pairs


def _json_problem(text: str, error: json.JSONDecodeError) -> UnreadableText:
    before, after = text[: error.pos].rstrip(), text[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return UnreadableText(error.pos, "JSON has no comments. Remove this one, or rename the file to .hjson.")
    if "trailing comma" in error.msg or (before.endswith(",") and after.startswith(("}", "]"))):
        return UnreadableText(len(before), "JSON allows no comma after the last entry. Remove it.")
    if not after:
        return UnreadableText(len(before), "The file ends too early. Close every { and [.")
    if after[0] in "'\u2018\u2019\u201c\u201d":
        return UnreadableText(error.pos, f'JSON text stands in straight double quotes. Write " for {after[0]}.')
    if "',' delimiter" in error.msg and after[0] not in "]}":
        return UnreadableText(len(before), "A comma or a closing bracket is missing after this entry. Add it.")
    if "escape" in error.msg:
        return UnreadableText(error.pos, "A backslash starts an escape in JSON. Write / in paths, and \\\\ elsewhere.")
    return UnreadableText(
        error.pos, f"This is not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}."
    )
