"""The store in one SQLite file: one writer, and a connection for each reader."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import apsw

from chatkeep import sharing
from chatkeep.model.errors import Overloaded, StoreError
from chatkeep.storage.database import (
    MAX_WAIT_SECONDS,
    Database,
    Index,
    Row,
    SessionKey,
    Transaction,
    Write,
    foreign_tables,
    missing_store,
    store_closed,
)
from chatkeep.storage.sqlite.connection import Connection, ReadConnection, StoreLocked
from chatkeep.storage.sqlite.locks import locks_for
from chatkeep.storage.sqlite.writer import WriteConnection, Writer

T = TypeVar("T")

_OWNER_ONLY = 0o600
_MAX_READERS = 256
_MAX_IDLE_READERS = 4


class SqliteDatabase(Database):
    engine = "sqlite"
    works_on_any_loop = True
    can_lose_answers = False
    column_types: ClassVar = {
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "row_key": "INTEGER PRIMARY KEY",
        "text": "TEXT",
        "keyed": "WITHOUT ROWID",
    }
    table_names_sql = "SELECT name FROM sqlite_schema WHERE type = 'table'"

    def __init__(self, path: Path, connection: WriteConnection) -> None:
        self.name = str(path)
        self._path = path.resolve()
        self._locks = connection.locks
        self._writer = Writer(connection)
        self._idle_readers: list[Connection] = []
        self._busy_readers: set[Connection] = set()
        self._is_closed = False

    @classmethod
    async def connect(cls, location: str, create: bool) -> Self:
        try:
            path = _prepare_file(location, create)
            connection = await asyncio.to_thread(WriteConnection, path)
        except apsw.NotADBError:
            raise StoreError(f"{location} is not a SQLite file. Check --db.") from None
        except (OSError, apsw.Error) as error:
            raise StoreError(f"Cannot open {location}: {getattr(error, 'strerror', None) or error}.") from error
        try:
            await asyncio.to_thread(_enter_wal_mode, connection, path)
        except BaseException:
            connection.raw.close()
            raise
        return cls(path, connection)

    @contextlib.asynccontextmanager
    async def reading(self) -> AsyncIterator[Transaction]:
        reader = self._take_reader()
        try:
            reader.run("BEGIN")
            reader.start(sharing.current())
            yield reader
        finally:
            self._return_reader(reader)

    async def fetch(self, sql: str, *args: object) -> Sequence[Row]:
        reader = self._take_reader()
        try:
            reader.start(sharing.current())
            return await reader.fetch(sql, *args)
        finally:
            self._return_reader(reader)

    async def _write(self, operation: Write[T], within: SessionKey | None) -> T:
        self._check_open()
        return await self._writer.write(operation)

    async def change_schema(self, operation: Write[T]) -> T:
        return await self._writer.change_schema(operation)

    async def build_index(self, index: Index) -> None:
        if not await self.fetch("SELECT 1 FROM sqlite_master WHERE name = $1", index.name):
            create = f"CREATE INDEX IF NOT EXISTS {index.name} ON {index.table} {index.definition}"
            await self.write(lambda tx: tx.execute(create))

    @contextlib.asynccontextmanager
    async def filling(self) -> AsyncIterator[Transaction]:
        connection = Connection(self._path)
        try:
            connection.expect_long_work()
            await connection.execute("BEGIN IMMEDIATE")
            yield connection
            await connection.execute("COMMIT")
        finally:
            connection.raw.close()

    def dedicate_loop(self) -> None:
        self._writer.dedicated_loop = asyncio.get_running_loop()

    async def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        while self._idle_readers:
            self._idle_readers.pop().raw.close()
        await self._writer.close()

    def json_field(self, column: str, key: str) -> str:
        return f"(SELECT value FROM json_each({column}) WHERE key = {key})"

    async def lock_store(self, tx: Transaction) -> None:
        """Every write already holds the store's one lock."""

    async def columns_of(self, tx: Transaction, table: str) -> dict[str, str]:
        rows = await tx.fetch("SELECT name, lower(type) FROM pragma_table_info($1)", table)
        return {row[0]: row[1] for row in rows}

    async def last_serial(self, tx: Transaction, table: str, column: str) -> int:
        row = await tx.fetch_one("SELECT seq FROM sqlite_sequence WHERE name = $1", table)
        return int(row[0]) if row else 0

    async def set_last_serial(self, tx: Transaction, table: str, column: str, value: int) -> None:
        await tx.execute("DELETE FROM sqlite_sequence WHERE name = $1", table)
        await tx.execute("INSERT INTO sqlite_sequence VALUES ($1, $2)", table, value)

    async def scrub(self) -> bool:
        # `secure_delete` zeroes pages, but their older versions stay in the log and the file until this.
        return await self._writer.truncate_log()

    async def backup(self, destination: Path) -> None:
        # Written under another name first, so that a file named `destination` is always whole.
        partial = destination.with_name(f"{destination.name}.{os.getpid()}.partial")
        try:
            _create_private(partial)
            async with self.reading() as reader:
                assert isinstance(reader, Connection)
                reader.expect_long_work()
                await reader.in_thread(_copy_pages, reader, partial)
            partial.rename(destination)
            _sync_folder(destination.parent)
        except OSError as error:
            raise StoreError(f"Cannot write {destination}: {error.strerror}.") from error
        except apsw.Error as error:  # A failed backup step has no text of its own, only a type.
            raise StoreError(
                f"Cannot write {destination}: {type(error).__name__}. Check the disk and its free space."
            ) from error
        finally:
            partial.unlink(missing_ok=True)

    async def find_damage(self) -> list[str]:
        async with self.reading() as reader:
            assert isinstance(reader, Connection)
            reader.expect_long_work()
            return await reader.in_thread(_check_file, reader)

    def _check_open(self) -> None:
        if self._is_closed:
            raise store_closed()

    def _take_reader(self) -> Connection:
        self._check_open()
        if len(self._busy_readers) >= _MAX_READERS:
            raise Overloaded("Too many long reads are running. Retry shortly.")
        try:
            reader = self._idle_readers.pop()  # One step, since other threads take readers too.
        except IndexError:
            reader = ReadConnection(self._path, self._locks)
        self._busy_readers.add(reader)
        return reader

    def _return_reader(self, reader: Connection) -> None:
        self._busy_readers.discard(reader)
        reader.roll_back()
        if self._is_closed or len(self._idle_readers) >= _MAX_IDLE_READERS:
            reader.raw.close()
        else:
            self._idle_readers.append(reader)


def _prepare_file(location: str, create: bool) -> Path:
    path = Path(location).expanduser()
    if path.is_file() and path.stat().st_size == 1:  # SQLite would take it for empty, and overwrite it.
        raise apsw.NotADBError
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            _create_private(path.resolve())
        if path.is_file() and path.stat().st_size == 0:
            path.chmod(_OWNER_ONLY)  # SQLite gives the log the same permissions.
    elif not path.is_file() or path.stat().st_size == 0:
        raise missing_store(str(path))
    return path


def _create_private(path: Path) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _OWNER_ONLY))


def _enter_wal_mode(connection: WriteConnection, path: Path) -> None:
    """When two processes make this switch at once, SQLite refuses one without waiting."""
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while True:
        try:
            # Checked first, because the switch would change another program's file.
            tables = {name for (name,) in connection.run(SqliteDatabase.table_names_sql)}
            if tables and "key_apps" not in tables:
                raise foreign_tables(str(path), "sqlite")
            connection.run("PRAGMA journal_mode = WAL")
            connection.run(SqliteDatabase.table_names_sql)  # The first read makes the log and its index.
            connection.locks = locks_for(path.resolve())
            return
        except StoreLocked:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _check_file(reader: Connection) -> list[str]:
    reports: list[str] = []
    try:
        # Row by row, because the check names a broken page and then fails on reading it.
        for (report,) in reader.raw.execute("PRAGMA integrity_check"):
            reports += [line for line in report.splitlines() if line != "ok" and not line.startswith("***")]
        for table, row, parent, _ in reader.raw.execute("PRAGMA foreign_key_check"):
            reports.append(f"{f'row {row}' if row else 'a row'} of {table} refers to a missing row of {parent}")
    except apsw.Error as error:
        reports.append(str(error))
    return reports


def _copy_pages(reader: Connection, destination: Path) -> None:
    target = Connection(destination)
    with contextlib.closing(target.raw), target.raw.backup("main", reader.raw, "main") as backup:
        backup.step()  # In one step it reads one snapshot, so writers neither wait for it nor restart it.


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
