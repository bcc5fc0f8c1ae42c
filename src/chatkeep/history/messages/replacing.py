"""Giving an entry a new message. It keeps its id, its place and its time."""

from chatkeep.formats.drafts import parse_replacement
from chatkeep.history.accounts.ownership import find_session, lock_session
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.history.messages.appending import read_drafts, rewrite_entry
from chatkeep.history.messages.tree import fetch_entries, find_message
from chatkeep.history.sessions.rows import save_branch
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Replacement
from chatkeep.model.names import check_id
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Transaction


async def put_message(
    db: Database, owner: Owner, ref: SessionRef, message_id: str, new: Replacement, idempotency_key: str | None = None
) -> bytes:
    """Return the entry as it then is."""
    check_id(message_id, "message_id")
    [draft] = await read_drafts(new.message, lambda _: [parse_replacement(new, message_id)])

    async def perform(tx: Transaction) -> tuple[bytes, Receipt]:
        session = await lock_session(tx, owner, ref)
        position = (await find_message(tx, session, message_id, "message_id")).position
        [stored] = await fetch_entries(tx, session, [position])
        entry = await rewrite_entry(tx, session, position, stored, draft)
        await save_branch(tx, session)
        return entry, [session.number, position]

    async def replay(tx: Transaction, receipt: Receipt) -> bytes:
        return (await fetch_entries(tx, await find_session(tx, owner, receipt[0]), receipt[1:]))[0]

    return await write_once(db, owner, idempotency_key, ("replace", ref, message_id, new), perform, replay)
