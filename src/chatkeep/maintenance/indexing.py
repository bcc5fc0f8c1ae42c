"""Keeping every owner's search index up to date, and making it anew."""

import functools
import logging

from chatkeep.history.search.indexer import index_backlog, next_owner_with_work, rebuild_segments
from chatkeep.history.search.invalidation import TITLE_IN_BACKLOG
from chatkeep.history.search.segments import KEY_ROWS_PER_SEGMENT, delete_segment
from chatkeep.history.time_slices import Pace, let_others_write
from chatkeep.model.errors import Unavailable
from chatkeep.storage import Database, Transaction

_log = logging.getLogger("chatkeep")

_ROUNDS = 100  # After these, owners whose work is newer get their turn.


async def update_index(db: Database, is_background: bool = False) -> None:
    """Owners take turns, a batch at a time."""
    pace = Pace(is_background)
    owners = await _owners_with_work(db, pace)
    for _ in range(_ROUNDS):
        owners = [owner_id for owner_id in owners if await _index_batch(db, owner_id, pace)]


async def finish_indexing(db: Database) -> list[int]:
    """Index all that waits now, however much it is. Return the owners for whom that failed."""
    pace, failed = Pace(), []
    for owner_id in await _owners_with_work(db, pace):
        while has_more := await _index_batch(db, owner_id, pace):
            pass
        if has_more is None:
            failed.append(owner_id)
    return failed


async def forget_index(db: Database) -> None:
    """Put everything back in the backlog, where a search still finds it. Nothing of the old index is trusted."""
    async with db.reading() as tx:
        tx.expect_long_work()
        owners = await tx.fetch("SELECT id FROM owners")
    for (owner_id,) in owners:
        await db.write(functools.partial(_forget_segments, owner_id=owner_id))
        await let_others_write()
    await db.write(_drop_strays)


async def _owners_with_work(db: Database, pace: Pace) -> list[int]:
    owners: list[int] = []
    while (owner_id := await next_owner_with_work(db, owners[-1] if owners else 0)) is not None:
        owners.append(owner_id)
        await pace.rest_if_due()
    return owners


async def _index_batch(db: Database, owner_id: int, pace: Pace) -> bool | None:
    """Return whether the owner has more to index, or None after a failure."""
    try:
        if await index_backlog(db, owner_id, pace):
            return True
        await rebuild_segments(db, owner_id, pace)
    except Unavailable:
        raise
    except Exception:  # One damaged message must not leave every other owner unindexed.
        _log.exception("indexing failed", extra={"fields": {"owner": owner_id}})
        return None
    return False


async def _forget_segments(tx: Transaction, owner_id: int) -> None:
    tx.expect_long_work()
    await tx.fetch("SELECT 1 FROM owners WHERE id = $1 FOR UPDATE", owner_id)  # Waits for an indexer's write.
    await tx.execute(
        f"UPDATE sessions SET indexed_seq = 0, title_segment = {TITLE_IN_BACKLOG} WHERE owner = $1", owner_id
    )
    await tx.execute(
        "DELETE FROM search_spans WHERE session IN (SELECT number FROM sessions WHERE owner = $1)", owner_id
    )
    for (segment,) in await tx.fetch("SELECT id FROM search_segments WHERE owner = $1", owner_id):
        await delete_segment(tx, owner_id, segment)


async def _drop_strays(tx: Transaction) -> None:
    """Rows that damage has cut off from their owner or their segment."""
    tx.expect_long_work()
    await tx.execute("DELETE FROM search_segments WHERE NOT EXISTS (SELECT 1 FROM owners WHERE owners.id = owner)")
    for table, segment in (
        ("search_spans", "segment"),
        ("search_pages", "segment"),
        ("search_keys", f"search_keys.id / {KEY_ROWS_PER_SEGMENT}"),
    ):
        await tx.execute(
            f"DELETE FROM {table} WHERE NOT EXISTS (SELECT 1 FROM search_segments WHERE search_segments.id = {segment})"
        )
