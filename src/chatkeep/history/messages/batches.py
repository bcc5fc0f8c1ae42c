"""An append of any size, all or nothing. Its parts wait in `batch_parts`, unseen, until the last one comes."""

from datetime import timedelta

from msgspec import Raw

from chatkeep.formats.drafts import parse_drafts
from chatkeep.history.accounts.ownership import lock_session
from chatkeep.history.idempotency import change_once
from chatkeep.history.messages.appending import append_drafts, read_drafts
from chatkeep.history.sessions.deletion import remove_all_messages
from chatkeep.history.sessions.rows import SessionRow, save_columns
from chatkeep.model import times
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Append, BatchPart
from chatkeep.model.errors import Conflict, Gone
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Transaction

BATCH_LIFETIME = timedelta(hours=1)

_OF_BATCH = "FROM batch_parts WHERE owner = $1 AND session = $2 AND batch = $3"


async def add_part(db: Database, owner: Owner, ref: SessionRef, part: BatchPart, idempotency_key: str | None) -> int:
    """Return how many entries the session gained."""
    drafts = await read_drafts(part.messages)

    async def write(tx: Transaction) -> int:
        session = await lock_session(tx, owner, ref)
        if part.has_more:
            await _hold_back(tx, session, part)
            return 0
        if part.replace:
            await remove_all_messages(tx, session)
        seq_before = session.last_seq
        if part.number:
            await _append_earlier_parts(tx, session, part)
        await append_drafts(tx, session, Append(part.messages), drafts)
        return session.last_seq - seq_before

    return await change_once(db, owner, idempotency_key, ("batch", ref, part), write, within=ref)


async def _hold_back(tx: Transaction, session: SessionRow, part: BatchPart) -> None:
    if not await tx.execute(
        "INSERT INTO batch_parts (owner, session, batch, part, created_at, messages) "
        "VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        *(session.owner, session.number, part.id, part.number, times.now(), bytes(part.messages)),
    ):
        raise Conflict("The batch has a part with this number already. Give each batch an id of its own.", "number")
    await save_columns(tx, session, ("has_batches",), (True,))


async def _append_earlier_parts(tx: Transaction, session: SessionRow, last: BatchPart) -> None:
    tx.expect_long_work()
    batch = (session.owner, session.number, last.id)
    [(count, highest)] = await tx.fetch(f"SELECT count(*), max(part) {_OF_BATCH}", *batch)
    if (count, highest) != (last.number, last.number - 1):
        raise Gone("The batch's earlier parts are not all here, so none was stored. Send them again.", "number")
    for number in range(last.number):  # One at a time, since together they may not fit in memory.
        [(messages,)] = await tx.fetch(f"SELECT messages {_OF_BATCH} AND part = $4", *batch, number)
        await append_drafts(tx, session, Append(Raw(messages)), parse_drafts(Raw(messages)))
    await tx.apply(f"DELETE {_OF_BATCH}", *batch)
