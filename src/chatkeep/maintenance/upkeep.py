"""Chores that every running process does. Each is safe to run on many servers at once."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable
from datetime import timedelta

from chatkeep.history.deletion import Purge, drop_session, finish_purge, let_others_write, unfinished_purges
from chatkeep.history.erasure import finish_erasure, unfinished_erasures
from chatkeep.history.pacing import Pace
from chatkeep.history.replies import end_lapsed_replies
from chatkeep.history.retries import KEY_LIFETIME
from chatkeep.history.rows import ROW_COLUMNS, SessionRow
from chatkeep.history.search.changes import drop_leftovers
from chatkeep.history.search.indexing import index_backlog, next_owner_with_work, rebuild_segments
from chatkeep.model import times
from chatkeep.model.errors import DiskFull, Unavailable
from chatkeep.storage import Database, Transaction

_log = logging.getLogger("chatkeep")

# Deleted text leaves SQLite's files at the next scrub, which is promised within a minute.
_SCRUB_SECONDS = 15.0
_SCRUB_RETRY_SECONDS = 2.0
_TIDY_SECONDS = 20.0
_INDEX_SECONDS = 5.0
_STATISTICS_SECONDS = 2.0
_INDEX_ROUNDS = 100  # After these, owners whose work is newer get their turn.
_LEASE_CHECK_SECONDS = 1.0
_LONGEST_RETENTION_PAUSE = timedelta(hours=1)
_ROWS_PER_BATCH = 1000


async def run_upkeep(db: Database, retention: timedelta | None = None) -> None:
    """Run until cancelled. The chores are separate tasks, so that a long one cannot hold up the scrub."""
    async with asyncio.TaskGroup() as chores:
        chores.create_task(_repeat(functools.partial(_scrub_when_possible, db), _SCRUB_SECONDS))
        chores.create_task(_repeat(functools.partial(tidy, db), _TIDY_SECONDS))
        chores.create_task(_repeat(functools.partial(update_index, db, is_background=True), _INDEX_SECONDS))
        chores.create_task(_repeat(functools.partial(end_lapsed_replies, db), _LEASE_CHECK_SECONDS))
        chores.create_task(_repeat(db.refresh_statistics, _STATISTICS_SECONDS))
        if retention is not None:
            pause = min(retention / 10, _LONGEST_RETENTION_PAUSE).total_seconds()
            chores.create_task(_repeat(functools.partial(remove_idle_sessions, db, retention), pause))


async def tidy(db: Database) -> None:
    """Finish the deletes that a crash cut short, and drop expired retry records and tokens."""
    for purge in await unfinished_purges(db):
        await finish_purge(db, purge)
    for owner_id in await unfinished_erasures(db):
        await finish_erasure(db, owner_id)
    expired = times.from_now(-KEY_LIFETIME)
    await _delete_all(db, "retries", "owner, key_hash", "created_at < $1", expired)
    # Tokens stay for a day past their expiry, so that their holders are told why they are refused.
    await _delete_all(db, "keys", "id", "minted_by IS NOT NULL AND expires_at < $1", expired)


async def update_index(db: Database, is_background: bool = False) -> None:
    """Bring the search index up to date. Owners take turns, a batch at a time."""
    pace = Pace(is_background)
    owners: list[int] = []
    while (owner_id := await next_owner_with_work(db, owners[-1] if owners else 0)) is not None:
        owners.append(owner_id)
        await pace.rest_if_due()
    for _ in range(_INDEX_ROUNDS):
        owners = [owner_id for owner_id in owners if await _index_batch(db, owner_id, pace)]


async def _index_batch(db: Database, owner_id: int, pace: Pace) -> bool:
    """Return whether the owner has more to index."""
    try:
        if await index_backlog(db, owner_id, pace):
            return True
        await rebuild_segments(db, owner_id, pace)
    except Unavailable:
        raise
    except Exception:  # One damaged message must not leave every other owner unindexed.
        _log.exception("indexing failed", extra={"fields": {"owner": owner_id}})
    return False


async def scrub(db: Database) -> bool:
    """Remove what is left of deleted text. False: a reader is in the way."""
    with contextlib.suppress(DiskFull):  # Emptying the log may be what makes room.
        await drop_leftovers(db)
    return await db.scrub()


async def remove_idle_sessions(db: Database, age: timedelta) -> int:
    """Delete the sessions with no message newer than `age`, and return how many."""
    cutoff = times.from_now(-age)
    removed, after = 0, 0
    # A walk by number, because an index on time across owners would slow every append.
    sql = f"SELECT number, updated_at FROM sessions WHERE number > $1 ORDER BY number LIMIT {_ROWS_PER_BATCH}"
    while rows := await db.fetch(sql, after):
        for number, updated_at in rows:
            if updated_at < cutoff:
                was_idle, unfinished = await db.write(functools.partial(_drop_if_idle, number=number, cutoff=cutoff))
                removed += was_idle
                if unfinished:
                    await finish_purge(db, unfinished)
                await let_others_write()
        after = rows[-1][0]
        await asyncio.sleep(0)
    if removed:
        _log.info("idle sessions removed", extra={"fields": {"count": removed}})
    return removed


async def _drop_if_idle(tx: Transaction, number: int, cutoff: str) -> tuple[bool, Purge | None]:
    row = await tx.fetch_one(
        f"SELECT {ROW_COLUMNS} FROM sessions WHERE number = $1 AND updated_at < $2 FOR UPDATE", number, cutoff
    )
    return (False, None) if row is None else (True, await drop_session(tx, SessionRow(*row)))


async def _delete_all(db: Database, table: str, key: str, condition: str, value: str) -> None:
    matching = f"SELECT {key} FROM {table} WHERE {condition} LIMIT {_ROWS_PER_BATCH}"
    while await db.fetch(matching, value):
        await db.write(
            lambda tx: tx.execute(f"DELETE FROM {table} WHERE {condition} AND ({key}) IN ({matching})", value)
        )
        await let_others_write()


async def _scrub_when_possible(db: Database) -> None:
    while not await scrub(db):  # noqa: ASYNC110 (the reader in the way may be another process)
        await asyncio.sleep(_SCRUB_RETRY_SECONDS)


async def _repeat(chore: Callable[[], Awaitable[object]], pause_seconds: float) -> None:
    while True:
        try:
            await chore()
        except Exception:
            _log.exception("upkeep failed, and will be tried again")
        await asyncio.sleep(pause_seconds)
