"""Erasing a user: one transaction cuts the data loose from the name, and batches then remove it."""

import asyncio
import functools

from chatkeep.history.accounts.keys import remove_user_keys
from chatkeep.history.files.removal import remove_owners_files
from chatkeep.history.idempotency import claim_erasure
from chatkeep.history.search.segments import delete_segment
from chatkeep.history.sessions.deletion import drop_session, finish_purge, unfinished_purges
from chatkeep.history.sessions.rows import LONG_WORK_BYTES, ROW_COLUMNS, SessionRow
from chatkeep.history.time_slices import let_others_write
from chatkeep.model.callers import Owner
from chatkeep.storage import Database, Transaction

_SESSIONS_PER_BATCH = 20
_RETRIES_PER_BATCH = 1000
_SCRUB_ATTEMPTS = 10
_SCRUB_PAUSE_SECONDS = 0.1


async def erase_user(db: Database, owner: Owner, idempotency_key: str | None = None) -> bool:
    """Remove all of the owner's data and keys. False: a reader holds up the scrubbing, which upkeep finishes."""

    async def detach(tx: Transaction) -> None:
        if idempotency_key is not None and not await claim_erasure(tx, owner, idempotency_key):
            return
        await tx.apply("UPDATE owners SET user_name = NULL WHERE app = $1 AND user_name = $2", owner.app, owner.user)
        await remove_user_keys(tx, owner)

    await db.write(detach)
    # All of them, because an earlier attempt for this user may have failed after it took the name away.
    for owner_id in await unfinished_erasures(db):
        await finish_erasure(db, owner_id)
    for _ in range(_SCRUB_ATTEMPTS):
        if await db.scrub():
            return True
        await asyncio.sleep(_SCRUB_PAUSE_SECONDS)
    return False


async def unfinished_erasures(db: Database) -> list[int]:
    return [owner_id for (owner_id,) in await db.fetch("SELECT id FROM owners WHERE user_name IS NULL")]


async def finish_erasure(db: Database, owner_id: int) -> None:
    while await db.write(functools.partial(_drop_some_sessions, owner_id=owner_id)):
        await let_others_write()
    for purge in await unfinished_purges(db):
        if purge.owner == owner_id:
            await finish_purge(db, purge)
    await remove_owners_files(db, owner_id)
    for (segment,) in await db.fetch("SELECT id FROM search_segments WHERE owner = $1", owner_id):
        await db.write(functools.partial(delete_segment, owner_id=owner_id, segment=segment))
        await let_others_write()
    while not await db.write(functools.partial(_drop_retries_then_owner, owner_id=owner_id)):
        await let_others_write()


async def _drop_some_sessions(tx: Transaction, owner_id: int) -> bool:
    """Return whether there may be more."""
    await tx.fetch("SELECT id FROM owners WHERE id = $1 FOR UPDATE", owner_id)  # One server at a time.
    rows = await tx.fetch(
        f"SELECT {ROW_COLUMNS} FROM sessions WHERE owner = $1 LIMIT {_SESSIONS_PER_BATCH} FOR UPDATE",
        owner_id,
    )
    dropped_bytes = 0
    for row in rows:
        session = SessionRow(*row)
        await drop_session(tx, session)
        dropped_bytes += session.written_bytes
        if dropped_bytes > LONG_WORK_BYTES:
            break
    return bool(rows)


async def _drop_retries_then_owner(tx: Transaction, owner_id: int) -> bool:
    """Return whether the owner is gone."""
    if await tx.execute(
        "DELETE FROM retries WHERE owner = $1 AND key_hash IN "
        f"(SELECT key_hash FROM retries WHERE owner = $1 LIMIT {_RETRIES_PER_BATCH})",
        owner_id,
    ):
        return False
    await tx.apply("DELETE FROM owners WHERE id = $1", owner_id)
    return True
