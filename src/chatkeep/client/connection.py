"""Sending requests through either transport, with retries, from any thread or event loop."""

import asyncio
import atexit
import concurrent.futures
import os
import random
import secrets
import threading
from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar

from chatkeep.client.home import HomeLoop
from chatkeep.client.requests import Request
from chatkeep.model.errors import ConfigurationError, DiskFull, NotFound, Unavailable

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 60
_SUCCEEDED_EARLIER = b"null"


class Transport(Protocol):
    reads_on_any_loop: bool
    can_lose_answers: bool  # A write may land though its caller hears nothing.

    async def send(self, request: Request) -> bytes: ...

    async def close(self) -> None: ...


class Connection:
    """It opens on first use, so one that is made before a server forks its workers is safe in each of them."""

    def __init__(self, location: str, key: str | None, timeout_seconds: float, retries: int) -> None:
        self._is_remote = location.startswith(("http://", "https://"))
        self._key = (key or os.environ.get("CHATKEEP_KEY", "")).strip()
        if self._is_remote and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise ConfigurationError("A server needs a key. Pass key=..., or set CHATKEEP_KEY.")
        if key and not self._is_remote:
            raise ConfigurationError("A key is for a server. An embedded store takes none, and limits nothing.")
        self._location = location
        self._timeout_seconds = timeout_seconds
        self._retries = retries
        self._starting = threading.Lock()
        self._home: HomeLoop | None = None
        self._process_id = 0
        self._opening = asyncio.Lock()
        self._transport: Transport | None = None
        self._in_flight: set[asyncio.Task[Any] | None] = set()
        self._is_closed = False

    @property
    def home(self) -> HomeLoop:
        if self._is_closed:
            raise ConfigurationError("This Chatkeep has been closed.")
        if self._home is None:
            with self._starting:
                if self._home is None:
                    self._process_id = os.getpid()
                    self._home = HomeLoop()
                    atexit.register(self.close_and_wait)
        if self._process_id != os.getpid():
            raise ConfigurationError("This Chatkeep was used before the process forked. Make one in each process.")
        return self._home

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Run async code for a sync caller."""
        try:
            outcome = self.home.submit(work)
        except BaseException:
            work.close()
            raise
        return outcome.result()

    async def open(self) -> None:
        await self.home.finish(self._open_at_home())

    async def send(self, request: Request) -> bytes:
        home, transport = self.home, self._transport
        if transport is not None and transport.reads_on_any_loop and request.endpoint.method == "GET":
            return await transport.send(request)  # The trip to another thread would take longer than the read.
        return await home.finish(self._send_at_home(request))

    def close(self) -> concurrent.futures.Future[None] | None:
        """Begin to close, and return the outcome if there is anything to wait for."""
        with self._starting:
            was_open = not self._is_closed and self._process_id == os.getpid()
            self._is_closed = True
        if not was_open or (home := self._home) is None:
            return None
        atexit.unregister(self.close_and_wait)
        closing = home.submit(self._close_at_home())
        closing.add_done_callback(lambda _: home.stop())
        return closing

    def close_and_wait(self) -> None:
        if closing := self.close():
            closing.result()

    async def _open_at_home(self) -> Transport:
        async with self._opening:
            if self._transport is None and self._is_remote:
                from chatkeep.client.remote import RemoteTransport  # Each kind loads only what it uses.

                self._transport = RemoteTransport(self._location, self._key, self._timeout_seconds)
            elif self._transport is None:
                from chatkeep.client.embedded import EmbeddedTransport

                self._transport = await EmbeddedTransport.open(self._location)
            return self._transport

    async def _send_at_home(self, request: Request) -> bytes:
        task = asyncio.current_task()
        self._in_flight.add(task)
        try:
            return await self._send_with_retries(self._transport or await self._open_at_home(), request)
        finally:
            self._in_flight.discard(task)

    async def _send_with_retries(self, transport: Transport, request: Request) -> bytes:
        if transport.can_lose_answers and request.endpoint.method == "POST" and request.idempotency_key is None:
            request.idempotency_key = secrets.token_hex(16)
        attempt = 0
        while True:
            try:
                return await transport.send(request)
            except NotFound:
                if attempt and request.endpoint.method == "DELETE":
                    return _SUCCEEDED_EARLIER
                raise
            except Unavailable as error:
                pause = max(error.retry_after_seconds, _FIRST_PAUSE_SECONDS * 2**attempt * random.uniform(0.5, 1))
                is_hopeless = isinstance(error, DiskFull) or pause > _LONGEST_PAUSE_SECONDS
                if is_hopeless or attempt >= self._retries or self._is_closed:
                    raise
            await asyncio.sleep(pause)
            attempt += 1

    async def _close_at_home(self) -> None:
        if running := [task for task in self._in_flight if task is not None]:
            await asyncio.wait(running)
        async with self._opening:
            if self._transport is not None:
                await self._transport.close()
