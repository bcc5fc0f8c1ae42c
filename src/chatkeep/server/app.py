"""The server as an ASGI app."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote, unquote

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from chatkeep.api.endpoints import Endpoint
from chatkeep.server import web
from chatkeep.server.dispatch import Dispatcher
from chatkeep.server.routes import all_endpoints
from chatkeep.server.service import Service
from chatkeep.server.settings import Settings


class App:
    def __init__(self, location: str, settings: Settings) -> None:
        self.service = Service(location, settings)
        by_path: dict[str, list[Endpoint]] = {}
        for endpoint in all_endpoints():
            by_path.setdefault(endpoint.path, []).append(endpoint)
        self.api_routes = [Route(path, Dispatcher(self.service, endpoints)) for path, endpoints in by_path.items()]
        router = Router(
            self.api_routes, redirect_slashes=False, default=Dispatcher(self.service, []), lifespan=self.lifespan
        )
        self._entrance: ASGIApp = router
        if settings.cors_origins:
            self._entrance = CORSMiddleware(
                router,
                allow_origins=[origin.rstrip("/") for origin in settings.cors_origins],
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=["X-Request-Id", "Retry-After", "X-Should-Retry"],
            )

    @functools.cached_property
    def _page(self) -> ASGIApp:
        from chatkeep.server.web.app import page_app  # Loads Jinja2 and the Markdown parser.

        return page_app(self.service)

    @contextlib.asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """Open the store, and close it afterwards. An app that mounts this one can use it as its own."""
        await self.service.store()
        try:
            yield
        finally:
            await self.service.close()

    def begin_shutdown(self) -> None:
        """End the event streams, which a server would otherwise wait for, and start the turns' last seconds."""
        self.service.begin_shutdown()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return
        if scope["type"] == "http":
            # Routed before decoding, so that a "/" sent as %2F stays inside its id.
            path = scope["raw_path"].decode("latin-1") if scope.get("raw_path") else quote(scope["path"])
            root_path = _as_sent(scope["root_path"], path) if scope.get("root_path") else ""
            scope = {**scope, "path": path, "root_path": root_path, "path_params": {}}
            if web.serves(path.removeprefix(root_path)):
                await self._page(scope, receive, send)
                return
        await self._entrance(scope, receive, send)


def _as_sent(root_path: str, encoded_path: str) -> str:
    """The prefix that the app is mounted at, in this request's own percent-encoding."""
    start = "/".join(encoded_path.split("/")[: root_path.count("/") + 1])
    return start if unquote(start) == root_path else quote(root_path)


def create_app(db: str | os.PathLike[str] | None = None, **settings: Any) -> App:
    """Make the server for the store at `db`. The keywords are the fields of `Settings`."""
    return App(os.fspath(db or os.environ.get("CHATKEEP_DB", "chatkeep.db")), Settings(**settings))
