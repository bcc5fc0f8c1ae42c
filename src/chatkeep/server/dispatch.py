"""The path of every request: admit it, check its caller, read it, run it, answer and record it."""

import functools
import os
import re
import time
from typing import Any
from urllib.parse import parse_qsl

from starlette.responses import Response
from starlette.types import Receive, Send
from starlette.types import Scope as AsgiScope

from chatkeep.api.endpoints import (
    Access,
    Api,
    AppRequestContext,
    Endpoint,
    PublicRequestContext,
    RequestContext,
    Stream,
)
from chatkeep.api.file_content import answer_with_files
from chatkeep.api.inputs import parse_body, parse_query
from chatkeep.model.errors import (
    ChatkeepError,
    MethodNotAllowed,
    NotFound,
    RequestTimeout,
    Unauthenticated,
    Unavailable,
)
from chatkeep.model.files import NewUpload
from chatkeep.model.transfer import Download
from chatkeep.server.admission import Admission
from chatkeep.server.auth import delegation
from chatkeep.server.http.requests import Headers, decode_path_value
from chatkeep.server.http.responses import download_response, json_response
from chatkeep.server.http.streams import StreamResponse
from chatkeep.server.http.uploads import read_upload
from chatkeep.server.routes import api_of_path
from chatkeep.server.service import Service
from chatkeep.server.telemetry import describe_failure, log

_USABLE_REQUEST_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# An answer depends on who asks, so no cache on the way may keep it.
_NO_STORE = (b"cache-control", b"no-store")
_SHORT_QUERY_BYTES = 32


class Dispatcher:
    """The ASGI app for the endpoints at one path. With none, it answers the paths that nothing matches."""

    def __init__(self, service: Service, endpoints: list[Endpoint]) -> None:
        self.endpoints = {endpoint.method: endpoint for endpoint in endpoints}
        self._service = service
        self._route = endpoints[0].path if endpoints else "unmatched"

    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        headers = Headers(scope)
        request_id = headers.first("x-request-id")
        if request_id is None or not _USABLE_REQUEST_ID.fullmatch(request_id):
            request_id = os.urandom(8).hex()
        endpoint = self.endpoints.get("GET" if scope["method"] == "HEAD" else scope["method"])
        error_code = None
        with Admission(self._service, receive) as admission:
            try:
                if endpoint is None:
                    raise self._no_endpoint()
                response = await self._admit(endpoint, scope, headers, admission)
            except Exception as failure:
                error = as_reportable(failure, request_id)
                api = endpoint.api if endpoint else api_of_path(scope["path"].removeprefix(scope.get("root_path", "")))
                response, error_code = self._refusal(api, error), error.code
            response.raw_headers += ((b"x-request-id", request_id.encode()), _NO_STORE)
            try:
                await admission.answer(response, scope, send)
            finally:
                method, status = endpoint.method if endpoint else "other", response.status_code
                seconds = time.perf_counter() - started
                self._service.telemetry.record(request_id, method, self._route, status, seconds, error_code)

    async def _admit(self, endpoint: Endpoint, scope: AsgiScope, headers: Headers, admission: Admission) -> Response:
        if endpoint.access is Access.PUBLIC:
            return _as_response(await endpoint.handler(self._service), endpoint)
        admission.take_slot()
        # The caller is checked first, so a stranger cannot make the server read a body.
        call = await self._authorize(endpoint, headers)
        if isinstance(call, RequestContext):
            admission.identify(call.owner)
        arguments: dict[str, Any] = {
            name: decode_path_value(value, name) for name, value in scope["path_params"].items()
        }
        if endpoint.query_type is not None:
            query = scope["query_string"]
            is_short = len(query) <= _SHORT_QUERY_BYTES and b"q=" not in query  # What was searched for is not kept.
            parse = _parse_short_query if is_short else _parse_query
            arguments["query"] = parse(query, endpoint.query_type).__copy__()
        body = None if endpoint.body_type in (None, NewUpload) else await admission.read_body(headers)

        async def handle() -> Response:
            if body is not None:
                document = b"{}" if not body and endpoint.body_is_optional else body
                arguments["body"] = await parse_body(document, endpoint.body_type)
            answer = await endpoint.handler(call, **arguments)
            if isinstance(call, RequestContext) and not isinstance(answer, (Stream, Response)):
                answer = await answer_with_files(call, answer, arguments.get("query"))
            return _as_response(answer, endpoint)

        if endpoint.body_type is NewUpload:
            async with read_upload(headers, await admission.stream_body()) as arguments["body"]:
                return await admission.run(handle, only_reads=False)
        return await admission.run(handle, only_reads=endpoint.only_reads)

    async def _authorize(
        self, endpoint: Endpoint, headers: Headers
    ) -> RequestContext | AppRequestContext | PublicRequestContext | Service:
        access = endpoint.access
        if access is Access.SIGNED:
            return PublicRequestContext((await self._service.store()).db, headers.first)
        credential = delegation.bearer_credential(headers)
        db, credentials, _, live = await self._service.store()
        grant = await credentials.verify(credential)
        if isinstance(access, Access):
            grant.require_service_key()
            delegation.named_apps(grant, headers)
            return (
                AppRequestContext(db, delegation.chosen_app(grant, headers)) if access is Access.APP else self._service
            )
        owner = grant.owner(delegation.chosen_app(grant, headers), delegation.chosen_user(grant, headers))
        if access not in grant.scopes and endpoint.instead not in grant.scopes:
            owner.require(access)
        for scope in endpoint.also:
            owner.require(scope)
        return RequestContext(
            db, owner, grant, credential, headers.first("idempotency-key"), credentials.forget, live, headers.first
        )

    def _no_endpoint(self) -> ChatkeepError:
        if self.endpoints:
            return MethodNotAllowed(f"This path takes {', '.join(self.endpoints)}.")
        return NotFound("There is no such route. /docs lists them all.")

    def _refusal(self, api: Api, error: ChatkeepError) -> Response:
        status, content = api.explain(error)
        response = json_response(content, status)
        if api.error_headers is not None:
            response.headers.update(api.error_headers(error))
        if isinstance(error, Unavailable):
            response.headers["retry-after"] = str(error.retry_after_seconds)
        elif isinstance(error, Unauthenticated):
            response.headers["www-authenticate"] = "Bearer"
        elif isinstance(error, MethodNotAllowed):
            response.headers["allow"] = ", ".join(self.endpoints)
        elif isinstance(error, RequestTimeout):
            response.headers["connection"] = "close"
        return response


def _parse_query(query: bytes, expected: Any) -> Any:
    return parse_query(parse_qsl(query.decode(errors="replace"), keep_blank_values=True), expected)


# Most are one of a few, such as `latest=20`, and parsing one is a tenth of a small read.
_parse_short_query = functools.lru_cache(maxsize=256)(_parse_query)


def _as_response(answer: object, endpoint: Endpoint) -> Response:
    if isinstance(answer, Download):
        return download_response(answer, endpoint.status)
    if isinstance(answer, Stream):
        return StreamResponse(answer)
    return answer if isinstance(answer, Response) else json_response(answer, endpoint.status)


def as_reportable(failure: Exception, request_id: str) -> ChatkeepError:
    """A fault of ours is described in the log. The caller gets only the id to find it by."""
    if isinstance(failure, ChatkeepError) and failure.status != 500:
        return failure
    fields = {"request_id": request_id, **describe_failure(failure)}
    if isinstance(failure, ChatkeepError):
        fields["message"] = failure.message
    log.error("request failed", extra={"fields": fields})
    return ChatkeepError(f"Something went wrong in the server. Its log has the cause, under request {request_id}.")
