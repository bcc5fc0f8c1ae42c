"""The OpenAPI document, from the same declarations and types that serve requests."""

import inspect
import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec

from chatkeep import __version__
from chatkeep.api.endpoints import Endpoint
from chatkeep.formats.chat import ChatMessage
from chatkeep.model.callers import Scope
from chatkeep.model.entries import NewEntry
from chatkeep.model.files import NewUpload
from chatkeep.model.transfer import ImportedSession
from chatkeep.server.http.responses import JSON

Json = dict[str, Any]

_REF = "#/components/schemas/{name}"
_GENERIC_NAME = re.compile(r'\b([A-Z][A-Za-z]*)_[a-z_.]*([A-Z][A-Za-z]*)_+(?=")')
_GUARDED_ERRORS = (400, 401, 403, 422, 429, 500, 503)
_BODY_ERRORS = (408, 413)
_OWN_HEADERS = {"create_completion": ["X-Session-Id"], "follow_session": ["Last-Event-ID"]}
_UPLOAD_FORM = {
    "type": "object",
    "required": ["file"],
    "properties": {"file": {"type": "string", "format": "binary"}, "purpose": {"type": "string"}},
}
_HEADERS = {
    "X-App-Id": "One of the key's apps. It may be left out when the key has only one.",
    "X-On-Behalf-Of": "The user, with a service key.",
    "X-External-User-Id": "Another name for `X-On-Behalf-Of`.",
    "Idempotency-Key": "For 24 hours, the same request with this key gets the same answer and is stored once.",
    "X-Session-Id": "The session to continue. It is required, and a new id starts a new session.",
    "Last-Event-ID": "Resume after the event with this id.",
}


def build_document(endpoints: Sequence[Endpoint]) -> Json:
    declared = [
        kind
        for endpoint in endpoints
        for kind in (endpoint.returns, endpoint.body_type, endpoint.api.error_type)
        if kind not in (None, NewUpload) and not isinstance(kind, str)
    ]
    # The last three are reached only from fields that are kept as raw JSON.
    types = list(dict.fromkeys([*declared, ChatMessage, NewEntry, ImportedSession]))
    refs, schemas = _with_plain_names(msgspec.json.schema_components(types, ref_template=_REF))
    schema_of = dict(zip(types, refs, strict=True))
    paths: dict[str, Json] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, schema_of)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Chatkeep",
            "version": __version__,
            "description": "The chat-history service for AI agents.",
        },
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _with_plain_names(components: object) -> Any:
    """Client generators turn these names into classes, so msgspec's `Page_Entry_` becomes `EntryPage`."""
    text = msgspec.json.encode(components).decode()
    return msgspec.json.decode(_GENERIC_NAME.sub(r"\2\1", text))


def _operation(endpoint: Endpoint, schema_of: dict[Any, Json]) -> Json:
    summary, _, details = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    if isinstance(endpoint.access, Scope):
        needed = " and ".join(f"`{scope}`" for scope in (endpoint.access, *endpoint.also))
        details = f"{details} Scope: {needed}{f' or `{endpoint.instead}`' if endpoint.instead else ''}.".strip()
    elif endpoint.needs_credential:
        details = f"{details} It needs a service key.".strip()
    is_alias = endpoint.path.startswith("/api/v1/")
    # `returns` lists media types where the answer is not JSON.
    answer: Json
    if isinstance(endpoint.returns, str):
        answer = {media_type: {} for media_type in endpoint.returns.split(", ")}
    else:
        answer = {JSON: {"schema": schema_of[endpoint.returns]}}
    error = {JSON: {"schema": schema_of[endpoint.api.error_type]}}
    operation: Json = {
        "operationId": endpoint.handler.__name__ + ("_v1" if is_alias else ""),
        "tags": [endpoint.api.name],
        "summary": summary,
        "description": details,
        "parameters": _parameters(endpoint),
        "responses": {
            str(status): {
                "description": HTTPStatus(status).phrase,
                "content": answer if status < 400 else error,
            }
            for status in (endpoint.status, *sorted(_error_statuses(endpoint)))
        },
    }
    if not endpoint.needs_credential:
        operation["security"] = []
    if endpoint.body_type is NewUpload:
        operation["requestBody"] = {"required": True, "content": {"multipart/form-data": {"schema": _UPLOAD_FORM}}}
    elif endpoint.body_type is not None:
        body = {"schema": schema_of[endpoint.body_type], "example": endpoint.example}
        operation["requestBody"] = {"required": not endpoint.body_is_optional, "content": {JSON: body}}
    return operation


def _error_statuses(endpoint: Endpoint) -> set[int]:
    statuses = set(endpoint.errors)
    if endpoint.needs_credential:
        statuses.update(_GUARDED_ERRORS)
    if endpoint.body_type is not None:
        statuses.update(_BODY_ERRORS)
    if endpoint.method != "GET":
        statuses.add(507)
    return statuses


def _parameters(endpoint: Endpoint) -> list[Json]:
    is_numbered = endpoint.path.startswith("/api/chat/")
    parameters: list[Json] = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {"type": "integer" if is_numbered else "string"},
        }
        for name in re.findall(r"\{(\w+)\}", endpoint.path)
    ]
    if endpoint.query_type is not None:
        fields = msgspec.json.schema(endpoint.query_type)["$defs"][endpoint.query_type.__name__]["properties"]
        parameters += [_query_parameter(name, schema) for name, schema in fields.items()]
    headers = ["X-App-Id"] if endpoint.needs_credential else []
    if isinstance(endpoint.access, Scope):
        headers += ["X-On-Behalf-Of", "X-External-User-Id"]
    if endpoint.method == "POST" and endpoint.path.startswith(("/v1/", "/agent/", "/api/v1/agent/")):
        headers.append("Idempotency-Key")
    headers += _OWN_HEADERS.get(endpoint.handler.__name__, [])
    return parameters + [
        {"name": name, "in": "header", "description": _HEADERS[name], "schema": {"type": "string"}} for name in headers
    ]


def _query_parameter(name: str, schema: Json) -> Json:
    # A query string has no null: an optional parameter is left out.
    given: Json = next((choice for choice in schema.pop("anyOf", ()) if choice != {"type": "null"}), {})
    schema = {key: value for key, value in (given | schema).items() if value is not None}
    parameter = {"name": name, "in": "query", "description": schema.pop("description", ""), "schema": schema}
    return parameter | ({"style": "deepObject", "explode": True} if schema.get("type") == "object" else {})
