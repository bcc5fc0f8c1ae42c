"""How a route is declared. The server, its OpenAPI document and the Python client all read this declaration."""

import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self, TypeVar

from msgspec import Struct

from chatkeep.chat.live import Live
from chatkeep.model.callers import Grant, Owner, Scope
from chatkeep.model.errors import ChatkeepError
from chatkeep.storage import Database

Handler = Callable[..., Awaitable[object]]
H = TypeVar("H", bound=Handler)


class Access(Enum):
    """Who may call a route that is not for one user. A route that is for one names a `Scope` instead."""

    PUBLIC = auto()
    SIGNED = auto()  # The address itself is the credential.
    SERVICE = auto()  # Any service key.
    APP = auto()  # A service key, for one of its apps.


class RequestContext(Struct):
    """A request that has passed its route's checks, for one user."""

    db: Database
    owner: Owner
    grant: Grant
    credential: str
    idempotency_key: str | None
    forget_credentials: Callable[[], None]
    live: Live
    header: Callable[[str], str | None]


class PublicRequestContext(Struct):
    db: Database
    header: Callable[[str], str | None]


class AppRequestContext(Struct):
    db: Database
    app: str


class Stream(Struct):
    """An answer that is written over time. Whoever takes it closes `rest`."""

    media_type: str
    first: bytes
    rest: AsyncGenerator[bytes]

    @classmethod
    async def begin(cls, media_type: str, chunks: AsyncGenerator[bytes]) -> Self:
        """An error before the first chunk is still an ordinary refusal."""
        return cls(media_type, await anext(chunks), chunks)


@dataclass(frozen=True)
class Endpoint:
    """A handler's first argument follows from `access`.

    That is a `RequestContext`, an `AppRequestContext`, a `PublicRequestContext`, or else the server's `Service`.
    Its others are the path's values, `query` and `body`.
    """

    method: str
    path: str
    handler: Handler
    access: Scope | Access
    also: tuple[Scope, ...]  # Needed as well.
    instead: Scope | None  # Admits a caller too. The handler then says which of the two the request needs.
    status: int
    returns: Any
    errors: tuple[int, ...]
    example: object  # A valid body, for the docs.
    query_type: Any
    body_type: Any
    body_is_optional: bool  # No body at all counts as `{}`.
    api: "Api" = field(repr=False)

    @functools.cached_property
    def only_reads(self) -> bool:
        return self.access is Scope.READ and self.status == 200  # Minting a token is a write, and answers 201.

    @property
    def needs_credential(self) -> bool:
        return self.access not in (Access.PUBLIC, Access.SIGNED)


ENDPOINT_OF: dict[Handler, Endpoint] = {}


@dataclass
class Api:
    """A family of routes with one shape of error."""

    name: str
    prefixes: tuple[str, ...]  # Paths under these get its errors, even if no route matches.
    error_type: Any
    explain: Callable[[ChatkeepError], tuple[int, object]]
    error_headers: Callable[[ChatkeepError], dict[str, str]] | None = None
    endpoints: list[Endpoint] = field(default_factory=list)

    def route(
        self,
        method: str,
        *paths: str,
        access: Scope | Access,
        also: tuple[Scope, ...] = (),
        instead: Scope | None = None,
        status: int = 200,
        returns: Any = None,
        errors: tuple[int, ...] = (),
        example: object = None,
        body_is_optional: bool = False,
    ) -> Callable[[H], H]:
        """`returns` is the answer's type, for a handler that returns it already encoded."""

        def register(handler: H) -> H:
            types = inspect.get_annotations(handler)
            answer, query, body = returns or types["return"], types.get("query"), types.get("body")
            for path in paths:
                endpoint = Endpoint(
                    *(method, path, handler, access, also, instead, status, answer, errors, example),
                    *(query, body, body_is_optional, self),
                )
                self.endpoints.append(endpoint)
                ENDPOINT_OF.setdefault(handler, endpoint)
            return handler

        return register
