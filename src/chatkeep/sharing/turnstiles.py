"""Waiting to be admitted."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from chatkeep.model.errors import Overloaded, RateLimited

MOST_WAIT_SECONDS = 10.0

_ALLOWANCE_SECONDS = 1.0  # A shorter pause than this is not enforced, so occasional long work never waits.
_TICK_SECONDS = 0.02
_AT_ONCE_IN_COMPANY = 2


class _Waiter(NamedTuple):
    admission: asyncio.Future[None]
    since: float
    is_patient: bool
    needs_room: bool


class Standing:
    """One user at one turnstile."""

    def __init__(self, has_company: Callable[[], bool], has_room: Callable[[], bool]) -> None:
        self.has_company = has_company
        self.has_room = has_room
        self.running = 0
        self.entered_at = self.rested_at = self.pressed_at = 0.0
        self.is_stuck = False  # A whole wait has passed in vain, so there is no use in another.
        self.was_costly = False
        self.last_pass = self.entries_in_pass = 0
        self.waiting: deque[_Waiter] = deque()

    def must_rest(self, now: float) -> bool:
        return self.rested_at > now + _ALLOWANCE_SECONDS and self.has_company()


class Turnstile:
    """Users are served round-robin, and each user's work keeps its order."""

    def __init__(self, *, alone: int, in_company: int, in_all: int) -> None:
        """How many may be inside: of one user while no light user is about, of one user otherwise, and of all."""
        self._alone = alone
        self._in_company = in_company
        self._free = in_all
        self._queue: dict[Standing, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._lock = threading.Lock()  # A write can turn long on the writer's thread.

    def try_enter(self, standing: Standing, needs_room: bool = True) -> bool:
        return not standing.waiting and (not needs_room or standing.has_room()) and self._let_in(standing)

    def force(self, standing: Standing) -> None:
        with self._lock:
            standing.running += 1
            self._free -= 1

    async def wait(self, standing: Standing, is_patient: bool = False, needs_room: bool = True) -> None:
        if standing.is_stuck and not is_patient:
            raise _over_share(standing)
        waiter = _Waiter(asyncio.get_running_loop().create_future(), time.monotonic(), is_patient, needs_room)
        standing.waiting.append(waiter)
        self._queue[standing] = None
        if not needs_room:  # Those ahead of it may be waiting for the room that it will free.
            self._call_one(standing)
        self._keep_ticking()
        try:
            await waiter.admission
        except asyncio.CancelledError:
            if not waiter.admission.cancelled() and waiter.admission.exception() is None:
                self.leave(standing)
            raise

    def leave(self, standing: Standing) -> None:
        with self._lock:
            standing.running -= 1
            self._free += 1
        self.call_next()

    def _let_in(self, standing: Standing) -> bool:
        now = time.monotonic()
        is_pressing = standing.running >= self._in_company or standing.rested_at > now + _ALLOWANCE_SECONDS
        if is_pressing and standing.has_company():
            return False
        with self._lock:
            if self._free <= 0 or standing.running >= self._alone:
                return False
            standing.running += 1
            self._free -= 1
        standing.entered_at, standing.is_stuck = now, False
        return True

    def call_next(self) -> None:
        called: Collection[Standing] = self._queue
        while called:
            called = [standing for standing in list(called) if self._call_one(standing)]

    def _call_one(self, standing: Standing) -> bool:
        has_room = standing.has_room()
        waiter = next(
            (one for one in standing.waiting if (has_room or not one.needs_room) and not one.admission.done()), None
        )
        if waiter is None or not self._let_in(standing):
            return False
        standing.waiting.remove(waiter)
        waiter.admission.set_result(None)
        del self._queue[standing]
        if standing.waiting:
            self._queue[standing] = None
        return bool(standing.waiting)

    def _keep_ticking(self) -> None:
        if self._queue and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        """Rests end and patience runs out without anyone leaving."""
        self._timer = None
        self.call_next()
        too_early = time.monotonic() - MOST_WAIT_SECONDS
        for standing in list(self._queue):
            for waiter in standing.waiting:
                if waiter.since > too_early:
                    break
                if not waiter.is_patient and not waiter.admission.done():
                    is_others_doing = self._free <= 0 and not standing.running
                    standing.is_stuck = standing.entered_at < waiter.since and not is_others_doing
                    waiter.admission.set_exception(_busy() if is_others_doing else _over_share(standing))
            standing.waiting = deque(waiter for waiter in standing.waiting if not waiter.admission.done())
            if not standing.waiting:
                del self._queue[standing]
        self._keep_ticking()


class Gate(Turnstile):
    """Short work may never suspend, so what counts is how much of it one pass of the event loop takes on."""

    _pass = 1
    _is_pass_open = False

    def _let_in(self, standing: Standing) -> bool:
        if standing.last_pass != self._pass:
            standing.last_pass, standing.entries_in_pass = self._pass, 0
        if standing.entries_in_pass >= (1 if standing.was_costly else _AT_ONCE_IN_COMPANY):
            standing.pressed_at = time.monotonic()
            if standing.was_costly or standing.has_company():
                return False
        if not super()._let_in(standing):
            return False
        standing.entries_in_pass += 1
        if not self._is_pass_open:
            self._is_pass_open = True
            asyncio.get_running_loop().call_soon(self._end_pass)
        return True

    def _end_pass(self) -> None:
        self._pass, self._is_pass_open = self._pass + 1, False
        self.call_next()


def _busy() -> Overloaded:
    return Overloaded("The server is busy with other long work. Retry shortly.")


def _over_share(standing: Standing) -> RateLimited:
    return RateLimited(
        "This user has more work going, or more answers unread, than their share allows. Retry later.",
        retry_after_seconds=max(1, math.ceil(standing.rested_at - _ALLOWANCE_SECONDS - time.monotonic())),
    )
