"""How a new key or value is written in each syntax."""

import json
import re
from typing import Any

from composer.spec.editing_pieces import YAML_SUFFIXES

_WORD = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_BARE_IN_FLOW = re.compile(r"[A-Za-z_/]([\w ./>-]*[\w/])?", re.ASCII)
_BARE_IN_BLOCK = re.compile(r"[A-Za-z_/$](?!.*(: | #))([ -~]*[!-9;-~])?")
# Other readers of YAML take all of these for something else than text.
_RESERVED = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def key_text(key: str, suffix: str, quoted: bool = False) -> str:
    bare = suffix != ".json" and not quoted and _WORD.fullmatch(key) and key.lower() not in _RESERVED
    return key if bare else _json(key)


def inline(value: Any, suffix: str, quoted: bool = False) -> str:
    """On one line. HJSON text is always quoted, as bare text would swallow what follows it."""
    if isinstance(value, dict):
        entries = (f"{key_text(key, suffix, quoted)}: {inline(item, suffix, quoted)}" for key, item in value.items())
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(item, suffix, quoted) for item in value) + "]"
    return value if suffix in YAML_SUFFIXES and not quoted and _is_bare(value, _BARE_IN_FLOW) else _json(value)


def spread(value: Any, suffix: str, indent: str, step: str, quoted: bool) -> str:
    """In brackets, with each entry on a line of its own."""
    if not (value and isinstance(value, dict | list)):
        return inline(value, suffix, quoted)
    keyed, inner = isinstance(value, dict), indent + step
    pairs = [(f"{key_text(key, suffix, quoted)}: ", value[key]) for key in value] if keyed else [("", v) for v in value]
    comma = "," if quoted or suffix != ".hjson" else ""
    body = f"{comma}\n".join(inner + key + spread(item, suffix, inner, step, quoted) for key, item in pairs)
    return f"{{\n{body}\n{indent}}}" if keyed else f"[\n{body}\n{indent}]"


def block(value: Any, indent: str, after_dash: bool = False) -> str:
    """What follows the colon or dash of a YAML entry that stands at `indent`."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"\n{inner}{key_text(key, '.yaml')}:{block(item, inner)}" for key, item in value.items()]
        return " " + "".join(lines).lstrip() if after_dash else "".join(lines)
    if isinstance(value, list) and value:
        return "".join(f"\n{inner}-{block(item, inner, after_dash=True)}" for item in value)
    if isinstance(value, str) and "\n" in value.strip() and value.replace("\n", "").isprintable():
        lines = [f"\n{inner}{line}" if line else "\n" for line in value.removesuffix("\n").split("\n")]
        return (" |" if value.endswith("\n") else " |-") + "".join(lines)
    return " " + (value if _is_bare(value, _BARE_IN_BLOCK) else _json(value))


def _is_bare(value: Any, pattern: re.Pattern[str]) -> bool:
    return isinstance(value, str) and bool(pattern.fullmatch(value)) and value.lower() not in _RESERVED


def _json(value: Any) -> str:
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))
