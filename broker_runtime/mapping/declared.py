"""What a source declares of its columns, carried over to the packets that a mapping makes of them."""

from collections.abc import Mapping

from msgspec.structs import replace

from broker_runtime.api.types import ANY, Type
from broker_runtime.mapping.matching import Pair, match
from broker_runtime.mapping.tables import source_table


def mapped_type(source: Type, target: Type, mapping: Mapping[str, str | int]) -> Type | None:
    """The `type` of a Chunk that `Mapper(target, mapping)` makes of rows of `source`."""
    pairs = match(source, target, mapping).pairs
    if not pairs or not pairs[0].target:
        return None
    asked = {field.name: field.type for field in target.fields}
    columns = {
        pair.target[0]: _type_of(pair, source) if len(pair.target) == 1 else asked.get(pair.target[0], ANY)
        for pair in pairs
    }
    renamed = {pair.source[0]: pair.target[0] for pair in pairs if len(pair.source) == len(pair.target) == 1}
    keeps_key = set(source.primary_key) <= set(renamed)
    key = tuple(renamed[name] for name in source.primary_key) if keeps_key else ()
    return replace(source_table(columns), primary_key=key)


def _type_of(pair: Pair, source: Type) -> Type:
    """The source's, unless a typed receiver had the values converted."""
    found = source
    for name in pair.source:
        inner = next((field.type for field in found.fields if field.name == name), ANY)
        found = replace(inner, nullable=True) if found.nullable else inner
    is_converted = pair.type.kind not in ("any", found.kind) or pair.type.fields or pair.type.item
    return pair.type if is_converted else found
