"""Group commit: the writes that arrive during one flush to disk share the next."""

import asyncio
import contextlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import apsw

from chatkeep.storage.database import MAX_WAIT_SECONDS, Write
from chatkeep.storage.sqlite.connection import Connection, StoreLocked

T = TypeVar("T")

# A group's statements run on the event loop, so this bounds how long reads wait behind them.
_WRITES_PER_COMMIT = 64
_SMALLEST_HALF = 4
_LOCK_POLL_SECONDS = 0.001
_CHECKPOINT_WAIT_MILLISECONDS = 50


class _Job(NamedTuple):
    operation: Write[Any]
    outcome: asyncio.Future[Any]
    deadline: float

    def settle(self, result: Any, error: Exception | None) -> None:
        if self.outcome.done():
            return
        if error is None:
            self.outcome.set_result(result)
        else:
            self.outcome.set_exception(error)


class Writer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        connection.raw.set_busy_timeout(0)  # SQLite would sleep on the event loop; `_begin` waits instead.
        # A thread of its own, so that a commit never queues behind slow reads.
        self._thread = connection.executor = ThreadPoolExecutor(1, "chatkeep-writer")
        self._waiting: deque[_Job] = deque()
        self._flusher: asyncio.Task[None] | None = None
        self._in_use = asyncio.Lock()
        self.commits_on_loop = False

    async def write(self, operation: Write[T]) -> T:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()
        self._waiting.append(_Job(operation, outcome, loop.time() + MAX_WAIT_SECONDS))
        if self._flusher is None or self._flusher.done():
            self._flusher = loop.create_task(self._flush())
        return await outcome

    async def truncate_log(self) -> bool:
        async with self._in_use:
            return await self._connection.in_thread(self._checkpoint)

    async def close(self) -> None:
        if self._flusher is not None:
            await self._flusher
        async with self._in_use:
            await self._connection.in_thread(self._connection.raw.close)
        self._thread.shutdown()

    async def _flush(self) -> None:
        group: list[_Job] = []
        while self._waiting:
            group = [self._waiting.popleft() for _ in range(self._group_size(len(group)))]
            async with self._in_use:
                await self._commit(group)
            if self._waiting:
                await asyncio.sleep(0)  # A commit on the loop never suspends, and its answers are due.

    def _group_size(self, last_size: int) -> int:
        """About half of the busy writers, so that the loop serves one half while the other's commit is flushed.

        With all of them in one group it would sit idle for every flush.
        """
        waiting = len(self._waiting)
        half = waiting if self.commits_on_loop else max((waiting + last_size + 1) // 2, _SMALLEST_HALF)
        return min(waiting, half, _WRITES_PER_COMMIT)

    async def _commit(self, group: list[_Job]) -> None:
        try:
            await self._begin(group[0].deadline)
            outcomes = [await self._attempt(job) for job in group]
            if self.commits_on_loop:
                self._connection.run("COMMIT")
            else:
                await self._connection.in_thread(self._connection.run, "COMMIT")
        except Exception as error:
            with contextlib.suppress(Exception):
                self._connection.roll_back()
            if len(group) == 1:
                group[0].settle(None, error)
                return
            # One write can sink the transaction, say by filling the disk. It must fail alone.
            for job in group:
                await self._commit([job])
        else:
            # Refusals wait for the commit too: a 409 may rest on a write in this same group.
            for job, outcome in zip(group, outcomes, strict=True):
                job.settle(*outcome)

    async def _begin(self, deadline: float) -> None:
        while True:
            try:
                self._connection.run("BEGIN IMMEDIATE")
                return
            except StoreLocked:
                if asyncio.get_running_loop().time() > deadline:
                    raise
            await asyncio.sleep(_LOCK_POLL_SECONDS)

    async def _attempt(self, job: _Job) -> tuple[Any, Exception | None]:
        if job.outcome.cancelled():
            return None, None
        connection = self._connection
        connection.run("SAVEPOINT job")
        try:
            result = await job.operation(connection)
        except Exception as error:
            if not connection.raw.in_transaction:
                raise
            connection.run("ROLLBACK TO job; RELEASE job")
            return None, error
        finally:
            connection.is_slow = False
        connection.run("RELEASE job")
        return result, None

    def _checkpoint(self) -> bool:
        raw = self._connection.raw
        raw.set_busy_timeout(_CHECKPOINT_WAIT_MILLISECONDS)
        try:
            raw.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        except apsw.BusyError:
            return False
        except apsw.Error as error:
            raise self._connection.explain(error) from error
        finally:
            raw.set_busy_timeout(0)
        return True
