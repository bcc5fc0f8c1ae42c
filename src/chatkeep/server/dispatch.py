"""The path of every request: admit it, check its caller, read it, run it, answer and record it."""

import os
import re
import time
from typing import Any
from urllib.parse import parse_qsl

from starlette.responses import Response
from starlette.types import Receive, Send
from starlette.types import Scope as AsgiScope

from chatkeep.api.endpoints import Access, Api, AppCall, Call, Endpoint, Stream
from chatkeep.api.inputs import parse_body, parse_query
from chatkeep.model.callers import Scope
from chatkeep.model.errors import (
    ChatkeepError,
    MethodNotAllowed,
    NotFound,
    Overloaded,
    RequestTimeout,
    Unauthenticated,
    Unavailable,
)
from chatkeep.model.transfer import Download
from chatkeep.server.auth import delegation
from chatkeep.server.http.requests import Headers, decode_path_value
from chatkeep.server.http.responses import download_response, json_response
from chatkeep.server.http.streams import StreamResponse
from chatkeep.server.routes import api_of_path
from chatkeep.server.service import Service
from chatkeep.server.telemetry import describe_failure, log

_USABLE_REQUEST_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# An answer depends on who asks, so no cache on the way may keep it.
_NO_STORE = (b"cache-control", b"no-store")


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
        try:
            if endpoint is None:
                raise self._no_endpoint()
            response = await self._admit(endpoint, scope, headers, receive)
        except Exception as failure:
            error = as_reportable(failure, request_id)
            api = endpoint.api if endpoint else api_of_path(scope["path"].removeprefix(scope.get("root_path", "")))
            response, error_code = self._refusal(api, error), error.code
        response.raw_headers += ((b"x-request-id", request_id.encode()), _NO_STORE)
        try:
            await response(scope, receive, send)
        finally:
            method = endpoint.method if endpoint else "other"
            seconds = time.perf_counter() - started
            self._service.telemetry.record(request_id, method, self._route, response.status_code, seconds, error_code)

    async def _admit(self, endpoint: Endpoint, scope: AsgiScope, headers: Headers, receive: Receive) -> Response:
        service = self._service
        if endpoint.access is Access.PUBLIC:
            return _as_response(await endpoint.handler(service), endpoint)
        if service.requests_in_progress >= service.settings.max_requests:
            raise Overloaded("The server has more requests waiting than it can take. Retry shortly.")
        service.requests_in_progress += 1
        body = b""
        try:
            # The caller is checked first, so a stranger cannot make the server read a body.
            call = await self._authorize(endpoint.access, headers)
            arguments: dict[str, Any] = {
                name: decode_path_value(value, name) for name, value in scope["path_params"].items()
            }
            if endpoint.query_type is not None:
                parameters = parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)
                arguments["query"] = parse_query(parameters, endpoint.query_type)
            if endpoint.body_type is not None:
                body = await service.bodies.read(headers, receive)
                document = b"{}" if not body and endpoint.body_is_optional else body
                arguments["body"] = await parse_body(document, endpoint.body_type)
            return _as_response(await endpoint.handler(call, **arguments), endpoint)
        finally:
            service.requests_in_progress -= 1
            service.bodies.release(body)

    async def _authorize(self, access: Scope | Access, headers: Headers) -> Call | AppCall | Service:
        credential = delegation.bearer_credential(headers)
        db, credentials, _, live = await self._service.store()
        grant = await credentials.verify(credential)
        if isinstance(access, Access):
            grant.require_service_key()
            delegation.named_apps(grant, headers)
            return AppCall(db, delegation.chosen_app(grant, headers)) if access is Access.APP else self._service
        owner = grant.owner(delegation.chosen_app(grant, headers), delegation.chosen_user(grant, headers))
        grant.require(access)
        if self._service.rate_limit is not None:
            self._service.rate_limit.admit(owner)
        return Call(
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


def _as_response(answer: object, endpoint: Endpoint) -> Response:
    if isinstance(answer, Download):
        return download_response(answer)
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
