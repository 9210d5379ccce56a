"""The JSON Schema of a solution file, from the declared keys and each plugin's settings."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from broker_runtime.builtin.bricks.catalogue import READY_MADE
from broker_runtime.engine.plugins import PluginKind, available, load_plugin
from broker_runtime.units import Duration, Quantity
from composer.spec.keys import KEYS_BY_KIND, BrickKeys, ConnectionKeys, ServiceKeys, SolutionKeys

Schema = dict[str, Any]
_VARIABLE = {"type": "string", "pattern": r"\$\{"}


def solution_schema(plugins: Callable[[PluginKind], Iterable[str]] = available) -> Schema:
    schema = schema_of(SolutionKeys)
    kinds = {"brick": _brick(), "broker": _kind("broker", plugins), "sink": _kind("sink", plugins)}
    kinds["service"] = schema_of(ServiceKeys)
    running = {"required": ["address", "proto"], "not": {"required": ["service"]}, "$ref": "#/$defs/service"}
    schema["properties"]["components"]["additionalProperties"] = {
        "type": "object",
        "oneOf": [*({"required": [kind]} for kind in kinds), running],
        "allOf": [{"if": {"required": [kind]}, "then": {"$ref": f"#/$defs/{kind}"}} for kind in kinds],
    }
    chain = {"type": "string", "pattern": "->"}
    schema["properties"]["connections"]["items"] = {"anyOf": [chain, schema_of(ConnectionKeys)]}
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Composer solution"}
    return heading | schema | {"patternProperties": {"^x-": True}, "$defs": kinds}


def schema_of(declared: type[msgspec.Struct]) -> Schema:
    """Of one set of keys or settings, with no references."""
    (schema,), definitions = msgspec.json.schema_components([declared], schema_hook=_quantity, ref_template="{name}")

    def inlined(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return [inlined(item) for item in part]
        if not isinstance(part, dict):
            return part
        # A class's name and docstring speak to us, and not to the author of a solution.
        named = definitions[part["$ref"]] if "$ref" in part else {}
        named = {key: value for key, value in named.items() if key not in ("title", "description")}
        return {key: inlined(value) for key, value in (named | part).items() if key != "$ref"}

    return dict(inlined(schema))


def _brick() -> Schema:
    schema: Schema = schema_of(BrickKeys) | {"allOf": []}
    for name, brick in READY_MADE.items():
        options = schema_of(brick.options)
        options["properties"] = {key: _or_variable(value) for key, value in options["properties"].items()}
        own = {"description": brick.description, "properties": {"options": options}}
        schema["allOf"].append({"if": {"properties": {"brick": {"const": name}}}, "then": own})
    return schema


def _kind(kind: PluginKind, plugins: Callable[[PluginKind], Iterable[str]]) -> Schema:
    schema, names = schema_of(KEYS_BY_KIND[kind]), sorted(plugins(kind))
    del schema["additionalProperties"]
    schema["properties"][kind]["enum"] = names
    schema["allOf"] = []
    for name in names:
        settings = schema_of(load_plugin(kind, name).SETTINGS)
        own = {key: _or_variable(value) for key, value in settings["properties"].items()}
        settings["properties"] = dict.fromkeys(schema["properties"], True) | own
        schema["allOf"].append({"if": {"properties": {kind: {"const": name}}}, "then": settings})
    return schema


def _or_variable(schema: Schema) -> Schema:
    notes = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    return notes | (schema if schema == {"type": "string"} else {"anyOf": [schema, _VARIABLE]})


def _quantity(declared: type) -> Schema:
    if not issubclass(declared, Quantity):
        raise NotImplementedError
    spelled = r"^\s*[0-9.]+\s*[a-zA-Z]*\s*$"
    return {
        "title": "duration" if issubclass(declared, Duration) else "size",
        "type": ["number", "string"],
        "minimum": 0,
        "pattern": spelled,
    }
