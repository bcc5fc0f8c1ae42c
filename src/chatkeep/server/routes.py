"""The route table: every endpoint that the server has."""

import functools

from starlette.responses import HTMLResponse, Response

from chatkeep.api import checkpoints, completions, conversations, files
from chatkeep.api.endpoints import Access, Api, Endpoint
from chatkeep.server import health
from chatkeep.server.dialects import agent, chat_history, chat_sessions, thread_history  # noqa: F401
from chatkeep.server.http.responses import JSON, encode

from chatkeep.api import messages, sessions, context, replies, events, records, search, users, transfer  # noqa: F401 # isort: skip
from chatkeep.api.native import api as native_api
from chatkeep.server.reference.openapi import build_document
from chatkeep.server.service import Service

APIS = (
    native_api,
    checkpoints.api,
    chat_history.api,
    thread_history.api,
    chat_sessions.api,
    conversations.api,
    files.api,
    completions.api,
    health.api,
)

_PREFIXES = sorted(((prefix, api) for api in APIS for prefix in api.prefixes), key=lambda pair: -len(pair[0]))


def all_endpoints() -> list[Endpoint]:
    return [endpoint for api in APIS for endpoint in api.endpoints]


def api_of_path(path: str) -> Api:
    """Whose shape of error a path gets when no route matches it."""
    return next(api for prefix, api in _PREFIXES if not prefix or f"{path}/".startswith(f"{prefix}/"))


@health.api.route("GET", "/openapi.json", access=Access.PUBLIC, returns=JSON)
async def get_openapi(service: Service) -> bytes:
    """Get the OpenAPI document."""
    return _encoded_document()


@health.api.route("GET", "/docs", access=Access.PUBLIC, returns="text/html")
async def get_docs(service: Service) -> Response:
    """Get the API reference as a page."""
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return HTMLResponse(_rendered_page(), headers={"content-security-policy": policy})


@functools.cache
def _encoded_document() -> bytes:
    return encode(build_document(all_endpoints()))


@functools.cache
def _rendered_page() -> str:
    from chatkeep.server.reference.page import render_page  # Loads Jinja2, which few servers ever need.

    return render_page(build_document(all_endpoints()))
