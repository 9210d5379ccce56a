"""The manual's reference page, from the declared keys and each plugin's settings."""

import json
from collections.abc import Callable, Iterable, Iterator

import msgspec

from broker_runtime.builtin.bricks.catalogue import READY_MADE
from broker_runtime.engine.plugins import PluginKind, available, load_plugin
from composer.spec.json_schema import Schema, schema_of
from composer.spec.keys import KEYS_BY_KIND, ComponentKeys, ConnectionKeys, SharedKeys, SolutionKeys, SourceKeys

_HEADING = """\
# Reference

Every key of [the solution file](solution-file.md), as `compose schema --markdown` prints it. A duration is a number of
seconds, or text such as `"500ms"`, `"2s"`, `"5m"`, `"1h"` or `"1d"`. A size is a number of bytes, or text such as
`"512Mi"` (powers of 1,024) or `"500MB"` (powers of 1,000).
"""
_NAMES = {"string": "text", "array": "list", "boolean": "`true` or `false`"}


def reference(plugins: Callable[[PluginKind], Iterable[str]] = available) -> str:
    return "\n".join([_HEADING, *_keys(), *_plugins("broker", plugins), *_plugins("sink", plugins), *_ready_made()])


def _keys() -> Iterator[str]:
    shared = ", ".join(f"`{key}`" for key in SharedKeys.__struct_fields__)
    yield _section(
        "## The solution", f"It may also give every component a default for {shared}.", SolutionKeys, SharedKeys
    )
    yield _section("## A connection", "", ConnectionKeys)
    yield _section("## Every component", "", ComponentKeys)
    yield _section("## A source", "A broker, an inlet, or a service that takes nothing.", SourceKeys, ComponentKeys)
    for kind, keys in KEYS_BY_KIND.items():
        yield _section(f"## A {kind}", "", keys, SourceKeys)


def _plugins(kind: PluginKind, plugins: Callable[[PluginKind], Iterable[str]]) -> Iterator[str]:
    for name in sorted(plugins(kind)):
        plugin = load_plugin(kind, name)
        yield _section(f"### The `{name}` {kind}", plugin.summary(), plugin.SETTINGS)


def _ready_made() -> Iterator[str]:
    for name, brick in READY_MADE.items():
        yield _section(f"### Options of the `{name}` brick", brick.description, brick.options)


def _section(title: str, about: str, keys: type[msgspec.Struct], told: type[msgspec.Struct] = msgspec.Struct) -> str:
    """`told` has the keys that another section lists."""
    rows = [row for key, row in _rows(schema_of(keys)) if key not in told.__struct_fields__]
    table = "\n".join(["| Key | Takes | Default | Meaning |", "|---|---|---|---|", *rows]) if rows else ""
    return "\n\n".join(filter(None, [title, about, table])) + "\n"


def _rows(schema: Schema, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in schema.get("properties", {}).items():
        if "properties" in value:
            yield from ((key, row) for _, row in _rows(value, f"{prefix}{key}."))
            continue
        given = value.get("default")
        default = "" if given in (None, "", [], {}) else f"`{json.dumps(given)}`"
        default = "required" if key in schema.get("required", ()) else default
        cells = (f"`{prefix}{key}`", _takes(value), default, value.get("description", ""))
        yield key, "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _takes(schema: Schema) -> str:
    if "anyOf" in schema:
        return ", ".join(dict.fromkeys(_takes(choice) for choice in schema["anyOf"] if choice != {"type": "null"}))
    if "enum" in schema:
        return ", ".join(f"`{json.dumps(choice)}`" for choice in schema["enum"])
    kind: str = schema.get("title") or schema.get("type", "any")
    return _NAMES.get(kind, kind)
