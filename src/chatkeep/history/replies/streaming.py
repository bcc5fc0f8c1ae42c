"""Replies that survive their writer.

A reply is an entry from its start. Its text goes to `reply_chunks` in batches, and moves into the entry once,
at its end. The writer holds a lease, and whoever finds that lapsed ends the reply with what has arrived.
"""

import functools
from datetime import timedelta
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Raw
from msgspec.structs import replace

from chatkeep.formats.deltas import check_delta
from chatkeep.formats.drafts import to_draft
from chatkeep.history.accounts.ownership import find_session, lock_session
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.history.messages.appending import extend_branch
from chatkeep.history.messages.tree import fetch_entries, find_message, replace_message
from chatkeep.history.replies.chunks import (
    OF_SESSION,
    ReplyRow,
    drop_reply,
    find_reply,
    read_deltas,
    with_text_so_far,
)
from chatkeep.history.sessions.rows import ROW_COLUMNS, SessionRow, note_write, save_branch
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Entry, decode_entry
from chatkeep.model.errors import Conflict, ReplyEnded, ReplyInProgress, TooLarge
from chatkeep.model.names import check_id, new_id
from chatkeep.model.replies import (
    REPLY_BYTES,
    Cancel,
    Cancellation,
    Chunks,
    EndedReply,
    Finish,
    NewReply,
    ReplyProgress,
)
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Transaction

_NOTHING_YET = Raw(b'{"role":"assistant","content":""}')


async def start_reply(db: Database, owner: Owner, ref: SessionRef, new: NewReply, key: str | None) -> ReplyProgress:
    async def perform(tx: Transaction) -> tuple[ReplyProgress, Receipt]:
        session = await lock_session(tx, owner, ref)
        await make_way(tx, session)
        entry = await open_reply(tx, session, new)
        return ReplyProgress(entry.id, 0), [session.number, session.reply]

    async def replay(tx: Transaction, receipt: Receipt) -> ReplyProgress:
        return ReplyProgress((await entry_at(tx, owner, *receipt)).id, 0)

    return await write_once(db, owner, key, ("reply", ref, new), perform, replay)


async def add_chunks(
    db: Database, owner: Owner, ref: SessionRef, message_id: str, chunks: Chunks, key: str | None
) -> ReplyProgress:
    check_id(message_id, "reply_id")

    async def perform(tx: Transaction) -> tuple[ReplyProgress, Receipt]:
        session = await lock_session(tx, owner, ref)
        offset = await store_chunks(tx, session, await _callers_reply(tx, session, message_id), chunks)
        return ReplyProgress(message_id, offset), [session.number, session.reply, offset]

    async def replay(tx: Transaction, receipt: Receipt) -> ReplyProgress:
        return ReplyProgress((await entry_at(tx, owner, *receipt[:2])).id, receipt[2])

    return await write_once(db, owner, key, ("chunks", ref, message_id, chunks), perform, replay, within=ref)


async def finish_reply(
    db: Database, owner: Owner, ref: SessionRef, message_id: str, finish: Finish, key: str | None
) -> EndedReply:
    check_id(message_id, "reply_id")

    async def perform(tx: Transaction) -> tuple[EndedReply, Receipt]:
        session = await lock_session(tx, owner, ref)
        position = (await find_message(tx, session, message_id, "reply_id")).position
        if decode_entry((await fetch_entries(tx, session, [position]))[0]).status != finish.status:
            await _callers_reply(tx, session, message_id)
            await end_reply(tx, session, finish.status)
        return EndedReply(message_id, finish.status), [session.number, position]

    async def replay(tx: Transaction, receipt: Receipt) -> EndedReply:
        return EndedReply((await entry_at(tx, owner, *receipt)).id, finish.status)

    return await write_once(db, owner, key, ("finish", ref, message_id, finish), perform, replay)


async def cancel_reply(db: Database, owner: Owner, ref: SessionRef, cancel: Cancel, key: str | None) -> Cancellation:
    """The writer, wherever it runs, finds its reply ended and stops."""

    async def perform(tx: Transaction) -> tuple[Cancellation, Receipt]:
        session = await lock_session(tx, owner, ref)
        reply, receipt = await find_reply(tx, session), [session.number, session.reply]
        if reply is None or cancel.message_id not in (None, reply.message_id):
            return Cancellation(None), []
        await end_reply(tx, session, "incomplete", {"finish_reason": "cancelled"})
        return Cancellation(reply.message_id), receipt

    async def replay(tx: Transaction, receipt: Receipt) -> Cancellation:
        return Cancellation((await entry_at(tx, owner, *receipt)).id if receipt else None)

    return await write_once(db, owner, key, ("cancel", ref, cancel), perform, replay)


async def end_lapsed_replies(db: Database) -> None:
    async def end(tx: Transaction, number: int) -> None:
        if row := await tx.fetch_one(f"SELECT {ROW_COLUMNS} FROM sessions WHERE number = $1 FOR UPDATE", number):
            await _end_if_lapsed(tx, SessionRow(*row))

    lapsed = "SELECT session FROM replies JOIN sessions ON number = session WHERE expires_at < $1"
    for (number,) in await db.fetch(lapsed, times.now()):
        await db.write(functools.partial(end, number=number))


async def entry_at(tx: Transaction, owner: Owner, number: int, position: int) -> Entry:
    return decode_entry((await fetch_entries(tx, await find_session(tx, owner, number), [position]))[0])


async def make_way(tx: Transaction, session: SessionRow) -> None:
    """Raise unless a new reply can start in this locked session."""
    await _end_if_lapsed(tx, session)
    if session.reply is not None:
        raise ReplyInProgress(
            "A reply is still being written in this session, so nothing was stored. "
            "Wait for it to end, or stop it with POST /v1/sessions/{id}/cancel."
        )


async def open_reply(tx: Transaction, session: SessionRow, new: NewReply, is_turn: bool = False) -> Entry:
    """Put a streaming entry under the head, and save `session`."""
    labels: dict[str, Any] = {"run_id": new.run_id, "mission_id": new.mission_id, "metadata": new.metadata}
    entry = Entry(new_id("msg"), 0, None, "", message=_NOTHING_YET, status="streaming", **labels)
    [(position, stored)] = await extend_branch(tx, session, [to_draft(entry)], times.now(), {})
    await tx.apply(
        "INSERT INTO replies (owner, session, message_id, is_turn, deltas, calls, size, lease_seconds, expires_at) "
        "VALUES ($1, $2, $3, $4, 0, 0, 0, $5, $6)",
        session.owner,
        session.number,
        entry.id,
        is_turn,
        new.lease_seconds,
        times.from_now(timedelta(seconds=new.lease_seconds)),
    )
    session.reply = position
    await save_branch(tx, session)
    return decode_entry(stored)


async def store_chunks(tx: Transaction, session: SessionRow, reply: ReplyRow, chunks: Chunks) -> int:
    """Store the deltas that are new, renew the lease, and return the next offset."""
    if chunks.offset > reply.deltas:
        raise Conflict(f"offset leaves a gap. Send the deltas from offset {reply.deltas} on.", "offset")
    repeated = min(reply.deltas - chunks.offset, len(chunks.deltas))
    if repeated and (await read_deltas(tx, session, reply, chunks.offset))[:repeated] != chunks.deltas[:repeated]:
        raise Conflict(f"Other deltas are stored at this offset. New ones start at offset {reply.deltas}.", "offset")
    if new := chunks.deltas[repeated:]:
        for at, delta in enumerate(new, repeated):
            reply.calls = check_delta(delta, reply.calls, f"deltas[{at}]")
        batch = msgspec.json.encode(new)
        reply.deltas, reply.size = reply.deltas + len(new), reply.size + len(batch)
        if reply.size > REPLY_BYTES:
            raise TooLarge(f"The reply is too large; the limit is {REPLY_BYTES // limits.MIB} MiB.", "deltas")
        await tx.apply(
            "INSERT INTO reply_chunks (owner, session, through, deltas) VALUES ($1, $2, $3, $4)",
            session.owner,
            session.number,
            reply.deltas,
            batch,
        )
    await tx.apply(
        f"UPDATE replies SET deltas = $3, calls = $4, size = $5, expires_at = $6 {OF_SESSION}",
        session.owner,
        session.number,
        reply.deltas,
        reply.calls,
        reply.size,
        times.from_now(timedelta(seconds=reply.lease_seconds)),
    )
    await note_write(tx, session)
    return reply.deltas


async def end_reply(
    tx: Transaction, session: SessionRow, status: Literal["complete", "incomplete"], facts: dict[str, Any] | None = None
) -> Entry:
    """Move the chunks into the entry, with `facts` as its `response_metadata`, and save `session`."""
    position = session.reply
    assert position is not None
    [stored] = await fetch_entries(tx, session, [position])
    entry = replace(
        decode_entry(stored), status=status, response_metadata=Raw(msgspec.json.encode(facts)) if facts else UNSET
    )
    entry = await with_text_so_far(tx, session, entry)
    await replace_message(tx, session, position, stored, to_draft(entry))
    await drop_reply(tx, session)
    await save_branch(tx, session)
    return entry


async def _end_if_lapsed(tx: Transaction, session: SessionRow) -> None:
    reply = await find_reply(tx, session)
    if reply is not None and reply.expires_at < times.now():
        await end_reply(tx, session, "incomplete", {"finish_reason": "interrupted"})


async def _callers_reply(tx: Transaction, session: SessionRow, message_id: str) -> ReplyRow:
    reply = await find_reply(tx, session)
    if reply is None or reply.message_id != message_id:
        await find_message(tx, session, message_id, "reply_id")
        raise ReplyEnded("This reply has been finished or cancelled, or its lease ran out. Stop writing to it.")
    if reply.is_turn:
        raise Conflict("The server's model is writing this reply. It can only be cancelled.", "reply_id")
    return reply
