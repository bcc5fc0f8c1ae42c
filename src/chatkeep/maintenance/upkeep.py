"""Chores that every running process does. Each is safe to run on many servers at once."""

import asyncio
import contextlib
import functools
import logging
import os
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from chatkeep.history.accounts.erasure import finish_erasure, unfinished_erasures
from chatkeep.history.files.removal import expire_uploads, remove_unused_files
from chatkeep.history.idempotency import KEY_LIFETIME
from chatkeep.history.messages.batches import BATCH_LIFETIME
from chatkeep.history.replies.streaming import end_lapsed_replies
from chatkeep.history.search.invalidation import drop_deleted_terms
from chatkeep.history.sessions.deletion import finish_purge, unfinished_purges
from chatkeep.history.time_slices import let_others_write
from chatkeep.maintenance.indexing import update_index
from chatkeep.maintenance.retention import Retention, remove_idle_sessions
from chatkeep.maintenance.upgrading import refresh_stale_sessions
from chatkeep.model import times
from chatkeep.model.errors import DiskFull, Unavailable
from chatkeep.storage import Database, open_database
from chatkeep.storage.migrations import build_indexes, check_ready

_log = logging.getLogger("chatkeep")

# Deleted text leaves SQLite's files at the next scrub, which is promised within a minute.
_SCRUB_SECONDS = 15.0
_SCRUB_RETRY_SECONDS = 2.0
_TIDY_SECONDS = 20.0
_INDEX_SECONDS = 5.0
_STATISTICS_SECONDS = 2.0
_READY_SECONDS = 2.0  # So a worker that only reads also leaves an old primary.
_BUILD_SECONDS = 600.0
_LEASE_CHECK_SECONDS = 1.0
_LONGEST_RETENTION_PAUSE = timedelta(hours=1)
_ROWS_PER_BATCH = 1000
_REFRESH_SECONDS_AT_OPENING = 1.0  # After a migration. A small store then never shows a stale preview.


async def open_to_serve(location: str) -> Database:
    db = await open_database(location, create=True)
    try:
        with contextlib.suppress(Unavailable):  # A full disk still serves reads.
            await refresh_stale_sessions(db, time.monotonic() + _REFRESH_SECONDS_AT_OPENING)
    except BaseException:
        await db.close()
        raise
    return db


async def run_upkeep(db: Database, retention: Retention | None = None) -> None:
    """Run until cancelled. The chores are separate tasks, so that a long one cannot hold up the scrub."""
    if os.environ.get("CHATKEEP_TEST_UPKEEP") == "off":  # For tests that run the chores themselves.
        return
    async with asyncio.TaskGroup() as chores:
        chores.create_task(_repeat(functools.partial(check_ready, db), _READY_SECONDS))
        chores.create_task(_repeat(functools.partial(build_indexes, db), _BUILD_SECONDS))
        chores.create_task(_repeat(functools.partial(_scrub_when_possible, db), _SCRUB_SECONDS))
        chores.create_task(_repeat(functools.partial(refresh_stale_sessions, db), _BUILD_SECONDS))
        chores.create_task(_repeat(functools.partial(tidy, db), _TIDY_SECONDS))
        chores.create_task(_repeat(functools.partial(update_index, db, is_background=True), _INDEX_SECONDS))
        chores.create_task(_repeat(functools.partial(end_lapsed_replies, db), _LEASE_CHECK_SECONDS))
        chores.create_task(_repeat(db.refresh_statistics, _STATISTICS_SECONDS))
        if retention is not None:
            pause = min(retention.age / 10, _LONGEST_RETENTION_PAUSE).total_seconds()
            chores.create_task(_repeat(functools.partial(remove_idle_sessions, db, retention), pause))


async def tidy(db: Database) -> None:
    """Finish the deletes that a crash cut short, and drop expired retry records, tokens, batches and uploads."""
    for purge in await unfinished_purges(db):
        await finish_purge(db, purge)
    for owner_id in await unfinished_erasures(db):
        await finish_erasure(db, owner_id)
    await expire_uploads(db)
    expired = times.from_now(-KEY_LIFETIME)
    await _delete_all(db, "retries", "owner, key_hash", "created_at < $1", expired)
    # Tokens stay for a day past their expiry, so that their holders are told why they are refused.
    await _delete_all(db, "keys", "id", "minted_by IS NOT NULL AND expires_at < $1", expired)
    await _delete_all(db, "batch_parts", "session, batch, part", "created_at < $1", times.from_now(-BATCH_LIFETIME))


async def scrub(db: Database) -> bool:
    """Remove what is left of deleted text and files. False: a reader is in the way."""
    with contextlib.suppress(DiskFull):  # Emptying the log may be what makes room.
        await remove_unused_files(db)
        await drop_deleted_terms(db)
    return await db.scrub()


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
