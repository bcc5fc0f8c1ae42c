"""One SQLite connection, with its settings, as a `Transaction`."""

import asyncio
import errno
import functools
import re
import weakref
from collections.abc import Callable, Coroutine, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import apsw
import msgspec

from chatkeep.model.errors import ChatkeepError, StoreError, Unavailable
from chatkeep.sharing import stopwatch
from chatkeep.sharing.work import Work, until_done
from chatkeep.storage.database import MOST_SHORT_BYTES, MOST_SHORT_ROWS, Row, disk_full
from chatkeep.storage.sqlite.locks import StoreLocks

T = TypeVar("T")

# The busy timeout comes first because the others may have to wait for a lock.
_SETTINGS = """
PRAGMA busy_timeout = 5000;
PRAGMA synchronous = FULL;  -- NORMAL can lose acknowledged commits in a power cut.
PRAGMA fullfsync = ON;  -- On macOS a plain fsync stops at the drive's cache.
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;  -- No text in temporary files, and savepoints cost no I/O.
PRAGMA cache_size = -16000;
PRAGMA wal_autocheckpoint = 2000;  -- More pages help a little under load, but slow a lone writer and stall longer.
"""
# After the first, an operation's next statement goes to a thread. After the second, the one that is running does.
_SHORT_SECONDS = 0.003
_STOP_SECONDS = 0.008
_STEPS_BETWEEN_LOOKS = 1000
_NO_LIMIT = 2**31 - 1
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@functools.lru_cache(maxsize=512)
def _translate(sql: str) -> tuple[str, list[int]]:
    """Return SQLite's spelling, and which arguments are lists."""
    any_of = re.compile(r"= ANY\(\$(\d+)\)")
    lists = [int(number) - 1 for number in set(any_of.findall(sql))]
    sql = any_of.sub(r"IN (SELECT value FROM json_each($\1))", sql)
    # A SQLite writer has the whole store to itself, so it needs no row locks.
    sql = (
        re.sub(r" FOR (UPDATE|NO KEY UPDATE|KEY SHARE)\b", "", sql)
        .replace("BYTEA", "BLOB")
        .replace("strpos(", "instr(")
    )
    return re.sub(r"\$(?=\d)", "?", sql), lists


class TooLong(ChatkeepError):
    """A statement was stopped, because it was too long for the event loop."""


class Connection:
    """Short statements run on the event loop, since a hop to a thread costs more than they do.

    SQLite itself stops one that runs long or meets a large value, and the work then moves to a thread.
    """

    def __init__(self, path: Path) -> None:
        self.raw = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=256)
        self.is_slow = False
        self._name = str(path)
        self._work: Work | None = None
        self.began = stopwatch.NEVER
        try:
            # Otherwise SQLite plans a statement afresh each time that its LIMIT is bound.
            self.raw.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
            self.raw.execute(_SETTINGS).fetchall()
            self._watch_statements(True)
        except BaseException:
            self.raw.close()
            raise

    def start(self, work: Work | None) -> None:
        """Begin to time one operation."""
        self._work, self.began = work, stopwatch.mark()

    def stop(self) -> None:
        self._work, self.began = None, stopwatch.NEVER
        if self.is_slow:
            self.is_slow = False
            self._watch_statements(True)

    def expect_long_work(self) -> None:
        if not self.is_slow:
            if self._work is not None:
                self._work.turn_long()
            self.is_slow = True
            self._watch_statements(False)

    def _watch_statements(self, is_on: bool) -> None:
        self.raw.limit(apsw.SQLITE_LIMIT_LENGTH, MOST_SHORT_BYTES if is_on else _NO_LIMIT)
        is_late = functools.partial(Connection._is_late, weakref.proxy(self))
        self.raw.set_progress_handler(is_late if is_on else None, _STEPS_BETWEEN_LOOKS)

    def _is_late(self) -> bool:
        return stopwatch.since(self.began) > _STOP_SECONDS

    async def _perform(self, run: Callable[[str, Any], Sequence[Row]], sql: str, args: Any) -> Sequence[Row]:
        if not self.is_slow:
            try:
                if stopwatch.since(self.began) < _SHORT_SECONDS:
                    return run(sql, args)
            except TooLong:
                if not self._is_query(sql):  # Half of it may be done, or the whole transaction undone.
                    raise
            self.expect_long_work()
        return await self.in_thread(run, sql, args)

    def _is_query(self, sql: str) -> bool:
        return sql.startswith("SELECT")

    def fetch(self, sql: str, *args: object) -> Coroutine[Any, Any, Sequence[Row]]:
        return self._perform(self.run, sql, args)

    async def fetch_one(self, sql: str, *args: object) -> Row | None:
        rows = await self.fetch(sql, *args)
        return rows[0] if rows else None

    async def fetch_each(self, sql: str, *args: object, keys: Iterable[object]) -> Sequence[Row]:
        return await self._perform(self._run_many, sql, [(*args, key) for key in dict.fromkeys(keys)])

    async def execute(self, sql: str, *args: object) -> int:
        await self.fetch(sql, *args)
        return self.raw.changes()

    async def apply(self, sql: str, *args: object) -> None:
        await self.fetch(sql, *args)

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if len(rows) > MOST_SHORT_ROWS:
            self.expect_long_work()
        await self._perform(self._run_many, sql, rows)

    async def in_thread(self, work: Callable[..., T], *args: Any) -> T:
        if self._work is not None:
            self._work.note_delay()
        return await until_done(asyncio.get_running_loop().run_in_executor(None, work, *args), self.raw.interrupt)

    def run(self, sql: str, args: Sequence[Any] = ()) -> Sequence[Row]:
        sql, lists = _translate(sql)
        if lists:
            args = [msgspec.json.encode(arg).decode() if at in lists else arg for at, arg in enumerate(args)]
        try:
            return self.raw.execute(sql, args).fetchall()
        except apsw.Error as error:
            raise self.explain(error) from error

    def _run_many(self, sql: str, rows: Sequence[Row]) -> Sequence[Row]:
        try:
            return self.raw.executemany(_translate(sql)[0], rows).fetchall()
        except apsw.Error as error:
            raise self.explain(error) from error

    def roll_back(self) -> None:
        self.stop()
        if self.raw.in_transaction:
            self.run("ROLLBACK")

    def explain(self, error: apsw.Error) -> ChatkeepError:
        if isinstance(error, apsw.InterruptError | apsw.TooBigError) and not self.is_slow:
            return TooLong("A statement was too long for the event loop.")
        is_io = isinstance(error, apsw.IOError)
        if isinstance(error, apsw.FullError) or (is_io and self.raw.system_errno in _OUT_OF_SPACE):
            return disk_full()
        if isinstance(error, apsw.BusyError):
            return store_locked()
        if is_io:
            return Unavailable("The store's disk reported an error. Check the disk and its free space.")
        if isinstance(error, apsw.CorruptError):
            return StoreError(f"{self._name} is damaged. Run `chatkeep check`, and restore a backup.")
        return StoreError(f"SQLite could not use {self._name}: {error}.")


class ReadConnection(Connection):
    def __init__(self, path: Path, locks: StoreLocks) -> None:
        super().__init__(path)
        self._locks = locks

    def expect_long_work(self) -> None:
        if not self.is_slow:
            super().expect_long_work()
            self._locks.hold_snapshot()

    def _is_query(self, sql: str) -> bool:
        return True

    def roll_back(self) -> None:
        if self.is_slow:
            self._locks.release_snapshot()
        super().roll_back()


class StoreLocked(Unavailable):
    pass


def store_locked() -> StoreLocked:
    return StoreLocked("Another process holds the store's lock. Retry shortly.")
