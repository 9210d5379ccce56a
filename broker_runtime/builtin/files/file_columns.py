"""Which columns of a whole file its receivers take. One that asks for the `path` is spared the content."""

from collections.abc import Mapping

from broker_runtime.api.types import REST, Type
from broker_runtime.mapping import match, source_table
from broker_runtime.mapping.matching import Pair

COLUMNS = {"name": Type("str"), "content": Type("bytes"), "size": Type("int"), "path": Type("str")}
CALLED = "a whole file"


def columns_taken(takes: Type, mapping: Mapping[str, str | int]) -> list[str]:
    declared = {field.name for field in takes.fields}
    is_untyped = takes.kind in ("any", "map")
    pairs = _pairs(takes, mapping)
    named = {pair.source[0] for pair in pairs if pair.by != "name" or not pair.target or pair.target[0] in declared}
    brings_content = REST in declared or (is_untyped and "path" not in named)
    return [name for name in COLUMNS if name in {"name", "size", *named} or (name == "content" and brings_content)]


def takes_content_as_it_is(takes: Type, mapping: Mapping[str, str | int]) -> bool:
    """And not as text, say."""
    pairs = [pair for pair in _pairs(takes, mapping) if pair.source == ("content",)]
    is_taken = "content" in columns_taken(takes, mapping)
    return is_taken and all(pair.type.kind in ("any", "bytes") for pair in pairs)


def takes_content_as_text(takes: Type, mapping: Mapping[str, str | int]) -> bool:
    return {pair.type.kind for pair in _pairs(takes, mapping) if pair.source == ("content",)} == {"str"}


def _pairs(takes: Type, mapping: Mapping[str, str | int]) -> list[Pair]:
    return match(source_table(COLUMNS, CALLED), takes, mapping).pairs
