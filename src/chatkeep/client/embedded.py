"""The transport for a store in this process: it runs the server's own handlers."""

import asyncio
import contextlib
import contextvars
import os
import secrets
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

import msgspec

from chatkeep.api.endpoints import AppRequestContext, RequestContext, Stream
from chatkeep.api.file_content import answer_with_files
from chatkeep.api.inputs import parse_body, parse_query
from chatkeep.chat.live import Live
from chatkeep.chat.settings import ChatSettings
from chatkeep.client.requests import Request
from chatkeep.maintenance.upkeep import open_to_serve, run_upkeep, scrub
from chatkeep.model.callers import ALL_SCOPES, Grant, Owner, Scope
from chatkeep.model.errors import BadRequest, ConfigurationError
from chatkeep.model.transfer import Download
from chatkeep.storage import Database

# Whoever can open the store can do anything with it.
_GRANT = Grant("service", None, (), ALL_SCOPES, None, "embedded")
# The SQLite files that are open, each with the process that opened it.
_OPEN_FILES: dict["EmbeddedTransport", tuple[str, int]] = {}


class EmbeddedTransport:
    def __init__(self, db: Database) -> None:
        db.dedicate_loop()
        self.works_on_any_loop = db.works_on_any_loop
        self.can_lose_answers = db.can_lose_answers
        self._db = db
        self._live = Live(db, ChatSettings())
        self._secret = secrets.token_hex(24)
        self._upkeep = asyncio.create_task(run_upkeep(db), context=contextvars.Context())

    @classmethod
    async def open(cls, location: str) -> "EmbeddedTransport":
        if "://" in location:
            return cls(await open_to_serve(location))
        path = _real_path(location)
        # SQLite would count on the parent's locks, which a child does not inherit, and so lose the child's writes.
        if any(path == held and process_id != os.getpid() for held, process_id in _OPEN_FILES.copy().values()):
            raise ConfigurationError(
                "This SQLite file was open when the process forked, so the child cannot use it safely. "
                'Close it before forking, first use it afterwards, or start processes with "spawn".'
            )
        transport = cls(await open_to_serve(location))
        _OPEN_FILES[transport] = (path, os.getpid())
        return transport

    async def send(self, request: Request) -> bytes:
        answer = await self._handle(request)
        if isinstance(answer, Download):
            return await request.save(answer.chunks) if request.file else b"".join([one async for one in answer.chunks])
        return answer if isinstance(answer, bytes) else msgspec.json.encode(answer)

    async def stream(self, request: Request) -> AsyncGenerator[bytes]:
        answer = await self._handle(request)
        assert isinstance(answer, Stream)
        async with contextlib.aclosing(answer.rest):
            yield answer.first
            async for chunk in answer.rest:
                yield chunk

    async def _handle(self, request: Request) -> object:
        endpoint = request.endpoint
        call: RequestContext | AppRequestContext
        if not isinstance(endpoint.access, Scope):
            call = AppRequestContext(self._db, request.app)
        elif request.user is None:
            raise BadRequest(
                'An embedded store has no key to take the user from. Name one: keep.user("alice").', "X-On-Behalf-Of"
            )
        else:
            owner = Owner(request.app, request.user)
            call = RequestContext(
                self._db, owner, _GRANT, self._secret, request.idempotency_key, _no_op, self._live, _no_op
            )
        arguments: dict[str, Any] = dict(request.path)
        if endpoint.query_type is not None:
            arguments["query"] = parse_query(request.query, endpoint.query_type)
        if endpoint.body_type is not None:
            arguments["body"] = request.upload or await parse_body(request.body or b"{}", endpoint.body_type)
        answer = await endpoint.handler(call, **arguments)
        if isinstance(call, RequestContext) and not isinstance(answer, Stream):
            return await answer_with_files(call, answer, arguments.get("query"))
        return answer

    async def close(self) -> None:
        await self._live.close(0)
        self._upkeep.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._upkeep
        try:
            await scrub(self._db)  # This may be the last process to use the store for a long time.
        finally:
            await self._db.close()
            _OPEN_FILES.pop(self, None)


def _real_path(location: str) -> str:
    return os.path.realpath(Path(location).expanduser())


def _no_op(*_: object) -> None:
    pass
