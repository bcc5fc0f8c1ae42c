"""Connections, lent in the order that they were asked for, and never all to one user.

asyncpg's own pool costs as much as a round trip, and cannot pass a connection on with the next transaction begun.
"""

import asyncio
import contextlib
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from chatkeep.storage.database import store_closed

_LONGEST_IDLE_SECONDS = 300  # After which a firewall may have dropped it without a word.


class Checkout(NamedTuple):
    connection: Any  # None: there is room for a new one.
    has_begun: bool = False


class Waiter(NamedTuple):
    begin: str | None  # The statement that it will run first.
    borrower: object
    checkout: asyncio.Future[Checkout]


class Pool:
    def __init__(self, connect: Callable[[], Awaitable[Any]], size: int) -> None:
        self._connect = connect
        self._size = size
        self._share = max(1, size - max(1, size // 5))
        self._lent = 0
        self._lent_to: dict[object, int] = {}
        self._idle: deque[tuple[Any, float]] = deque()
        self._waiters: deque[Waiter] = deque()
        self._current: weakref.WeakSet[Any] = weakref.WeakSet()  # Those opened since the last `retire_all`.
        self._is_closed = False
        self._all_back = asyncio.Event()

    async def take(self, begin: str | None, borrower: object = None) -> Checkout:
        """Work that is no one user's has no `borrower`."""
        if self._is_closed:
            raise store_closed()
        if self._lent < self._size and self._is_within_share(borrower):
            self._count(borrower, 1)
            checkout = Checkout(self._take_idle())
        else:
            waiter = Waiter(begin, borrower, asyncio.get_running_loop().create_future())
            self._waiters.append(waiter)
            try:
                checkout = await waiter.checkout
            except asyncio.CancelledError:
                if waiter.checkout.done() and not waiter.checkout.cancelled():
                    self.give_back(waiter.checkout.result().connection, borrower)
                raise
        if checkout.connection is not None and not checkout.connection.is_closed():
            return checkout
        try:
            self._current.add(connection := await self._connect())
            return Checkout(connection)
        except BaseException:
            self.give_back(None, borrower)
            raise

    def next_waiter(self, giver: object = None) -> Waiter | None:
        """Whoever takes a waiter from the queue passes it to `give_back`."""
        while self._waiters and self._waiters[0].checkout.done():
            self._waiters.popleft()
        for at, waiter in enumerate(self._waiters):
            if self._is_within_share(waiter.borrower, giver) and not waiter.checkout.done():
                del self._waiters[at]
                return waiter
        return None

    def give_back(self, connection: Any, giver: object = None, next_waiter: Waiter | None = None) -> None:
        """A transaction that is open on the connection was begun for `next_waiter`."""
        if connection is not None and (connection.is_closed() or connection not in self._current):
            connection.terminate()
            connection = None
        has_begun = connection is not None and connection.is_in_transaction()
        if next_waiter is None or next_waiter.checkout.done():
            if has_begun:
                connection.terminate()
                connection, has_begun = None, False
            next_waiter = self.next_waiter(giver)
        self._count(giver, -1)
        if next_waiter is not None:
            self._count(next_waiter.borrower, 1)
            next_waiter.checkout.set_result(Checkout(connection, has_begun))
            return
        if connection is not None:
            self._idle.append((connection, time.monotonic()))
        if self._is_closed and not self._lent:
            self._all_back.set()

    async def close(self, patience_seconds: float) -> None:
        self._is_closed = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience_seconds):
                if self._lent:
                    await self._all_back.wait()
                await asyncio.gather(*(connection.close() for connection, _ in self._idle), return_exceptions=True)
        self.retire_all()

    def retire_all(self) -> None:
        """Drop the idle connections now, and the others when they come back."""
        self._current.clear()
        while self._idle:
            self._idle.pop()[0].terminate()

    def _is_within_share(self, borrower: object, giver: object = None) -> bool:
        return borrower is None or self._lent_to.get(borrower, 0) - (borrower is giver) < self._share

    def _count(self, borrower: object, change: int) -> None:
        self._lent += change
        if held := self._lent_to.pop(borrower, 0) + change:
            self._lent_to[borrower] = held

    def _take_idle(self) -> Any:
        while self._idle and time.monotonic() - self._idle[0][1] > _LONGEST_IDLE_SECONDS:
            self._idle.popleft()[0].terminate()
        return self._idle.pop()[0] if self._idle else None
