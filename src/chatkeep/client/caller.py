"""Building the native API's requests, and following its cursors."""

import os
from collections.abc import Mapping
from typing import IO, Any

from chatkeep.api.endpoints import ENDPOINT_OF, Handler
from chatkeep.api.inputs import check_body_size
from chatkeep.client.connection import Connection
from chatkeep.client.requests import Request, decode_answer, encode_query, text
from chatkeep.model.callers import DEFAULT_APP
from chatkeep.model.errors import InvalidRequest, WrongType
from chatkeep.model.files import NewUpload
from chatkeep.model.limits import PAGE_ITEMS
from chatkeep.model.names import check_id, check_name


class Caller:
    """Sends the native API's requests for one user, or for a whole app."""

    def __init__(self, connection: Connection, user: str | None, app: str = DEFAULT_APP) -> None:
        check_name(text(app, "app"), "app")
        if user is not None:
            check_name(text(user, "user"), "user")
        self.connection = connection
        self.user = user
        self.app = app

    async def send(self, handler: Handler, path: Mapping[str, str] | None = None, **parts: Any) -> bytes:
        return await self.connection.send(self.request(handler, path, **parts))

    def request(
        self,
        handler: Handler,
        path: Mapping[str, str] | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        idempotency_key: str | None = None,
        file: IO[bytes] | None = None,
        is_repeatable: bool = False,
        upload: NewUpload | None = None,
    ) -> Request:
        for name, value in (path or {}).items():
            check_id(text(value, name), name)  # A URL cannot carry "" or "..", so the server would never see them.
        if idempotency_key is not None:
            check_name(text(idempotency_key, "Idempotency-Key"), "Idempotency-Key")
        if body is not None:
            check_body_size(len(body))
        pairs = encode_query(query) if query else []
        return Request(
            ENDPOINT_OF[handler],
            self.app,
            self.user,
            path or {},
            pairs,
            body,
            idempotency_key,
            is_repeatable,
            file,
            upload,
        )

    async def ask(self, handler: Handler, path: Mapping[str, str] | None = None, **parts: Any) -> Any:
        return decode_answer(await self.send(handler, path, **parts))

    async def download(
        self, handler: Handler, path: Mapping[str, str] | None, query: Mapping[str, Any], to: str | os.PathLike[str]
    ) -> None:
        from chatkeep.transfer.files import whole_file

        with whole_file(to) as file:
            await self.send(handler, path, query=query, file=file)

    async def collect(
        self,
        handler: Handler,
        path: Mapping[str, str] | None,
        query: Mapping[str, Any],
        most: int | None,
        size_parameter: str = "limit",
    ) -> list[list[Any]]:
        """Follow a list's cursor until it ends or has given `most` items, and return its pages."""
        if most is not None and (not isinstance(most, int) or isinstance(most, bool)):
            raise WrongType(f"{size_parameter} must be an integer, not {type(most).__name__}.", size_parameter)
        if most is not None and most < 0:
            raise InvalidRequest(f"{size_parameter} cannot be negative.", size_parameter)
        pages: list[list[Any]] = []
        cursor = None
        while most != 0:
            size = PAGE_ITEMS if most is None else min(most, PAGE_ITEMS)
            page = decode_answer(
                await self.send(handler, path, query={**query, size_parameter: size, "cursor": cursor})
            )
            pages.append(page["data"])
            most = most and max(0, most - len(page["data"]))
            if (cursor := page["next_cursor"]) is None:
                break
        return pages
