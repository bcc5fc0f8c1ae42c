"""How a route of the page is declared, and what its handler is given."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from chatkeep.api.endpoints import RequestContext
from chatkeep.model.callers import Grant, Scope
from chatkeep.model.json_input import parse_strings
from chatkeep.server.http.responses import encode
from chatkeep.server.settings import Settings
from chatkeep.server.web import PREFIX
from chatkeep.storage import Database

COOKIE = "chatkeep"
# Before sign-in, a random value that the form's CSRF token is tied to.
VISITOR_COOKIE = "chatkeep_visitor"
CSRF_HEADER = "x-csrf-token"

T = TypeVar("T")
Handler = Callable[..., Awaitable[Response]]
H = TypeVar("H", bound=Handler)

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


class Needs(Enum):
    """Who may use a route that is not for one user. A route that is for one names a `Scope` instead."""

    NOTHING = auto()
    SIGN_IN = auto()


class PageRoute(NamedTuple):
    method: str
    path: str
    access: Scope | Needs
    handler: Handler


ROUTES: list[PageRoute] = []


def route(method: str, path: str, access: Scope | Needs) -> Callable[[H], H]:
    """The handler takes the `Visit`, then a `RequestContext` if `access` is a scope, then the path's values."""

    def register(handler: H) -> H:
        ROUTES.append(PageRoute(method, PREFIX + path, access, handler))
        return handler

    return register


def json_line(**fields: object) -> bytes:
    return encode(fields) + b"\n"


@dataclass
class Visit:
    request: Request
    settings: Settings
    db: Database = field(init=False)
    secret: str = ""  # The cookie that CSRF tokens are tied to.
    grant: Grant | None = None
    call: RequestContext | None = None
    form: dict[str, str] = field(default_factory=dict)
    has_upload: bool = False  # The body is left for the handler to read.

    @property
    def root(self) -> str:
        return str(self.request.scope["root_path"]) + PREFIX

    @property
    def query(self) -> dict[str, str]:
        return {name: value for name, value in self.request.query_params.items() if value}

    @property
    def kept(self) -> dict[str, str]:
        """Whose sessions, and which. They travel in every address, so that no tab can change another's."""
        return {name: value for name, value in self.query.items() if name in ("app", "user", "project", "archived")}

    @property
    def csrf_token(self) -> str:
        return hmac.new(self.secret.encode(), b"csrf", "sha256").hexdigest()

    @property
    def can_chat(self) -> bool:
        return bool(self.settings.model) and self.can("chat")

    def parse(self, expected: type[T], *names: str) -> T:
        """These parameters of the query, without those that say whose sessions to show."""
        return parse_strings({name: value for name, value in self.query.items() if name in names}, expected)

    def can(self, scope: str) -> bool:
        return self.grant is not None and scope in self.grant.scopes

    def url(self, *segments: str, **params: object) -> str:
        query = urlencode({name: value for name, value in (self.kept | params).items() if value is not None})
        return f"{self.root}/{'/'.join(quote(segment, safe='') for segment in segments)}{'?' if query else ''}{query}"

    def redirect(self, *segments: str, **params: object) -> Response:
        return RedirectResponse(self.url(*segments, **params), 303)

    async def fill(self, template: str, **values: Any) -> str:
        def fill() -> str:
            return _templates.get_template(template).render(visit=self, url=self.url, **values)

        # The cost is in laying out messages, which has a lane. Without one here, a refusal can always be shown.
        return await asyncio.to_thread(fill)

    async def render(self, template: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(await self.fill(template, **values), status)

    def set_cookie(self, response: Response, name: str, value: str, seconds: int | None = None) -> None:
        is_https = self.request.scope["scheme"] == "https" or self.request.headers.get("x-forwarded-proto") == "https"
        response.set_cookie(name, value, seconds, path=self.root, secure=is_https, httponly=True, samesite="lax")
