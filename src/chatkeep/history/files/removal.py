"""Removing the files that nothing uses, in small writes."""

import functools
from datetime import timedelta

from chatkeep.history.files.rows import IS_LIVE, State
from chatkeep.history.files.uses import GIVE_UP, give_up_unused
from chatkeep.history.time_slices import let_others_write
from chatkeep.model import times
from chatkeep.storage import Database, Transaction

_LONGEST_ARRIVAL = timedelta(hours=1)
_FILES_PER_WRITE = 200
_CHUNKS_PER_WRITE = 20


async def expire_uploads(db: Database) -> None:
    """Give up those that no message named in time, and those that a crash cut short."""

    async def write(tx: Transaction, owner_id: int, file_id: str) -> None:
        this = f"owner = $1 AND id = $2 AND {IS_LIVE} AND expires_at < $3"
        if await tx.execute(f"UPDATE files SET expires_at = NULL WHERE {this}", owner_id, file_id, times.now()):
            await give_up_unused(tx, owner_id, [file_id])

    expired = f"SELECT owner, id FROM files WHERE expires_at < $1 LIMIT {_FILES_PER_WRITE}"
    while rows := await db.fetch(expired, times.now()):
        for owner_id, file_id in rows:
            await db.write(functools.partial(write, owner_id=owner_id, file_id=file_id))
    abandoned, before = (
        f"state > {State.LIVE:d} AND state = {State.ARRIVING:d} AND created_at < $1",
        times.from_now(-_LONGEST_ARRIVAL),
    )
    if await db.fetch(f"SELECT 1 FROM files WHERE {abandoned} LIMIT 1", before):
        await db.write(lambda tx: tx.execute(f"{GIVE_UP} WHERE {abandoned}", before))


async def remove_owners_files(db: Database, owner_id: int) -> None:
    async def give_up_all(tx: Transaction) -> None:
        tx.expect_long_work()
        await tx.execute(f"{GIVE_UP} WHERE owner = $1", owner_id)

    if await db.fetch("SELECT 1 FROM files WHERE owner = $1 LIMIT 1", owner_id):
        await db.write(give_up_all)
        await remove_unused_files(db)


async def remove_unused_files(db: Database) -> None:
    unused = f"SELECT number FROM files WHERE state > {State.LIVE:d} AND state = {State.UNUSED:d} ORDER BY number"
    while rows := await db.fetch(f"{unused} LIMIT {_FILES_PER_WRITE}"):
        await db.write(functools.partial(_remove_some, numbers=[number for (number,) in rows]))
        await let_others_write()


async def _remove_some(tx: Transaction, numbers: list[int]) -> None:
    tx.expect_long_work()
    await tx.fetch("SELECT 1 FROM files WHERE number = ANY($1) ORDER BY number FOR UPDATE", numbers)
    await tx.execute(
        "DELETE FROM file_chunks WHERE (file, part) IN "
        f"(SELECT file, part FROM file_chunks WHERE file = ANY($1) ORDER BY file, part LIMIT {_CHUNKS_PER_WRITE})",
        numbers,
    )
    await tx.execute(
        "DELETE FROM files WHERE number = ANY($1) AND NOT EXISTS (SELECT 1 FROM file_chunks WHERE file = number)",
        numbers,
    )
