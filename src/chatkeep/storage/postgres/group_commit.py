"""Group commit: when more sessions are being written than there are connections, their writes share transactions.

A group only ever saves time. A write that fails or turns out long leaves it, and is run again by itself. So are all of
its writes if it has to wait for a lock.
"""

import asyncio
import contextlib
import contextvars
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from chatkeep.model.errors import ChatkeepError
from chatkeep.storage.database import MAX_WAIT_SECONDS, SessionKey, Write
from chatkeep.storage.postgres.statement_batch import Member, take_step
from chatkeep.storage.postgres.transaction import PostgresTransaction

T = TypeVar("T")

# How long one write can hold up others: a group waits this long for a lock, and the next group this long to start.
PATIENCE_MILLISECONDS = 25

_GROUPS_AT_ONCE = 2  # One is with the database while the loop works on the other.
_WRITES_PER_GROUP = 64
_GO_ALONE: Any = object()


class _Job(NamedTuple):
    session: SessionKey
    operation: Write[Any]
    outcome: asyncio.Future[Any]

    def settle(self, outcome: object) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


class _StartAgain(ChatkeepError):
    """A write has left the group after changing something."""


class Groups:
    def __init__(
        self,
        connections: int,
        write_alone: Callable[[Write[Any]], Awaitable[Any]],
        begin_group: Callable[[], contextlib.AbstractAsyncContextManager[PostgresTransaction]],
    ) -> None:
        self._connections = connections
        self._write_alone = write_alone
        self._begin_group = begin_group
        self._writes: Counter[SessionKey] = Counter()  # Waiting or running.
        self._waiting: deque[_Job] = deque()
        self._on_time: dict[asyncio.Task[None], asyncio.TimerHandle] = {}
        self._running: set[asyncio.Task[None]] = set()

    async def write(self, operation: Write[T], session: SessionKey) -> T:
        # A lock does not keep out a write of the same transaction, so no two in a group may have one session.
        may_join = len(self._writes) >= self._connections and session not in self._writes
        self._writes[session] += 1
        try:
            outcome: T = await self._join(operation, session) if may_join else _GO_ALONE
            if outcome is _GO_ALONE:
                outcome = await self._write_alone(operation)
            return outcome
        finally:
            self._writes[session] -= 1
            if not self._writes[session]:
                del self._writes[session]

    async def disband(self) -> None:
        """Pass the writes that are left to the pool, which serves them before it closes."""
        while self._waiting:
            self._waiting.popleft().settle(_GO_ALONE)
        if self._running:
            await asyncio.wait(self._running, timeout=MAX_WAIT_SECONDS)
        await asyncio.sleep(0)

    def _join(self, operation: Write[Any], session: SessionKey) -> asyncio.Future[Any]:
        job = _Job(session, operation, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._start_group()
        return job.outcome

    def _start_group(self) -> None:
        if self._waiting and len(self._on_time) < _GROUPS_AT_ONCE:
            jobs = [self._waiting.popleft() for _ in range(min(len(self._waiting), _WRITES_PER_GROUP))]
            jobs.sort(key=attrgetter("session"))  # So that all servers lock in one order.
            group = asyncio.create_task(self._commit(jobs), context=contextvars.Context())  # It is no one user's.
            self._running.add(group)
            self._on_time[group] = group.get_loop().call_later(PATIENCE_MILLISECONDS / 1000, self._make_way, group)
            group.add_done_callback(self._running.discard)
            group.add_done_callback(self._make_way)

    def _make_way(self, group: asyncio.Task[None]) -> None:
        if timer := self._on_time.pop(group, None):
            timer.cancel()
            self._start_group()

    async def _commit(self, jobs: list[_Job]) -> None:
        results: list[Any] = []
        try:
            while not results and (jobs := [job for job in jobs if not job.outcome.done()]):
                with contextlib.suppress(_StartAgain):
                    async with self._begin_group() as tx:
                        results = await _run_together(jobs, tx.connection)
            for job, result in zip(jobs, results, strict=True):
                job.settle(result)
        except Exception as error:
            # A commit that was sent may have landed, and after a timeout the callers have waited long enough.
            is_final = bool(results) or isinstance(error.__cause__, TimeoutError)
            for job in jobs:
                if is_final and not job.outcome.done():
                    job.outcome.set_exception(error)
                job.settle(_GO_ALONE)


async def _run_together(jobs: list[_Job], connection: Any) -> list[Any]:
    """A job that has failed, or whose caller has given up, must leave nothing in the transaction."""
    members = [Member(job.operation) for job in jobs]
    while True:
        staying = []
        for job, member in zip(jobs, members, strict=True):
            if member.has_failed:
                job.settle(_GO_ALONE)
            if not job.outcome.done():
                staying.append(member)
            elif member.has_written:
                raise _StartAgain("")
        if not any(member.statement for member in staying):
            return [member.result for member in members]
        await take_step(connection, staying)
