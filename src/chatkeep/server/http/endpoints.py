"""How a route is declared. Dispatch, access checks and the OpenAPI document all read the same declaration."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from msgspec import Struct

from chatkeep.model.callers import Grant, Owner, Scope
from chatkeep.model.errors import ChatkeepError
from chatkeep.server.auth.credentials import Credentials
from chatkeep.server.http.requests import Headers
from chatkeep.server.service import Service
from chatkeep.storage import Database

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[object]])


class Access(Enum):
    """Who may call a route that is not for one user. A route that is for one names a `Scope` instead."""

    PUBLIC = auto()
    SERVICE = auto()


class Call(Struct):
    """A request that has passed its route's checks, for one user."""

    db: Database
    credentials: Credentials
    headers: Headers
    grant: Grant
    owner: Owner

    @property
    def idempotency_key(self) -> str | None:
        return self.headers.first("idempotency-key")


class ServiceCall(Struct):
    """A request with a service key, for no one user."""

    service: Service
    db: Database
    headers: Headers
    grant: Grant


@dataclass(frozen=True)
class Endpoint:
    """The handler's first argument is a `Call`, a `ServiceCall` or, for a public route, the `Service`.

    Its others are the path's values, `query` and `body`.
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[object]]
    access: Scope | Access
    status: int
    returns: Any
    errors: tuple[int, ...]
    example: object  # A valid body, for the docs.
    query_type: Any
    body_type: Any
    body_is_optional: bool  # No body at all counts as `{}`.
    api: "Api" = field(repr=False)


@dataclass
class Api:
    """A family of routes with one shape of error."""

    name: str
    prefixes: tuple[str, ...]  # Paths under these get its errors, even if no route matches.
    error_type: Any
    explain: Callable[[ChatkeepError], tuple[int, object]]
    endpoints: list[Endpoint] = field(default_factory=list)

    def route(
        self,
        method: str,
        *paths: str,
        access: Scope | Access,
        status: int = 200,
        returns: Any = None,
        errors: tuple[int, ...] = (),
        example: object = None,
        body_is_optional: bool = False,
    ) -> Callable[[Handler], Handler]:
        """`returns` is the answer's type, for a handler that returns it already encoded."""

        def register(handler: Handler) -> Handler:
            types = inspect.get_annotations(handler)
            answer, query, body = returns or types["return"], types.get("query"), types.get("body")
            for path in paths:
                self.endpoints.append(
                    Endpoint(
                        method,
                        path,
                        handler,
                        access,
                        status,
                        answer,
                        errors,
                        example,
                        query,
                        body,
                        body_is_optional,
                        self,
                    )
                )
            return handler

        return register
