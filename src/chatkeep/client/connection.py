"""Sending requests through either transport, with retries, from any thread or event loop."""

import asyncio
import concurrent.futures
import os
import random
import secrets
import threading
import weakref
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, Protocol, TypeVar

from chatkeep.client.loop_thread import LoopThread, already_closed
from chatkeep.client.requests import Request
from chatkeep.model.errors import ConfigurationError, DiskFull, Unavailable

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 60

_CONNECTIONS: "weakref.WeakSet[Connection]" = weakref.WeakSet()
# A forked child keeps what its parent had open and never touches it: closing it would disturb the parent.
_INHERITED: list[object] = []


class Transport(Protocol):
    works_on_any_loop: bool
    can_lose_answers: bool  # A write may land though its caller hears nothing.

    async def send(self, request: Request) -> bytes: ...

    def stream(self, request: Request) -> AsyncGenerator[bytes]: ...

    async def close(self) -> None: ...


class _Link:
    """The part of a connection that its loop thread holds, so that the rest can be collected when it is dropped."""

    def __init__(self, location: str, key: str | None, timeout_seconds: float) -> None:
        self.transport: Transport | None = None
        self._location = location
        self._key = key
        self._timeout_seconds = timeout_seconds
        self._opening = asyncio.Lock()

    def unopened_copy(self) -> "_Link":
        return _Link(self._location, self._key, self._timeout_seconds)

    async def open(self) -> Transport:
        async with self._opening:
            return self.transport or await _despite_cancellation(self._connect())

    async def close(self) -> None:
        if self.transport is not None:
            await self.transport.close()

    async def _connect(self) -> Transport:
        if self._key is not None:
            from chatkeep.client.remote import RemoteTransport  # Each kind loads only what it uses.

            self.transport = RemoteTransport(self._location, self._key, self._timeout_seconds)
        else:
            from chatkeep.client.embedded import EmbeddedTransport

            self.transport = await EmbeddedTransport.open(self._location)
        return self.transport


class Connection:
    """It opens on first use in each process, and closes when it is dropped or the process exits."""

    def __init__(self, location: str, key: str | None, timeout_seconds: float, retries: int) -> None:
        self._link = _Link(location, _key_for(location, key), timeout_seconds)
        self.retries = retries
        self._starting = threading.Lock()
        self._loop_thread: LoopThread | None = None
        self._is_closed = False
        _CONNECTIONS.add(self)

    @property
    def loop_thread(self) -> LoopThread:
        if self._loop_thread is None:
            with self._starting:
                if self._is_closed:
                    raise already_closed()
                if self._loop_thread is None:
                    self._loop_thread = LoopThread(self._link.close)
                    self._when_dropped = weakref.finalize(self, self._loop_thread.close)
                    self._when_dropped.atexit = False
        return self._loop_thread

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Run async code for a sync caller."""
        try:
            loop_thread = self.loop_thread
        except BaseException:
            work.close()
            raise
        return loop_thread.wait_for(work)

    async def open(self) -> None:
        await self.loop_thread.finish(self._link.open())

    async def transport(self) -> Transport:
        """Only for code that runs on the loop thread."""
        return self._link.transport or await self._link.open()

    async def send(self, request: Request) -> bytes:
        transport = self._link.transport
        if transport and transport.works_on_any_loop and not self.loop_thread.is_closing:
            return await self._send_with_retries(request)  # Switching threads would take longer.
        return await self.loop_thread.finish(self._send_with_retries(request))

    def close(self) -> concurrent.futures.Future[None] | None:
        """Begin to close, and return the outcome if there is anything to wait for."""
        with self._starting:
            self._is_closed = True
        return None if self._loop_thread is None else self._loop_thread.close()

    def close_and_wait(self) -> None:
        if closing := self.close():
            closing.result()

    def start_afresh(self) -> None:
        """In a child that was just forked, leave all that is open to the parent."""
        self._starting = threading.Lock()
        if self._loop_thread is not None:
            self._when_dropped.detach()
            _INHERITED.append((self._loop_thread, self._link))
            self._loop_thread, self._link = None, self._link.unopened_copy()

    async def _send_with_retries(self, request: Request) -> bytes:
        transport = await self.transport()
        method = request.endpoint.method
        needs_key = transport.can_lose_answers and method != "GET" and not request.is_repeatable
        if needs_key and request.idempotency_key is None:
            request.idempotency_key = secrets.token_hex(16)
        attempt = 0
        while True:
            try:
                sending = transport.send(request)
                is_unsure = transport.can_lose_answers and method != "GET"
                return await (_despite_cancellation(sending) if is_unsure else sending)
            except Unavailable as error:
                if transport.works_on_any_loop and self.loop_thread.is_closing:
                    raise already_closed() from None
                pause = retry_pause(error, attempt, self.retries)
            await asyncio.sleep(pause)
            attempt += 1


def retry_pause(error: Unavailable, attempt: int, retries: int) -> float:
    """Raise the error if there is to be no other attempt."""
    backoff = min(_FIRST_PAUSE_SECONDS * 2 ** min(attempt, 10), _LONGEST_PAUSE_SECONDS)
    pause: float = max(error.retry_after_seconds, backoff * random.uniform(0.5, 1))
    if isinstance(error, DiskFull) or pause > _LONGEST_PAUSE_SECONDS or attempt >= retries:
        raise error
    return pause


def _key_for(location: str, key: str | None) -> str | None:
    """None for an embedded store."""
    if not location.startswith(("http://", "https://")):
        if key:
            raise ConfigurationError("A key is for a server. An embedded store takes none, and limits nothing.")
        return None
    # An empty key is a mistake, and must not turn into whatever key the environment holds.
    key = (os.environ.get("CHATKEEP_KEY", "") if key is None else key).strip()
    if not (key and key.isascii() and key.isprintable()):
        raise ConfigurationError("A server needs a key. Pass key=..., or set CHATKEEP_KEY.")
    return key


async def _despite_cancellation(work: Coroutine[Any, Any, T]) -> T:
    """A cancelled caller waits for the outcome first, so that nothing lands after it has moved on."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


def _start_all_afresh() -> None:
    for connection in _CONNECTIONS:
        connection.start_afresh()


if os.name == "posix":
    os.register_at_fork(after_in_child=_start_all_afresh)
