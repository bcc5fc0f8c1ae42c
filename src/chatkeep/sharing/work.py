"""One request or task of a user: what it has cost, and the slots that it holds."""

import asyncio
import contextvars
import time
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

from chatkeep.model.errors import ChatkeepError
from chatkeep.sharing import stopwatch
from chatkeep.sharing.accounts import Account
from chatkeep.sharing.turnstiles import Standing, Turnstile

T = TypeVar("T")

# Processor time. More than the first counts against the user, and more than the second is long work.
_FREE_SECONDS = 0.001
_SHORT_SECONDS = 0.005
_NAP_SECONDS = 0.05

CURRENT: contextvars.ContextVar["Work | None"] = contextvars.ContextVar("work", default=None)
current = CURRENT.get


class TurnedLong(ChatkeepError):
    """There is no lane free, and a transaction is no place to wait for one. The work starts again when there is."""


class Work:
    """Patient work waits as long as it takes. Work without `needs_room` has its memory set aside already."""

    def __init__(self, account: Account, *, is_patient: bool = False, needs_room: bool = True) -> None:
        self.account = account
        self.is_running = self.is_long = self.has_committed = False
        self.on_delay: Callable[[], None] | None = None  # Called once it is clear that this will take a while.
        self._is_patient = is_patient
        self._needs_room = needs_room
        self._spent = self._long_since = 0.0

    @property
    def is_overdue(self) -> bool:
        return self._spent > _SHORT_SECONDS

    def spend(self, seconds: float) -> None:
        """For time on the event loop that was this work's but passed in another's step, or the reverse."""
        self._spent += seconds

    async def run(self, action: Callable[[], Awaitable[T]]) -> T:
        """`action` may be begun twice, so until it has committed a write it must have no other effect."""
        gate, standing = self.account.shares.gate, self.account.at_gate
        if not self._needs_room:  # The gate may be full of work that waits for this to end.
            gate.force(standing)
        elif not gate.try_enter(standing):
            await self._wait(gate, standing)
        self.is_running = True
        try:
            while True:
                try:
                    return await self._metered(action().__await__())
                except TurnedLong:
                    pass
                await self.take_lane()
        finally:
            self.end()

    def end(self) -> None:
        if not self.is_running:
            return
        account, self.is_running = self.account, False
        account.at_gate.was_costly = self._spent > _FREE_SECONDS
        if self._spent > _FREE_SECONDS:
            account.charge(account.at_gate, self._spent - _FREE_SECONDS)
        if self.is_long:
            account.charge(account.at_lanes, time.monotonic() - self._long_since)
            account.shares.lanes.leave(account.at_lanes)
        account.shares.gate.leave(account.at_gate)

    def turn_long(self) -> None:
        """For use inside a transaction, and on any thread."""
        if self.is_running and not self.is_long:
            lanes, standing = self.account.shares.lanes, self.account.at_lanes
            if not lanes.try_enter(standing, self._needs_room):
                if not self.has_committed:
                    raise TurnedLong("This work needs a lane.")
                lanes.force(standing)
            self.is_long, self._long_since = True, time.monotonic()

    async def take_lane(self) -> None:
        if self.is_running and not self.is_long:
            lanes, standing = self.account.shares.lanes, self.account.at_lanes
            if not lanes.try_enter(standing, self._needs_room):
                await self._wait(lanes, standing)
            self.is_long, self._long_since = True, time.monotonic()
        self.note_delay()

    async def pause(self) -> None:
        if self.is_running and (self.is_long or self.is_overdue):
            await self.take_lane()
            standing = self.account.at_lanes
            self.account.charge(standing, time.monotonic() - self._long_since)
            while standing.must_rest(time.monotonic()):  # noqa: ASYNC110 (company leaves without a signal)
                await asyncio.sleep(_NAP_SECONDS)
            self._long_since = time.monotonic()

    def note_delay(self) -> None:
        if self.on_delay is not None:
            self.on_delay()

    async def _wait(self, turnstile: Turnstile, standing: Standing) -> None:
        self.note_delay()
        await turnstile.wait(standing, self._is_patient or self.has_committed, self._needs_room)

    @types.coroutine
    def _metered(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Count the time that it keeps the event loop, until it has a lane."""
        resume: Callable[[Any], Any] = steps.send
        given: Any = None
        while True:
            began = stopwatch.mark()
            try:
                awaited = resume(given)
            except StopIteration as done:
                result: T = done.value
                return result
            finally:
                took = stopwatch.since(began)
                if took > _FREE_SECONDS:
                    self.account.at_gate.was_costly = True
                if not self.is_long:
                    self._spent += took
            try:
                resume, given = steps.send, (yield awaited)
            except BaseException as error:
                resume, given = steps.throw, error


async def run(action: Callable[[], Awaitable[T]], *, needs_room: bool = True) -> T:
    """For what goes on after a request has stepped aside or been answered, such as the next read of a stream."""
    outer = current()
    if outer is None or outer.is_running:
        return await action()
    work = Work(outer.account, is_patient=True, needs_room=needs_room)
    token = CURRENT.set(work)
    try:
        return await work.run(action)
    finally:
        CURRENT.reset(token)


def on_account(account: Account) -> contextvars.Context:
    """A context for a task whose long steps should queue as a user's do."""
    context = contextvars.Context()
    context.run(CURRENT.set, Work(account))
    return context


def step_aside() -> None:
    """Give up the request's slot, before a wait that costs the server nothing."""
    if work := current():
        work.end()


async def take_lane() -> None:
    """Not inside a transaction."""
    if work := current():
        await work.take_lane()


async def pause() -> None:
    """Between the steps of long work, outside any transaction, pause if the user is over their share."""
    if work := current():
        await work.pause()


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Long work for the processor. Not inside a transaction."""

    async def call() -> T:
        await take_lane()
        return await until_done(asyncio.get_running_loop().run_in_executor(None, function, *args))

    return await run(call)


async def until_done(running: asyncio.Future[T], interrupt: Callable[[], None] | None = None) -> T:
    """A cancelled caller waits for the thread, so that what the thread is using is not given to another."""
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        if interrupt is not None:
            interrupt()
        await asyncio.gather(asyncio.shield(running), return_exceptions=True)
        raise
