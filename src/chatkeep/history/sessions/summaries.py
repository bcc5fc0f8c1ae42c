"""A session's summary, which a context shows in place of the messages up to one that the caller names."""

from typing import NamedTuple

from msgspec import Raw

from chatkeep.formats.drafts import check_message_size
from chatkeep.history.accounts.ownership import find_session, lock_session
from chatkeep.history.idempotency import change_once
from chatkeep.history.messages.tree import Branch, find_message, prepare_to_walk, trace_branch
from chatkeep.history.sessions.rows import SessionRow, note_write
from chatkeep.model.callers import Owner
from chatkeep.model.context import NewSummary, Summary
from chatkeep.model.errors import NotFound
from chatkeep.model.sessions import SessionRef
from chatkeep.model.times import now
from chatkeep.storage import Database, Transaction

_OF_SESSION = "FROM summaries WHERE owner = $1 AND session = $2"


class SummaryRow(NamedTuple):
    through: int
    through_id: str
    covers: int
    created_at: str
    content: bytes


async def put_summary(
    db: Database, owner: Owner, ref: SessionRef, new: NewSummary, idempotency_key: str | None = None
) -> Summary:
    check_message_size(Raw(new.content.encode()), "content")

    async def write(tx: Transaction) -> str:
        created_at = now()
        await store_summary(tx, await lock_session(tx, owner, ref), new, created_at)
        return created_at

    created_at = await change_once(db, owner, idempotency_key, ("summary", ref, new), write)
    return Summary(new.content, new.through_id, created_at)


async def store_summary(tx: Transaction, session: SessionRow, new: NewSummary, created_at: str) -> None:
    prepare_to_walk(tx, session)
    through = (await find_message(tx, session, new.through_id, "through_id")).position
    covers = await count_entries(tx, session, await trace_branch(tx, session, through))
    row = SummaryRow(through, new.through_id, covers, created_at, new.content.encode())
    await remove_summary(tx, session)
    await tx.apply(
        f"INSERT INTO summaries (owner, session, {', '.join(row._fields)}) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        session.owner,
        session.number,
        *row,
    )


async def get_summary(db: Database, owner: Owner, ref: SessionRef) -> Summary:
    async with db.reading() as tx:
        row = await find_summary(tx, await find_session(tx, owner, ref))
    if row is None:
        raise NotFound("This session has no summary.")
    return Summary(row.content.decode(), row.through_id, row.created_at)


async def delete_summary(db: Database, owner: Owner, ref: SessionRef, idempotency_key: str | None = None) -> bool:
    """Return whether there was one."""

    async def write(tx: Transaction) -> bool:
        return await remove_summary(tx, await lock_session(tx, owner, ref))

    return await change_once(db, owner, idempotency_key, ("delete summary", ref), write)


async def find_summary(tx: Transaction, session: SessionRow) -> SummaryRow | None:
    row = await tx.fetch_one(f"SELECT {', '.join(SummaryRow._fields)} {_OF_SESSION}", session.owner, session.number)
    return SummaryRow(*row) if row else None


async def forget_summary_of(tx: Transaction, session: SessionRow, position: int) -> None:
    """Call before a message is deleted or rewritten, since a summary that covers it may quote it."""
    row = await tx.fetch_one(f"SELECT through {_OF_SESSION}", session.owner, session.number)
    if (
        row
        and position <= row[0]
        and await is_on_branch(tx, session, position, await trace_branch(tx, session, row[0]))
    ):
        await remove_summary(tx, session)


async def is_on_branch(tx: Transaction, session: SessionRow, position: int, branch: Branch) -> bool:
    if position > branch.fork:
        return position in branch.detour
    return bool(await tx.fetch("SELECT 1 FROM messages WHERE owner = $1 AND place = $2", session.owner, position))


async def count_entries(tx: Transaction, session: SessionRow, branch: Branch) -> int:
    """The work is the branch's distance from the head."""
    [(past_fork,)] = await tx.fetch(
        "SELECT count(*) FROM messages WHERE owner = $1 AND place > $2 AND place <= $3",
        session.owner,
        branch.fork,
        session.end,
    )
    return session.message_count - int(past_fork) + len(branch.detour)


async def remove_summary(tx: Transaction, session: SessionRow) -> bool:
    await note_write(tx, session)
    return await tx.execute(f"DELETE {_OF_SESSION}", session.owner, session.number) > 0
