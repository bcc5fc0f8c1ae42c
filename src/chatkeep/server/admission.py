"""What one request holds: its slot, its place in the queue, and the bytes of its body and its answer."""

import asyncio
import functools
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Hashable
from contextvars import Token
from typing import Self, TypeVar

from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from chatkeep import sharing
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.errors import BadRequest
from chatkeep.server.http.requests import Body, Headers, read_body
from chatkeep.server.service import Service
from chatkeep.sharing.accounts import Account
from chatkeep.sharing.work import CURRENT, Work

T = TypeVar("T")

_SMALL_BYTES = 64 * limits.KIB  # A socket takes this much without keeping us waiting.
_DOWNLOAD_BYTES = 16 * limits.MIB  # Set aside for the page that a download has loaded and is sending.


class Admission:
    _account: Account | None = None
    _holder: Hashable = None
    _work: Work | None = None
    _token: Token[Work | None] | None = None
    _listener: asyncio.Task[None] | None = None
    _has_slot = _is_uploading = False
    _body_bytes = 0

    def __init__(self, service: Service, receive: Receive) -> None:
        self._service = service
        self._receive = receive

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_slot:
            self._release()
        if self._token is not None:
            CURRENT.reset(self._token)

    def take_slot(self) -> None:
        self._service.slots.take(None)
        self._has_slot = True

    def identify(self, owner: Owner) -> None:
        service = self._service
        if service.rate_limit is not None:
            service.rate_limit.admit(owner)
        account = service.shares.arrive(owner)
        self._move_slot(account)
        self._account, self._work = account, Work(account)
        self._token = CURRENT.set(self._work)

    def identify_visitor(self) -> None:
        """Those who act for no user, as at the sign-in form, have one share among them."""
        self._move_slot("visitors")

    def _move_slot(self, holder: Hashable) -> None:
        self._service.slots.give_back(None)
        self._has_slot = False
        self._service.slots.take(holder)
        self._has_slot, self._holder = True, holder

    def read_body(self, headers: Headers) -> Awaitable[bytes]:
        return read_body(headers, self._receive, self._service.settings.client_timeout, self._hold_body)

    async def stream_body(self) -> Body:
        """For one that goes to the disk, and so takes no memory."""
        await self._hold_body(0)
        return Body(self._receive, self._service.settings.client_timeout)

    async def run(self, handle: Callable[[], Awaitable[Response]], *, only_reads: bool) -> Response:
        """A read ends when its caller has gone."""
        work = self._work
        if work is None:
            return await handle()
        if not only_reads:
            return await work.run(handle)
        work.on_delay = self._listen
        try:
            return await work.run(handle)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task and self._listener and self._listener.done() and not task.uncancel():
                raise BadRequest("The connection closed before the answer was ready.") from None
            raise
        finally:
            work.on_delay = None
            if self._listener is not None:
                self._listener.cancel()

    def answer(self, response: Response, scope: Scope, send: Send) -> Awaitable[None]:
        if self._has_slot:
            self._release()
        body = getattr(response, "body", None)
        if self._account is None or (body is not None and len(body) <= _SMALL_BYTES):
            return response(scope, self._receive, send)
        return self._answer_at_length(self._account, response, scope, send)

    async def _answer_at_length(self, account: Account, response: Response, scope: Scope, send: Send) -> None:
        set_aside = 0
        if isinstance(response, StreamingResponse):
            response.body_iterator, set_aside = _in_lanes(response.body_iterator), _DOWNLOAD_BYTES

        async def send_and_count(message: Message) -> None:
            size = len(message.get("body", b""))
            if size <= _SMALL_BYTES:
                return await send(message)
            account.add_unsent(size)
            try:
                await send({**message, "more_body": True})
                await send({**message, "body": b""})  # The server takes this once the bytes before it have drained.
            finally:
                account.add_unsent(-size)

        account.add_unsent(set_aside)
        try:
            await response(scope, self._receive, send_and_count)
        finally:
            account.add_unsent(-set_aside)

    async def _hold_body(self, received: int) -> None:
        """The body is not read until the request is admitted."""
        if self._account is not None and not self._is_uploading:
            uploads, standing = self._service.shares.uploads, self._account.at_uploads
            if not uploads.try_enter(standing):
                await uploads.wait(standing)
            self._is_uploading = True
        self._service.body_bytes.take(self._account, received - self._body_bytes)
        self._body_bytes = received

    def _release(self) -> None:
        service, account = self._service, self._account
        self._has_slot = False
        service.slots.give_back(self._holder)
        if self._is_uploading and account is not None:
            service.shares.uploads.leave(account.at_uploads)
        if self._body_bytes:
            service.body_bytes.give_back(account, self._body_bytes)

    def _listen(self) -> None:
        async def cancel_when_gone(task: asyncio.Task[object]) -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            task.cancel()

        if self._listener is None and (task := asyncio.current_task()):
            self._listener = asyncio.create_task(cancel_when_gone(task))


async def _in_lanes(chunks: AsyncIterable[T]) -> AsyncIterator[T]:
    """Each chunk is long work of its own, so that a slow reader holds no lane."""

    async def following(rest: AsyncIterator[T]) -> T | None:
        await sharing.take_lane()
        return await anext(rest, None)

    read = functools.partial(following, aiter(chunks))
    while (chunk := await sharing.run(read, needs_room=False)) is not None:
        yield chunk
