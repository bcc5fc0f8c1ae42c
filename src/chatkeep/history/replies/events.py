"""A session's events. None is stored: each is read from the messages and chunks, at the reader's own pace."""

import re
from bisect import bisect_right
from itertools import accumulate
from typing import Self

import msgspec
from msgspec import Struct

from chatkeep.formats.deltas import MOST_STRANDS, advance, delta_of, hide_reasoning, join_deltas
from chatkeep.formats.inline_files import size_with_files
from chatkeep.history.accounts.ownership import find_session
from chatkeep.history.messages.reading import Span, read_span
from chatkeep.history.messages.tree import fetch_entries
from chatkeep.history.replies.chunks import OF_SESSION, ReplyRow, decode_deltas, find_reply, split_entries
from chatkeep.history.sessions.rows import LONG_WORK_BYTES, SessionRow
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Entry, decode_entry
from chatkeep.model.errors import Gone, InvalidRequest
from chatkeep.model.replies import Delta
from chatkeep.sse import Event
from chatkeep.storage import Database, Transaction

# The most that one reader holds at a time, unless a single message or chunk is larger.
_BATCH_BYTES = 64 * limits.KIB
_BATCH_ROWS = 100
_EVENT_ID = re.compile(rf"[0-9]{{1,18}}\.[0-9]{{1,8}}((\.[0-9]{{1,8}}){{2,{MOST_STRANDS + 2}}})?")

# What changes when a session has news: its last `seq`, and its streaming entry's position and deltas.
Mark = tuple[int, int | None, int | None]


class Position(Struct):
    """How far a reader has got. An event's id is these numbers, joined by dots."""

    number: int
    seq: int
    reply_seq: int = 0  # The entry that the reader has seen start, but not end.
    deltas: int = 0
    lengths: list[int] = []  # Of that entry's texts, for when its chunks are gone.

    @classmethod
    def parse(cls, event_id: str) -> Self:
        if not _EVENT_ID.fullmatch(event_id):
            raise _unknown_id()
        number, seq, *reply = map(int, event_id.split("."))
        return cls(number, seq, reply[0], reply[1], reply[2:]) if reply else cls(number, seq)

    def event(self, name: str, data: bytes) -> Event:
        reply = [self.reply_seq, self.deltas, *self.lengths] if self.reply_seq else []
        return Event(name, data, ".".join(map(str, [self.number, self.seq, *reply])))


async def find_start(db: Database, owner: Owner, session_id: str, event_id: str | None, after: int | None) -> Position:
    session = await find_session(db, owner, session_id)
    if event_id is None:
        seq = session.last_seq if after is None else min(after, session.last_seq)
        # A reply in progress is sent from its start.
        return Position(session.number, min(seq, session.reply - session.origin - 1) if session.reply else seq)
    position = Position.parse(event_id)
    if position.number != session.number:
        raise Gone("The event id is from another session, or from before a reset. Start again without it.")
    if not position.reply_seq <= position.seq <= session.last_seq:
        raise _unknown_id()
    return position


async def read_events(db: Database, owner: Owner, position: Position) -> tuple[list[Event], Mark | None]:
    """Move `position` past the next few events. The mark is None if there may be more."""
    async with db.reading() as tx:
        session = await find_session(tx, owner, position.number)
        reply = await find_reply(tx, session)
        is_streaming = session.reply == session.origin + position.reply_seq
        if position.reply_seq and not is_streaming:
            events = await _read_ending(tx, session, position)
        elif reply and is_streaming and position.deltas < reply.deltas:
            events = await _read_chunks(tx, session, reply, position)
        else:
            events = []
        # New messages wait for a reply's earlier chunks, but not for its end.
        if position.seq < session.last_seq and not (reply and position.reply_seq and position.deltas < reply.deltas):
            events += await _read_messages(tx, session, position)
    is_caught_up = position.seq == session.last_seq and (reply is None or position.deltas >= reply.deltas)
    return events, (session.last_seq, session.reply, reply.deltas if reply else None) if is_caught_up else None


async def read_marks(db: Database, numbers: list[int]) -> dict[int, Mark]:
    """For sessions that `find_start` has let a reader follow. Deleted ones are left out."""
    rows = await db.fetch(
        "SELECT number, last_seq, reply, deltas FROM sessions LEFT JOIN replies ON session = number "
        "WHERE number = ANY($1)",
        numbers,
    )
    return {number: (last_seq, reply, deltas) for number, last_seq, reply, deltas in rows}


async def _read_messages(tx: Transaction, session: SessionRow, position: Position) -> list[Event]:
    size = max(1, min(_BATCH_ROWS, _BATCH_BYTES // (session.largest_entry or 1)))
    held = 0
    unread = Span("position", session.origin + position.seq + 1, session.end)
    joined, following = await read_span(tx, session, unread, size)
    events: list[Event] = []
    for stored in split_entries(b"[%b]" % joined):
        if held > _BATCH_BYTES:
            return events
        entry, held = decode_entry(stored), held + size_with_files(bytes(stored))
        position.seq = entry.seq
        if session.reply == session.origin + position.seq:
            position.reply_seq, position.deltas, position.lengths = position.seq, 0, []
        events.append(position.event("message", _shown(entry, bytes(stored))))
    if following is None:
        position.seq = session.last_seq  # The last ones may have been deleted.
    return events


async def _read_chunks(tx: Transaction, session: SessionRow, reply: ReplyRow, position: Position) -> list[Event]:
    rest = f"FROM reply_chunks {OF_SESSION} AND through > $3 ORDER BY through LIMIT $4"
    start, count = (session.owner, session.number, position.deltas), _BATCH_ROWS
    if reply.size > _BATCH_BYTES:
        sizes = await tx.fetch(f"SELECT length(deltas) {rest}", *start, count)
        count = max(1, bisect_right(list(accumulate(size for (size,) in sizes)), _BATCH_BYTES))
    events = []
    for position.deltas, batch in await tx.fetch(f"SELECT through, deltas {rest}", *start, count):
        events += _chunk(position, reply.message_id, join_deltas(decode_deltas(batch)), is_whole=False)
    return events


async def _read_ending(tx: Transaction, session: SessionRow, position: Position) -> list[Event]:
    at = session.origin + position.reply_seq
    [(message_id, role, size)] = await tx.fetch(
        "SELECT id, role, length(entry) FROM messages WHERE owner = $1 AND position = $2", session.owner, at
    )
    if role is None:
        events, name, data = [], "deleted", msgspec.json.encode({"message_id": message_id})
    else:
        [data] = await fetch_entries(tx, session, [at], min(size, LONG_WORK_BYTES + 1))
        entry = decode_entry(data)
        whole, data = delta_of(entry), _shown(entry, data)
        events, name = _chunk(position, message_id, whole, is_whole=True), "end"
    position.reply_seq, position.deltas, position.lengths = 0, 0, []
    return [*events, position.event(name, data)]


def _shown(entry: Entry, stored: bytes) -> bytes:
    shown = hide_reasoning(entry)
    return stored if shown is entry else msgspec.json.encode(shown)


def _chunk(position: Position, message_id: str, delta: Delta, is_whole: bool) -> list[Event]:
    unseen = advance(position.lengths, delta, is_whole)
    return [position.event("chunk", msgspec.json.encode({"message_id": message_id, "delta": unseen}))] if unseen else []


def _unknown_id() -> InvalidRequest:
    return InvalidRequest("Last-Event-ID is not the id of an event of this session.", "Last-Event-ID")
