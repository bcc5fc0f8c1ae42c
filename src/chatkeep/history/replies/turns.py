"""The writes of a turn, in which the server's model answers a caller's new messages."""

import contextlib
from typing import Any, Literal

from msgspec import Struct

from chatkeep.formats.drafts import Draft
from chatkeep.formats.message import Message
from chatkeep.formats.pairing import join_fragments, paired
from chatkeep.formats.registry import decode_all
from chatkeep.history.accounts.ownership import ensure_owner, lock_session, session_key, set_columns
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.history.messages.appending import extend_branch
from chatkeep.history.messages.reading import Span, read_span
from chatkeep.history.messages.tree import Node, move_head
from chatkeep.history.replies.chunks import ReplyRow, find_reply
from chatkeep.history.replies.streaming import end_reply, entry_at, make_way, open_reply, store_chunks
from chatkeep.history.sessions.deletion import Purge, drop_session, finish_purge
from chatkeep.history.sessions.lifecycle import insert_session, lock_or_create_session
from chatkeep.history.sessions.metrics import insert_metric
from chatkeep.history.sessions.rows import SessionRow
from chatkeep.history.sessions.titles import has_derived_title, title_from
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Entry, decode_entries
from chatkeep.model.errors import InvalidRequest, ReplyEnded, SessionNotFound, TooManyTurns
from chatkeep.model.records import NewMetric
from chatkeep.model.replies import Chunks, NewReply
from chatkeep.model.sessions import NewSession
from chatkeep.storage import Database, Transaction

LEASE_SECONDS = 10


class Question(Struct):
    session: NewSession  # Made if it is missing.
    drafts: list[Draft]  # Tool results, then user messages. It is empty for a regeneration.
    results: int = 0  # How many of the drafts are tool results.


class Slot(Struct):
    """Where a turn's reply goes. Numbers are never reused, so it cannot reach a namesake of a deleted session."""

    owner: Owner
    session_id: str | None
    number: int
    position: int
    entry: Entry
    is_replay: bool = False


async def begin_turn(
    db: Database, owner: Owner, question: Question, most_turns: int, key: str | None, request: object
) -> Slot:
    """Store the new messages and an empty reply in one write, or else nothing."""

    async def perform(tx: Transaction) -> tuple[Slot, Receipt]:
        # One user's turns begin one after another, on every server, so the count below is exact.
        owner_id = await ensure_owner(tx, owner, exclusive=True)
        session = await lock_or_create_session(tx, owner, question.session)
        await make_way(tx, session)
        await _check_turn_count(tx, owner_id, most_turns)
        if not question.drafts:
            await move_head(tx, session, await _last_prompt(tx, session))
        elif question.results:
            await _check_results(tx, session, question)
        elif session.title is None and not session.last_seq and (title := title_from(question.drafts[0].preview)):
            await set_columns(tx, owner, session.number, {"title": title})
        await extend_branch(tx, session, question.drafts, times.now(), {})
        entry = await open_reply(tx, session, NewReply(LEASE_SECONDS), is_turn=True)
        return Slot(owner, session.id, session.number, session.end, entry), [session.number, session.end]

    async def replay(tx: Transaction, receipt: Receipt) -> Slot:
        entry = await entry_at(tx, owner, *receipt)
        return Slot(owner, question.session.id, receipt[0], receipt[1], entry, is_replay=True)

    return await write_once(db, owner, key, ("turn", question.session, request), perform, replay, may_be_first=True)


async def read_slot(db: Database, slot: Slot) -> Entry:
    async with db.reading() as tx:
        return await entry_at(tx, slot.owner, slot.number, slot.position)


async def save_progress(db: Database, slot: Slot, chunks: Chunks) -> None:
    async def write(tx: Transaction) -> None:
        await store_chunks(tx, *await _lock_slot(tx, slot), chunks)

    await db.write(write, session_key(slot.owner, slot.session_id))


async def end_turn(
    db: Database,
    slot: Slot,
    chunks: Chunks,
    status: Literal["complete", "incomplete"],
    facts: dict[str, Any],
    metric: NewMetric,
) -> Entry:
    """Return the reply as it stands. One that was cancelled meanwhile only gains the metric."""

    async def write(tx: Transaction) -> Entry:
        session = await lock_session(tx, slot.owner, slot.number)
        if session.reply == slot.position and (reply := await find_reply(tx, session)):
            await store_chunks(tx, session, reply, chunks)
            entry = await end_reply(tx, session, status, facts)
        else:
            entry = await entry_at(tx, slot.owner, slot.number, slot.position)
        # A write whose answer was lost is run again.
        measured = "SELECT 1 FROM metrics WHERE owner = $1 AND session = $2 AND message_id = $3 AND type = $4"
        if not await tx.fetch(measured, session.owner, session.number, entry.id, metric.type):
            await insert_metric(tx, session, metric)
        return entry

    return await db.write(write)


async def reset_session(db: Database, owner: Owner, session_id: str, key: str | None) -> None:
    """Swap the session for an empty one with its labels, less a title that was made from its messages."""

    async def perform(tx: Transaction) -> tuple[Purge | None, Receipt]:
        owner_id = await ensure_owner(tx, owner)
        with contextlib.suppress(SessionNotFound):
            session = await lock_session(tx, owner, session_id)
            title = None if await has_derived_title(tx, session) else session.title
            old, purge = session.public(), await drop_session(tx, session)
            await insert_session(tx, owner_id, session.labels(old.id, title))
            await set_columns(tx, owner, old.id, {"pinned": old.pinned, "archived": old.archived})
            return purge, []
        return None, []

    async def replay(tx: Transaction, _: Receipt) -> None:
        return None

    if unfinished := await write_once(db, owner, key, ("reset", session_id), perform, replay, may_be_first=True):
        await finish_purge(db, unfinished)


async def _lock_slot(tx: Transaction, slot: Slot) -> tuple[SessionRow, ReplyRow]:
    session = await lock_session(tx, slot.owner, slot.number)
    if session.reply != slot.position or (reply := await find_reply(tx, session)) is None:
        raise ReplyEnded("The reply has ended.")
    return session, reply


async def _check_turn_count(tx: Transaction, owner_id: int, most_turns: int) -> None:
    [(running,)] = await tx.fetch(
        "SELECT count(*) FROM replies WHERE owner = $1 AND is_turn AND expires_at >= $2", owner_id, times.now()
    )
    if running >= most_turns:
        raise TooManyTurns(f"A user may have {most_turns} turns running at once. Retry when one has ended.")


async def _last_prompt(tx: Transaction, session: SessionRow) -> Node:
    row = await tx.fetch_one(
        "SELECT position, id FROM messages WHERE owner = $1 AND place > $2 AND place <= $3 "
        "AND role IN ('user', 'tool', 'function') ORDER BY place DESC LIMIT 1",
        session.owner,
        session.origin,
        session.end,
    )
    if row is None:
        raise InvalidRequest("The session has no user message or tool result to answer. Send one.", "regenerate")
    return Node(*row)


async def _check_results(tx: Transaction, session: SessionRow, question: Question) -> None:
    results = decode_all(draft.entry for draft in question.drafts[: question.results])
    last_reply = await _last_reply(tx, session)
    paired(last_reply + results)
    if not all(message.result and message.result.is_paired for message in results):
        raise InvalidRequest(
            "A tool result answers no open call. Send one result for each tool call of the last reply. "
            "If the results are stored already, send regenerate=true instead.",
            "messages",
        )
    waiting = sum(call.result is None for call in last_reply[0].calls)
    if waiting and question.results == len(question.drafts):
        raise InvalidRequest(f"{waiting} tool call(s) still lack a result. Send them all at once.", "messages")


async def _last_reply(tx: Transaction, session: SessionRow) -> list[Message]:
    """The assistant's newest message and those after it, unless the user has spoken since."""
    said = await tx.fetch_one(
        "SELECT place FROM messages WHERE owner = $1 AND place > $2 AND place <= $3 AND role = 'user' "
        "ORDER BY place DESC LIMIT 1",
        session.owner,
        session.origin,
        session.end,
    )
    since_then = Span("place", (said[0] if said else session.origin) + 1, session.end)
    joined, _ = await read_span(tx, session, since_then, limits.PAGE_ITEMS // 2, is_backward=True)
    messages = join_fragments(decode_all(decode_entries(joined)))
    replies = [at for at, one in enumerate(messages) if one.role == "assistant" and (one.calls or not one.is_fragment)]
    return messages[replies[-1] :] if replies else []
