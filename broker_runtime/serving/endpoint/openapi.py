"""An endpoint's OpenAPI 3.1 document, from the types at its two ends."""

from typing import Any

from broker_runtime.api.types import ANY, Type
from broker_runtime.mapping import REST

Schema = dict[str, Any]

_SCALARS: dict[str, Schema] = {
    "bool": {"type": "boolean"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "str": {"type": "string"},
    "bytes": {"type": "string", "contentEncoding": "base64"},
    "decimal": {"type": ["string", "number"], "format": "decimal"},
    "datetime": {"type": "string", "format": "date-time"},
    **{kind: {"type": "string", "format": kind} for kind in ("date", "time", "duration", "uuid")},
    "array": {"type": "array"},
}
_ERROR = {
    "type": "object",
    "properties": {"error": {"type": "string"}, "field": {"type": "string"}},
    "required": ["error"],
}
_REFUSALS = {
    "400": "The body is not JSON, or is nested too deep.",
    "401": "The token is missing or wrong.",
    "408": "The body came too slowly.",
    "413": "The body is too large.",
    "422": "The JSON does not fit. `field` says where.",
    "500": "A brick failed on the request, or its replies cannot be given.",
    "503": "The solution is overloaded or stopping, and has not taken the request.",
    "504": "There was no answer in time. The request may still be processed.",
}


def document(title: str, request: Type, reply: Type | None, public: bool) -> Schema:
    def post(name: str, summary: str, answers: Schema) -> Schema:
        error = _json({"$ref": "#/components/schemas/Error"})
        refusals = {status: {"description": text, **error} for status, text in _REFUSALS.items()}
        body = {"required": True, **_json({"$ref": "#/components/schemas/Request"})}
        return {"post": {"operationId": name, "summary": summary, "requestBody": body, "responses": answers | refusals}}

    schemas = {"Request": schema_of(request), "Error": _ERROR}
    if reply is None:
        paths = {"/": post("process", "Hand in a packet.", {"202": {"description": "A checkpoint holds the packet."}})}
    else:
        schemas["Reply"], reference = schema_of(reply), {"$ref": "#/components/schemas/Reply"}
        one = {"200": {"description": "The reply.", **_json(reference)}, "204": {"description": "It was filtered."}}
        every = {"200": {"description": "The replies.", **_json({"type": "array", "items": reference})}}
        paths = {
            "/": post("process", "Get a request's one reply.", one),
            "/all": post("processAll", "Get every reply of a request, be there none or many.", every),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": "1"},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [] if public else [{"token": []}],
    }


def schema_of(type_: Type) -> Schema:
    schema = _present(type_)
    return {"anyOf": [schema, {"type": "null"}]} if type_.nullable and schema else schema


def _present(type_: Type) -> Schema:
    match type_.kind:
        case "record":
            fields = [field for field in type_.fields if field.name != REST]
            return {
                **({"title": type_.name} if type_.name else {}),
                "type": "object",
                "properties": {field.name: schema_of(field.type) for field in fields},
                "required": [field.name for field in fields if field.required and not field.type.nullable],
            }
        case "list":
            return {"type": "array", "items": schema_of(type_.item or ANY)}
        case "map":
            return {"type": "object", "additionalProperties": schema_of(type_.item or ANY)}
        case "enum":
            return {"enum": list(dict.fromkeys(value for _, value in type_.choices))}
    return _SCALARS.get(type_.kind, {})


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
