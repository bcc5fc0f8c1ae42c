"""The path of every request to the page: check the browser and its key, run the handler, and guard the answer."""

import functools
import hmac
import os
import secrets
import time
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as AsgiScope

from chatkeep.api.endpoints import RequestContext
from chatkeep.history.accounts.sign_ins import verify_cookie
from chatkeep.model import limits
from chatkeep.model.callers import Grant, Owner, Scope
from chatkeep.model.errors import Forbidden, MethodNotAllowed, NotFound, TooLarge, Unauthenticated
from chatkeep.server.admission import Admission
from chatkeep.server.auth import delegation
from chatkeep.server.dispatch import as_reportable
from chatkeep.server.http.requests import Headers, decode_path_value
from chatkeep.server.service import Service
from chatkeep.server.web import PREFIX, actions, chatting, files, searching, signing_in, transfers, views  # noqa: F401 (they fill ROUTES)
from chatkeep.server.web.routing import COOKIE, CSRF_HEADER, ROUTES, VISITOR_COOKIE, Needs, PageRoute, Visit, route

_FORM_BYTES = 16 * limits.KIB
_SCRIPT_FORM_BYTES = limits.MIB
_POLICY = "content-security-policy"
_GUARDS = {
    _POLICY: (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATIC = {
    path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix])
    for path in Path(__file__).with_name("static").iterdir()
    if path.suffix in _MEDIA_TYPES
}


@route("GET", "/static/{name}", Needs.NOTHING)
async def get_static(visit: Visit, name: str) -> Response:
    if name not in _STATIC:
        raise NotFound("There is no such file.")
    content, media_type = _STATIC[name]
    return Response(content, media_type=media_type)


def page_app(service: Service) -> ASGIApp:
    paths = dict.fromkeys(one.path for one in ROUTES)
    routes = [Route(path, _Door(service, [one for one in ROUTES if one.path == path])) for path in paths]
    return Router(routes, redirect_slashes=False, default=_Door(service, []))


class _Door:
    """The ASGI app for the routes at one path. With none, it answers the paths that nothing matches."""

    def __init__(self, service: Service, routes: list[PageRoute]) -> None:
        self._service = service
        self._routes = {one.method: one for one in routes}

    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        with Admission(self._service, receive) as admission:
            await self._serve(scope, receive, send, admission)

    async def _serve(self, scope: AsgiScope, receive: Receive, send: Send, admission: Admission) -> None:
        started, request_id, error_code = time.perf_counter(), os.urandom(8).hex(), None
        visit = Visit(Request({"root_path": "", **scope}, receive), self._service.settings)
        found = self._routes.get("GET" if scope["method"] == "HEAD" else scope["method"])
        try:
            response = await self._admit(found, visit, admission) if found else self._no_route(visit)
        except Unauthenticated as error:
            response, error_code = visit.redirect("sign-in"), error.code
        except Exception as failure:
            shown = as_reportable(failure, request_id)
            error_code = shown.code
            if CSRF_HEADER in visit.request.headers:
                response = PlainTextResponse(shown.message, shown.status)
            else:
                response = await visit.render("error.html", shown.status, error=shown)
        own_policy = (
            {_POLICY: response.headers[_POLICY]} if _POLICY in response.headers else {}
        )  # A file's is stricter.
        response.headers.update(_GUARDS | own_policy | {"x-request-id": request_id})
        try:
            await admission.answer(response, scope, send)
        finally:
            method, path = (found.method, found.path) if found else ("other", "unmatched")
            seconds = time.perf_counter() - started
            self._service.telemetry.record(request_id, method, path, response.status_code, seconds, error_code)

    def _no_route(self, visit: Visit) -> Response:
        if self._routes:
            raise MethodNotAllowed(f"This address takes {', '.join(self._routes)}.")
        if visit.request.scope["path"].removeprefix(visit.request.scope["root_path"]).startswith(PREFIX + "/"):
            raise NotFound("There is no such page.")
        return visit.redirect()

    async def _admit(self, found: PageRoute, visit: Visit, admission: Admission) -> Response:
        admission.take_slot()
        request = visit.request
        visit.db, credentials, _, live = await self._service.store()
        if found.access is Needs.NOTHING:
            visit.secret = request.cookies.get(VISITOR_COOKIE) or secrets.token_hex(24)
        else:
            visit.secret = request.cookies.get(COOKIE, "")
            visit.grant = await verify_cookie(visit.db, visit.secret)
        owner = None
        if isinstance(found.access, Scope) and visit.grant and (owner := _chosen_owner(visit.grant, visit.query)):
            admission.identify(owner)
        else:
            admission.identify_visitor()
        if found.method != "GET":
            await self._read_form(visit, admission)
        values = {name: decode_path_value(value, name) for name, value in request.path_params.items()}
        if not isinstance(found.access, Scope):
            return await found.handler(visit, **values)
        if owner is None or visit.grant is None:
            return visit.redirect("choose")
        owner.require(found.access)
        visit.call = RequestContext(
            visit.db, owner, visit.grant, visit.secret, None, credentials.forget, live, request.headers.get
        )
        handle = functools.partial(found.handler, visit, visit.call, **values)
        return await admission.run(handle, only_reads=found.method == "GET")

    async def _read_form(self, visit: Visit, admission: Admission) -> None:
        request = visit.request
        if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise Forbidden("This form was sent from another site.")
        # The page's script sends the token in a header, so it is checked before any of a larger body is read.
        token = request.headers.get(CSRF_HEADER) if visit.grant else None
        if token is not None:
            _check_token(visit, token)
            visit.has_upload = request.headers.get("content-type") == "application/octet-stream"
            if visit.has_upload:
                return
        most = _FORM_BYTES if token is None else _SCRIPT_FORM_BYTES
        # Strangers reach the sign-in form, so its size is known before it is read.
        if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > most:
            raise TooLarge(f"A form needs a Content-Length of at most {most} bytes.")
        body = await admission.read_body(Headers(request.scope))
        visit.form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        _check_token(visit, visit.form.pop("csrf", token or ""))


def _check_token(visit: Visit, token: str) -> None:
    if not hmac.compare_digest(token.encode(), visit.csrf_token.encode()):
        raise Forbidden("This form is out of date. Reload the page and try again.")


def _chosen_owner(grant: Grant, query: dict[str, str]) -> Owner | None:
    """None until enough is chosen. The choice passes the same checks as the API's headers."""
    if (grant.user is None and "user" not in query) or (len(grant.apps) > 1 and "app" not in query):
        return None
    names = {"app": b"x-app-id", "user": b"x-on-behalf-of"}
    headers = Headers({"headers": [(names[name], query[name].encode()) for name in names if name in query]})
    return grant.owner(delegation.chosen_app(grant, headers), delegation.chosen_user(grant, headers))
