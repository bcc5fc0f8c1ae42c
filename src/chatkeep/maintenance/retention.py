"""Deleting the sessions that nothing has written to for a while."""

import asyncio
import functools
import logging
from datetime import timedelta
from typing import NamedTuple

from chatkeep.history.sessions.deletion import Purge, drop_session, finish_purge
from chatkeep.history.sessions.rows import ROW_COLUMNS, WRITE_TIME_SLACK, SessionRow
from chatkeep.history.time_slices import let_others_write
from chatkeep.model import times
from chatkeep.storage import Database, Transaction

_log = logging.getLogger("chatkeep")

_SESSIONS_PER_READ = 1000


class Retention(NamedTuple):
    age: timedelta
    expires_pinned: bool = False


async def remove_idle_sessions(db: Database, retention: Retention) -> int:
    """Return how many went."""
    cutoff = times.from_now(-retention.age - WRITE_TIME_SLACK)
    is_idle = "written_at < $2" + ("" if retention.expires_pinned else " AND NOT pinned")

    async def drop_if_idle(tx: Transaction, number: int) -> tuple[bool, Purge | None]:
        sql = f"SELECT {ROW_COLUMNS} FROM sessions WHERE number = $1 AND {is_idle} FOR UPDATE"
        row = await tx.fetch_one(sql, number, cutoff)
        return (False, None) if row is None else (True, await drop_session(tx, SessionRow(*row)))

    removed, after = 0, 0
    # A walk by number, because an index on time across owners would slow every append.
    walk = f"SELECT number, {is_idle} FROM sessions WHERE number > $1 ORDER BY number LIMIT {_SESSIONS_PER_READ}"
    while rows := await db.fetch(walk, after, cutoff):
        for number in (number for number, seems_idle in rows if seems_idle):
            was_idle, unfinished = await db.write(functools.partial(drop_if_idle, number=number))
            removed += was_idle
            if unfinished:
                await finish_purge(db, unfinished)
            await let_others_write()
        after = rows[-1][0]
        await asyncio.sleep(0)
    if removed:
        _log.info("idle sessions removed", extra={"fields": {"count": removed}})
    return removed
