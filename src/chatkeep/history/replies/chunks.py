"""The chunks of a streaming entry. A session has at most one such entry, at the position `reply`."""

import msgspec
from msgspec import Raw, Struct

from chatkeep.formats.deltas import to_message
from chatkeep.formats.drafts import to_draft
from chatkeep.history.messages.tree import fetch_entries, replace_message
from chatkeep.history.sessions.rows import SessionRow
from chatkeep.model.entries import Entry, decode_entry
from chatkeep.model.replies import Delta
from chatkeep.storage import Transaction

OF_SESSION = "WHERE owner = $1 AND session = $2"

decode_deltas = msgspec.json.Decoder(list[Delta]).decode
split_entries = msgspec.json.Decoder(list[Raw]).decode


class ReplyRow(Struct):
    message_id: str
    is_turn: bool
    deltas: int
    calls: int
    size: int
    lease_seconds: int
    expires_at: str


async def find_reply(tx: Transaction, session: SessionRow) -> ReplyRow | None:
    if session.reply is None:
        return None
    columns = ", ".join(ReplyRow.__struct_fields__)
    [row] = await tx.fetch(f"SELECT {columns} FROM replies {OF_SESSION}", session.owner, session.number)
    return ReplyRow(*row)


async def read_deltas(tx: Transaction, session: SessionRow, reply: ReplyRow, offset: int = 0) -> list[Delta]:
    rows = await tx.fetch(
        f"SELECT deltas FROM reply_chunks {OF_SESSION} AND through > $3 ORDER BY through",
        session.owner,
        session.number,
        offset,
    )
    return [delta for (batch,) in rows for delta in decode_deltas(batch)][offset - reply.deltas :]


async def with_text_so_far(tx: Transaction, session: SessionRow, entry: Entry) -> Entry:
    """Give the session's streaming entry the message that its chunks make."""
    reply = await find_reply(tx, session)
    assert reply is not None
    message = to_message(await read_deltas(tx, session, reply), entry.id)
    return msgspec.structs.replace(entry, message=Raw(msgspec.json.encode(message)), format="chat")


async def fill_in_reply(tx: Transaction, session: SessionRow, joined: bytes) -> bytes:
    """Show what has arrived of the streaming entry, if it is among these entries from the same snapshot."""
    if session.reply is None:
        return joined
    [stored] = await fetch_entries(tx, session, [session.reply])
    entries = [bytes(entry) for entry in split_entries(b"[%b]" % joined)]
    if stored in entries:
        filled = await with_text_so_far(tx, session, decode_entry(stored))
        entries[entries.index(stored)] = msgspec.json.encode(filled)
    return b",".join(entries)


async def as_copied(tx: Transaction, session: SessionRow, entry: Entry) -> Entry:
    """No writer will ever finish a copy of a streaming entry."""
    if entry.status != "streaming":
        return entry
    return msgspec.structs.replace(await with_text_so_far(tx, session, entry), status="incomplete")


async def settle_copied_reply(tx: Transaction, source: SessionRow, copy: SessionRow) -> None:
    """For a copy that was made row by row. The caller saves `copy`."""
    if source.reply is not None:
        position = source.reply - source.origin + copy.origin
        [stored] = await fetch_entries(tx, copy, [position])
        await replace_message(tx, copy, position, stored, to_draft(await as_copied(tx, source, decode_entry(stored))))


async def drop_reply(tx: Transaction, session: SessionRow) -> None:
    """The caller saves `session`."""
    for table in ("replies", "reply_chunks"):
        await tx.apply(f"DELETE FROM {table} {OF_SESSION}", session.owner, session.number)
    session.reply = None
