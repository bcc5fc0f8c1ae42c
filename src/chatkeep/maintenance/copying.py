"""Copying a whole store into an empty one, on either database."""

from collections.abc import AsyncIterator, Callable, Sequence

from chatkeep.model import limits
from chatkeep.model.errors import StoreError
from chatkeep.storage import Database, Row, Transaction
from chatkeep.storage.migrations import migrate
from chatkeep.storage.tables import TABLES, Table

_ROWS_PER_BATCH = 2000
_BYTES_PER_BATCH = 16 * limits.MIB


async def copy_store(source: Database, target: Database, report: Callable[[int, int], None]) -> int:
    """Copy one snapshot in one transaction, so a failed copy leaves the target empty.

    The rows are copied in the source's format, and upgraded in the target. `report` gets the rows done and the rows
    in all. Returns the rows copied.
    """
    if target.format not in (0, source.format):
        raise StoreError(f"{target.name} is a store of another format than the source's. Copy into a new database.")
    await migrate(target, source.format)
    rows = await _copy_rows(source, target, report)
    await migrate(target)
    return rows


async def _copy_rows(source: Database, target: Database, report: Callable[[int, int], None]) -> int:
    async with source.reading() as snapshot, target.filling() as tx:
        snapshot.expect_long_work()
        tx.expect_long_work()
        names = {name for (name,) in await snapshot.fetch(source.table_names_sql)}
        tables = [table for table in TABLES if table.name in names]
        total: int = sum([(await snapshot.fetch(f"SELECT count(*) FROM {table.name}"))[0][0] for table in tables])
        await target.lock_store(tx)
        for table in tables:
            if await tx.fetch(f"SELECT 1 FROM {table.name} LIMIT 1"):
                raise StoreError(f"{target.name} is not empty. Copy into a new database.")
        done = 0
        for table in tables:
            columns = await source.columns_of(snapshot, table.name)
            listed = ", ".join(columns)
            values = ", ".join(f"${at + 1}" for at in range(len(columns)))
            flags = [at for at, kind in enumerate(columns.values()) if kind == "boolean"]
            async for rows in _read_batches(snapshot, table, columns):
                await tx.execute_many(
                    f"INSERT INTO {table.name} ({listed}) VALUES ({values})", _with_booleans(rows, flags)
                )
                done += len(rows)
                report(done, total)
            if table.has_serial_key:  # Numbers are never reused, not even those of deleted rows.
                last = await source.last_serial(snapshot, table.name, table.key[0])
                await target.set_last_serial(tx, table.name, table.key[0], last)
    return total


async def _read_batches(tx: Transaction, table: Table, columns: dict[str, str]) -> AsyncIterator[Sequence[Row]]:
    key = ", ".join(table.key)
    key_at = [list(columns).index(name) for name in table.key]
    weight = " + ".join(["0"] + [f"coalesce(length({name}), 0)" for name, kind in columns.items() if kind in _BYTES])
    after: list[object] = []
    while True:
        marks = ", ".join(f"${at + 2}" for at in range(len(after)))
        rest = f"FROM {table.name} {f'WHERE ({key}) > ({marks})' if after else ''} ORDER BY {key} LIMIT $1"
        count = batch_bytes = 0
        for (row_bytes,) in await tx.fetch(f"SELECT {weight} {rest}", _ROWS_PER_BATCH, *after):
            count, batch_bytes = count + 1, batch_bytes + row_bytes
            if batch_bytes > _BYTES_PER_BATCH:
                break
        if not count:
            return
        rows = await tx.fetch(f"SELECT {', '.join(columns)} {rest}", count, *after)
        yield rows
        after = [rows[-1][at] for at in key_at]


_BYTES = ("blob", "bytea")


def _with_booleans(rows: Sequence[Row], flags: list[int]) -> list[Row]:
    """SQLite returns booleans as integers, which PostgreSQL will not take for them."""
    if not flags:
        return [tuple(row) for row in rows]
    return [[bool(value) if at in flags else value for at, value in enumerate(row)] for row in rows]
