"""Describes the API in OpenAPI 3.1. The schemas come from the types that the server decodes and encodes."""

import re
from functools import cache
from typing import get_args

import msgspec

from orchestrator.model import versions
from orchestrator.model.errors import HTTP_STATUSES
from orchestrator.model.protocol.commands import PublicCommand, Refusal, Reply
from orchestrator.model.protocol.routes import API, COMMAND_ROUTE
from orchestrator.views.answers import Json
from orchestrator.web.operations import OPERATIONS, PATH_PARAMETERS, Operation

_JSON = "application/json"
# The keys that only the command line uses, and which may change.
_INTERNAL_KEYS = {
    **{command.__name__: {"isChecked"} for command in get_args(PublicCommand)},
    "Submit": {"isChecked", "namesMayRepeat", "isDraft", "scheduledTime"},
    "Modify": {"isChecked", "labels"},
    "SubmittedManifest": {"file", "commit", "blobs", "has_base", "has_settings"},
    "Reply": {"isSubmission", "taskId"},
}


@cache
def description() -> Json:
    types = [PublicCommand, Reply, Refusal, *(one.answer for one in OPERATIONS.values() if one.answer)]
    schemas, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(types, schemas, strict=True))
    for name, keys in _INTERNAL_KEYS.items():
        for key in keys:
            del components[name]["properties"][key]
    paths = {
        f"{API}/{path}": {"get": _reading(path, operation, schema_of.get(operation.answer))}
        for path, operation in OPERATIONS.items()
    }
    paths[COMMAND_ROUTE] = {"post": _changing(schema_of[PublicCommand], schema_of[Reply])}
    refusals = {
        code.value: {"description": f"A refusal with the code {code}.", "content": _as_json(schema_of[Refusal])}
        for code in HTTP_STATUSES
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Orchestrator", "version": versions.NUMBER, "description": "Later releases may add keys."},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": refusals,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _reading(path: str, operation: Operation, answer: Json | None) -> Json:
    parameters = [_parameter(name, "path", PATH_PARAMETERS[name], True) for name in re.findall(r"{(\w+)}", path)]
    parameters += (
        _parameter(name, "query", schema, name in operation.required) for name, schema in operation.parameters.items()
    )
    content: Json = (_as_json(answer) if answer else {}) | {media: {} for media in operation.other_media}
    return {
        "operationId": operation.id,
        "summary": operation.summary,
        "parameters": parameters,
        "responses": _responses(operation.summary, content),
    }


def _changing(command: Json, reply: Json) -> Json:
    return {
        "operationId": "sendCommand",
        "summary": "Submits or changes jobs, or manages the cluster",
        "requestBody": {"required": True, "content": _as_json(command)},
        "responses": _responses("The change has been saved to disk", _as_json(reply)),
    }


def _parameter(name: str, place: str, schema: Json, is_required: bool) -> Json:
    rest = {key: value for key, value in schema.items() if key != "description"}
    return {"name": name, "in": place, "required": is_required, "description": schema["description"], "schema": rest}


def _responses(summary: str, content: Json) -> Json:
    refusals = {str(status): {"$ref": f"#/components/responses/{code}"} for code, status in HTTP_STATUSES.items()}
    return {"200": {"description": f"{summary}.", "content": content}, **refusals}


def _as_json(schema: Json) -> Json:
    return {_JSON: {"schema": schema}}
