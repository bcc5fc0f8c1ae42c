"""Group commit: the writes that arrive during one flush to disk share the next.

Callers may be on any event loop. Whichever finds the connection free leads: it runs the waiting writes' statements
without suspending, and passes what may take long, the flush included, to the writer's thread. So no transaction
ever waits for a caller's loop, which may be blocked or gone.
"""

import asyncio
import contextlib
import threading
import time
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

import apsw

from chatkeep import sharing
from chatkeep.model.errors import StoreError, Unavailable
from chatkeep.sharing import stopwatch
from chatkeep.storage.database import MAX_WAIT_SECONDS, Write, store_closed
from chatkeep.storage.sqlite.connection import Connection, StoreLocked, TooLong, store_locked
from chatkeep.storage.sqlite.locks import StoreLocks

T = TypeVar("T")

# A group's statements run on an event loop, so this bounds how long its other work waits behind them.
_WRITES_PER_COMMIT = 64
_SMALLEST_HALF = 4
_LOCK_POLL_SECONDS = 0.001
_CHECKPOINT_WAIT_MILLISECONDS = 50


@types.coroutine
def _move_to_thread() -> Generator[None, None, None]:
    """The rest of this commit runs on the writer's thread."""
    yield


class WriteConnection(Connection):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.raw.set_busy_timeout(0)  # SQLite would sleep on a caller's loop.
        self.locks = StoreLocks()
        self._is_locked = False

    def lock_writing(self) -> None:
        self._is_locked = self.locks.lock_writing()
        if not self._is_locked:
            raise store_locked()

    def begin(self) -> None:
        self.lock_writing()
        self.run("BEGIN IMMEDIATE")
        if not self.locks.hold_write_lock():
            raise store_locked()

    def commit(self) -> None:
        self.run("COMMIT")
        self.unlock_writing()

    def roll_back(self) -> None:
        try:
            super().roll_back()
        finally:
            self.unlock_writing()

    def unlock_writing(self) -> None:
        if self._is_locked:
            self._is_locked = False
            self.locks.unlock_writing()

    async def in_thread(self, work: Callable[..., T], *args: Any) -> T:
        await _move_to_thread()
        return work(*args)


class _Job:
    __slots__ = (
        "deadline",
        "error",
        "goes_alone",
        "is_done",
        "is_long",
        "is_withdrawn",
        "operation",
        "result",
        "waiter",
        "work",
    )

    def __init__(self, operation: Write[Any], waiter: asyncio.Future[None]) -> None:
        self.operation = operation
        self.waiter = waiter
        self.deadline = time.monotonic() + MAX_WAIT_SECONDS
        self.work = sharing.current()
        self.goes_alone = self.is_long = self.is_withdrawn = self.is_done = False
        self.result: Any = None
        self.error: Exception | None = None


class _Chore(_Job):
    """Work that needs the connection outside any transaction."""


class Writer:
    def __init__(self, connection: WriteConnection) -> None:
        self._connection = connection
        self._waiting: deque[_Job] = deque()
        self._committing = threading.Lock()
        self._last_size = 0
        self._expects_refusals = False  # Only then does each write get a savepoint, which copies the pages it changes.
        self._is_closed = False
        self._passed_on: SimpleQueue[Coroutine[None, None, None] | None] = SimpleQueue()
        self.dedicated_loop: asyncio.AbstractEventLoop | None = None  # It may block on a flush, which saves a hop.
        threading.Thread(target=self._finish_commits, name="chatkeep-writer", daemon=True).start()

    async def write(self, operation: Write[T], kind: type[_Job] = _Job) -> T:
        """A caller that is cancelled waits until the write has landed or never will."""
        loop = asyncio.get_running_loop()
        job = kind(operation, loop.create_future())
        self._waiting.append(job)
        if self._last_size == 1 and loop is not self.dedicated_loop:
            began = stopwatch.mark()
            self._lead(loop)
            if job.work is not None:  # Each write of the group has counted its own time.
                job.work.spend(-stopwatch.since(began))
        else:
            loop.call_soon(self._lead, loop)  # After the others of this burst.
        try:
            await job.waiter
        except asyncio.CancelledError:
            if not job.is_done:
                job.is_withdrawn, job.waiter = kind is _Job, loop.create_future()
                await job.waiter
            raise
        if job.error is not None:
            raise job.error
        result: T = job.result
        return result

    async def change_schema(self, operation: Write[T]) -> T:
        """With foreign keys on, dropping a table to rebuild it would delete the rows that refer to it."""
        connection, count_broken = self._connection, "SELECT count(*) FROM pragma_foreign_key_check"

        async def run(_: object) -> T:
            connection.run("PRAGMA foreign_keys = OFF")  # Inside a transaction it would do nothing.
            try:
                connection.begin()
                connection.expect_long_work()
                broken_before = await connection.fetch(count_broken)
                result = await operation(connection)
                if (await connection.fetch(count_broken))[0][0] > broken_before[0][0]:
                    raise StoreError("The upgrade would leave rows that refer to missing ones, so it was undone.")
                connection.commit()
                return result
            finally:
                connection.roll_back()
                connection.run("PRAGMA foreign_keys = ON")

        return await self.write(run, _Chore)

    async def truncate_log(self) -> bool:
        try:
            return await self.write(lambda _: self._connection.in_thread(self._checkpoint), _Chore)
        except StoreLocked:
            return False

    async def close(self) -> None:
        await self.write(lambda _: self._connection.in_thread(self._close), _Chore)

    def _lead(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._waiting and self._committing.acquire(blocking=False):
            commit = self._commit_waiting(loop)
            if _advance(commit):
                self._passed_on.put(commit)

    def _finish_commits(self) -> None:
        while commit := self._passed_on.get():
            while _advance(commit):
                pass
            del commit

    async def _commit_waiting(self, leader: asyncio.AbstractEventLoop) -> None:
        group: list[_Job] = []
        try:
            group = self._next_group(leader is self.dedicated_loop)
            if group:
                await self._run(group, leader is self.dedicated_loop)
        except BaseException as error:
            with contextlib.suppress(Exception):
                self._connection.roll_back()
            group = await self._recover(group, error)
            if not isinstance(error, Exception):  # Ctrl-C
                raise
        finally:
            self._committing.release()
            self._wake_callers(group)

    def _next_group(self, blocks_loop: bool) -> list[_Job]:
        """About half of the busy writers, so that the loop serves one half while the other's commit is flushed.

        With all of them in one group it would sit idle for every flush.
        """
        waiting = self._waiting
        half = len(waiting) if blocks_loop else max((len(waiting) + self._last_size + 1) // 2, _SMALLEST_HALF)
        group: list[_Job] = []
        for _ in range(min(len(waiting), half, _WRITES_PER_COMMIT)):
            goes_alone = waiting[0].goes_alone or type(waiting[0]) is _Chore
            if not (goes_alone and group):
                group.append(waiting.popleft())
            if goes_alone:
                break
        self._last_size = len(group)
        return group

    async def _run(self, group: list[_Job], may_block: bool) -> None:
        connection, first = self._connection, group[0]
        if self._is_closed:
            raise store_closed()
        if type(first) is _Chore:
            first.result = await first.operation(connection)
            return
        connection.begin()
        for job in group:
            if job.is_withdrawn:
                continue
            if self._expects_refusals and len(group) > 1:
                await self._attempt(job)
            else:
                await self._perform(job)
        self._expects_refusals = any(job.error for job in group)
        if not may_block:
            await _move_to_thread()
        connection.commit()

    async def _perform(self, job: _Job) -> None:
        connection = self._connection
        connection.start(job.work)
        try:
            if job.is_long:
                connection.expect_long_work()
            job.result = await job.operation(connection)
        except TooLong:
            job.is_long = job.goes_alone = True
            raise
        finally:
            if job.work is not None and not connection.is_slow:
                job.work.spend(stopwatch.since(connection.began))
            connection.stop()

    async def _attempt(self, job: _Job) -> None:
        """A refusal waits for the commit too: a 409 may rest on a write in this same group."""
        connection = self._connection
        connection.run("SAVEPOINT job")
        try:
            await self._perform(job)
        except Exception as error:
            if isinstance(error, TooLong) or not connection.raw.in_transaction:
                raise
            connection.run("ROLLBACK TO job")
            job.error = error
        connection.run("RELEASE job")

    async def _recover(self, group: list[_Job], error: BaseException) -> list[_Job]:
        """After a rollback, put back the jobs that get another try, and return those that have failed."""
        if isinstance(error, StoreLocked):
            await _move_to_thread()
            time.sleep(_LOCK_POLL_SECONDS)  # noqa: ASYNC251 (this is the writer's thread)
            failed = [job for job in group if job.is_withdrawn or job.deadline < time.monotonic()]
        elif isinstance(error, TooLong) and any(job.is_long for job in group):
            failed = []
        elif len(group) > 1 and not self._expects_refusals:
            self._expects_refusals, failed = True, []
        else:  # One write can sink the transaction, say by filling the disk. It must fail alone.
            failed = group if len(group) == 1 else []
            for job in group:
                job.goes_alone = True
        for job in reversed(group):
            if job in failed:
                job.error = error if isinstance(error, Exception) else Unavailable("The write was interrupted.")
            else:
                job.error = None
                self._waiting.appendleft(job)
        return failed

    def _wake_callers(self, done: list[_Job]) -> None:
        """Each loop is woken once, to take its answers and to lead the next group."""
        by_loop: dict[asyncio.AbstractEventLoop, list[_Job]] = {
            job.waiter.get_loop(): [] for job in self._waiting.copy()
        }
        for job in done:
            by_loop.setdefault(job.waiter.get_loop(), []).append(job)
        for loop, jobs in by_loop.items():
            if loop is asyncio._get_running_loop():
                _answer(jobs)
                loop.call_soon(self._lead, loop)
            else:
                with contextlib.suppress(RuntimeError):  # The caller's loop has closed.
                    loop.call_soon_threadsafe(self._answer_and_lead, loop, jobs)

    def _answer_and_lead(self, loop: asyncio.AbstractEventLoop, jobs: list[_Job]) -> None:
        _answer(jobs)
        self._lead(loop)

    def _checkpoint(self) -> bool:
        raw = self._connection.raw
        self._connection.lock_writing()
        raw.set_busy_timeout(_CHECKPOINT_WAIT_MILLISECONDS)
        try:
            raw.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        except apsw.BusyError:
            return False
        except apsw.Error as error:
            raise self._connection.explain(error) from error
        finally:
            raw.set_busy_timeout(0)
            self._connection.unlock_writing()
        return True

    def _close(self) -> None:
        self._is_closed = True
        self._passed_on.put(None)
        self._connection.locks.close_with(self._connection.raw)


def _answer(jobs: list[_Job]) -> None:
    for job in jobs:
        job.is_done = True
        if not job.waiter.done():
            job.waiter.set_result(None)


def _advance(commit: Coroutine[None, None, None]) -> bool:
    """Run a commit until it asks for the writer's thread. False: it has ended."""
    try:
        awaited: object = commit.send(None)
        while awaited is not None:
            awaited = commit.throw(RuntimeError("A write may await nothing but its own transaction."))
    except StopIteration:
        return False
    return True
