"""The interface that operations are written against, once for both databases.

SQL is written in PostgreSQL's spelling, with `$1` parameters. The SQLite engine translates the few
forms that SQLite lacks: `$1`, `= ANY($1)`, `BYTEA`, `strpos` and row locks.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

from chatkeep import sharing
from chatkeep.model.errors import DiskFull, StoreError, Unavailable

T = TypeVar("T")
Row = Sequence[Any]
SessionKey = tuple[str, str, str]  # An app, a user and a session's id.
Engine = Literal["sqlite", "postgres"]

# How long an operation waits for a lock or a connection before it is refused.
MAX_WAIT_SECONDS = 10.0
# A statement with more rows of arguments than this, or with a larger value, is long work.
MOST_SHORT_ROWS = 200
MOST_SHORT_BYTES = 1100 * 1024


class Index(NamedTuple):
    name: str
    table: str
    definition: str  # What follows the table's name in CREATE INDEX.


class Transaction(Protocol):
    async def fetch(self, sql: str, *args: object) -> Sequence[Row]: ...

    async def fetch_one(self, sql: str, *args: object) -> Row | None: ...

    async def fetch_each(self, sql: str, *args: object, keys: Iterable[object]) -> Sequence[Row]:
        """Run a query with each of `keys` as its last parameter, in one round trip.

        For the last column of an index: given `= ANY`, PostgreSQL may read all the rows that the other columns match.
        """

    async def execute(self, sql: str, *args: object) -> int:
        """Return how many rows the statement changed."""

    async def apply(self, sql: str, *args: object) -> None:
        """Make a change whose outcome is not needed. It may wait, and fail, until the next statement or the commit.

        Changes to different tables may be made in any order, so a lock that guards them has to be held already.
        """

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None: ...

    def expect_long_work(self) -> None:
        """A transaction notices long work by itself. Saying so spares it a false start, and lifts the time limit."""


# A write can be run again after a rollback, so it must have no effect outside its transaction.
# It awaits nothing but that transaction.
Write = Callable[[Transaction], Awaitable[T]]


class Database(ABC):
    """An open store. Unless it works on any event loop, it belongs to the one that opened it."""

    name: str  # For messages, so it holds no password.
    format = 0
    is_new = False  # This very opening created the store.

    engine: ClassVar[Engine]
    builds_indexes_concurrently: ClassVar[bool] = False
    works_on_any_loop: ClassVar[bool] = False
    can_lose_answers: ClassVar[bool] = True  # A commit may land though its caller hears nothing.
    column_types: ClassVar[dict[str, str]]
    table_names_sql: ClassVar[str]

    @abstractmethod
    def reading(self) -> AbstractAsyncContextManager[Transaction]:
        """Read from one snapshot."""

    async def fetch(self, sql: str, *args: object) -> Sequence[Row]:
        """Run one query."""
        async with self.reading() as tx:
            return await tx.fetch(sql, *args)

    def dedicate_loop(self) -> None:  # noqa: B027 (most engines have no use for it)
        """Declare that this event loop does nothing but write, so that the engine may block it."""

    async def ping(self) -> int:
        """Return the store's format as it is now. Raise if the store could take no write."""
        found: int = (await self.fetch("SELECT version FROM schema_version"))[0][0]
        return found

    async def write(self, operation: Write[T], within: SessionKey | None = None) -> T:
        """Run `operation` atomically, and return once its changes are on disk.

        `within` declares that it needs no lock but that session's, so it may run in step with other sessions' writes.
        """
        result = await self._write(operation, within)
        if work := sharing.current():
            work.has_committed = True
        return result

    @abstractmethod
    async def _write(self, operation: Write[T], within: SessionKey | None) -> T: ...

    @abstractmethod
    async def change_schema(self, operation: Write[T]) -> T:
        """A long write that excludes every other process's, and may drop a table to build it anew."""

    @abstractmethod
    async def build_index(self, index: Index) -> None:
        """Build it, unless it is there already or another process is at it."""

    @abstractmethod
    def filling(self) -> AbstractAsyncContextManager[Transaction]:
        """One long write that may wait for other things, in a store that no one else is using."""

    @abstractmethod
    async def close(self) -> None:
        """Finish the writes that were accepted, then disconnect."""

    @abstractmethod
    def json_field(self, column: str, key: str) -> str:
        """SQL for the text that the JSON object in `column` has under the SQL value `key`."""

    @abstractmethod
    async def lock_store(self, tx: Transaction) -> None:
        """Lock out every other process that changes the schema or fills the store."""

    @abstractmethod
    async def columns_of(self, tx: Transaction, table: str) -> dict[str, str]:
        """A table's column names in order, each with its type in lower case."""

    @abstractmethod
    async def last_serial(self, tx: Transaction, table: str, column: str) -> int:
        """The highest value that the column was ever given, counting deleted rows."""

    @abstractmethod
    async def set_last_serial(self, tx: Transaction, table: str, column: str, value: int) -> None: ...

    async def refresh_statistics(self) -> None:  # noqa: B027 (SQLite plans without them)
        """Tell the engine's planner of tables that have outgrown what it knows."""

    @abstractmethod
    async def scrub(self) -> bool:
        """Drop the copies of deleted data that the engine lets us reach. False: a reader is in the way."""

    @abstractmethod
    async def backup(self, destination: Path) -> None: ...

    @abstractmethod
    async def find_damage(self) -> list[str]:
        """What the engine's own check of its files reports."""


def disk_full() -> DiskFull:
    return DiskFull("The store's disk is full, so nothing was stored. Free some space and retry.", None, 30)


class MissingStore(StoreError):
    pass


def missing_store(name: str) -> StoreError:
    return MissingStore(f"There is no Chatkeep store at {name}. Check --db, or make one with `chatkeep serve`.")


def foreign_tables(name: str, engine: Engine) -> StoreError:
    way_out = {
        "sqlite": "Give Chatkeep a file of its own.",
        "postgres": "Add schema=chatkeep to the URL, as in postgresql://host/database?schema=chatkeep. "
        "Chatkeep then makes that schema, and keeps its tables there.",
    }
    return StoreError(f"{name} holds another program's tables. {way_out[engine]}")


def store_closed() -> Unavailable:
    return Unavailable("The store is closed.")
