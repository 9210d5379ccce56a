"""An endpoint's OpenAPI 3.1 document, from the types at its two ends."""

from typing import Any

from broker_runtime.api.types import ANY, Type
from broker_runtime.builtin.brokers.endpoint import EndpointSettings
from broker_runtime.mapping import REST
from broker_runtime.serving.endpoint.framing import EVENTS, LINES
from broker_runtime.serving.endpoint.uploads import Uploads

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
_FILE = {"type": "string", "format": "binary"}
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
    "422": "The request does not fit. `field` says where.",
    "500": "A brick failed on the request, or its replies cannot be given.",
    "503": "The solution is overloaded or stopping, and has not taken the request.",
    "504": "There was no answer in time. The request may still be processed.",
}


def document(title: str, request: Type, reply: Type | None, settings: EndpointSettings) -> Schema:
    def post(name: str, summary: str, answers: Schema) -> Schema:
        error = _json({"$ref": "#/components/schemas/Error"})
        refusals = {status: {"description": text, **error} for status, text in _REFUSALS.items()}
        body = {"required": True, "content": _bodies(request, settings)}
        return {"post": {"operationId": name, "summary": summary, "requestBody": body, "responses": answers | refusals}}

    schemas, route = {"Request": schema_of(request), "Error": _ERROR}, settings.route
    if reply is None:
        paths = {route: post("process", "Hand in a packet.", {"202": {"description": "A checkpoint holds it."}})}
    elif settings.format != "json":
        spoken = {"description": "As in OpenAI's API.", **_json({"type": "object"})}
        paths = {route: post("process", "Call it as OpenAI's API.", {"200": spoken})}
    else:
        schemas["Reply"], reference = schema_of(reply), {"$ref": "#/components/schemas/Reply"}
        single, array = _replies(reference, settings), _replies({"type": "array", "items": reference}, settings)
        one = {"200": {"description": "The reply.", "content": single}, "204": {"description": "It was filtered."}}
        every = {"200": {"description": "The replies.", "content": array}}
        paths = {
            route: post("process", "Get a request's one reply.", one),
            f"{route.rstrip('/')}/all": post("processAll", "Get every reply, be there none or many.", every),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": "1"},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [] if settings.public else [{"token": []}],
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


def _bodies(request: Type, settings: EndpointSettings) -> Schema:
    bodies: Schema = _json({"$ref": "#/components/schemas/Request"})["content"]
    uploads = Uploads(request)
    if uploads.file_fields and settings.format == "json":
        form, lists = _present(request), {field.name for field in request.fields if field.type.kind == "list"}
        for name in uploads.file_fields:
            form["properties"][name] = {"type": "array", "items": _FILE} if name in lists else _FILE
        bodies["multipart/form-data"] = {"schema": form}
    if uploads.takes_raw and settings.format == "json":
        bodies["application/octet-stream"] = {"schema": _FILE}
    return bodies


def _replies(schema: Schema, settings: EndpointSettings) -> Schema:
    if settings.content_type:
        return {settings.content_type: {"schema": _FILE}}
    stream = {"schema": {"type": "string", "description": "Each reply as JSON, as soon as it is made."}}
    return {"application/json": {"schema": schema}, **{media.decode(): stream for media in (EVENTS, *LINES)}}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
