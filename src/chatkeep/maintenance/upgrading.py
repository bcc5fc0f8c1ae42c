"""Bringing what is derived from messages up to date after a migration, which may rewrite no large table.

Format 1 read other stacks' messages as chat messages, so some of its roles and previews are wrong. It also kept
files inside their messages.
"""

import contextlib
import functools
import math
import time

import msgspec

from chatkeep.formats.drafts import without_files
from chatkeep.formats.registry import decode
from chatkeep.formats.traits import role_of
from chatkeep.history.files.uses import add_uses
from chatkeep.history.messages.reading import Span, read_span
from chatkeep.history.messages.tree import refresh_preview
from chatkeep.history.sessions.rows import ROW_COLUMNS, SessionRow
from chatkeep.history.time_slices import let_others_write
from chatkeep.model import limits
from chatkeep.model.entries import Entry, decode_entries
from chatkeep.storage import Database, Transaction

_SESSIONS_PER_WRITE = 100
_ENTRIES_PER_WRITE = 1000
_BYTES_PER_WRITE = limits.MIB
_SET_ROLE = "UPDATE messages SET role = $3 WHERE owner = $1 AND position = $2 AND role <> $3"
_WEIGH_AGAIN = (
    "UPDATE sessions SET (written_bytes, largest_entry) = (SELECT coalesce(sum(length(entry)), 0), "
    "coalesce(max(length(entry)), 0) FROM messages WHERE position > $2 AND position <= $3) WHERE number = $1"
)
_DAMAGE = (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError)


async def refresh_stale_sessions(db: Database, until: float = math.inf) -> None:
    """Newest first. Several processes can do it at once, and it goes on from where a crash left it."""
    stale = f"SELECT number FROM sessions WHERE is_stale ORDER BY number DESC LIMIT {_SESSIONS_PER_WRITE}"
    while time.monotonic() < until and (rows := await db.fetch(stale)):
        waiting = sorted((number, 0) for (number,) in rows)  # Locked in the order that the indexer locks them.
        while waiting and time.monotonic() < until:
            waiting = await db.write(functools.partial(_refresh_some, waiting=waiting))
            await let_others_write()


async def _refresh_some(tx: Transaction, waiting: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Take sessions' numbers, each with the position to go on from, and return those that are left."""
    tx.expect_long_work()
    entries = size = 0
    for index, (number, start) in enumerate(waiting):
        if entries >= _ENTRIES_PER_WRITE or size >= _BYTES_PER_WRITE:
            return waiting[index:]
        row = await tx.fetch_one(
            f"SELECT {ROW_COLUMNS} FROM sessions WHERE number = $1 AND is_stale FOR UPDATE", number
        )
        if row is None:
            continue
        session = SessionRow(*row)
        span = Span("position", max(start, session.origin), session.end)
        joined, following = await read_span(tx, session, span, _ENTRIES_PER_WRITE)
        with contextlib.suppress(*_DAMAGE):  # `check` reports it, and it must not hold up the other sessions.
            await _refresh_entries(tx, session, decode_entries(joined))
            if following is not None:
                return [(number, following), *waiting[index + 1 :]]
            await refresh_preview(tx, session)
        await tx.apply(
            "UPDATE sessions SET preview_position = $2, preview = $3, is_stale = FALSE WHERE number = $1",
            *(number, session.preview_position, session.preview),
        )
        if session.has_files:
            await tx.apply(_WEIGH_AGAIN, number, session.origin, session.end)
        entries, size = entries + session.last_seq + 1, size + len(joined)
    return []


async def _refresh_entries(tx: Transaction, session: SessionRow, entries: list[Entry]) -> None:
    """It is no write by the user, so it leaves the session's times alone."""
    roles = []
    for entry in entries:
        place, messages = (session.owner, session.origin + entry.seq), decode(entry)
        roles.append((*place, role_of(messages)))
        moved, files = without_files(entry, messages)
        if files:
            await add_uses(tx, session, [(entry.id, bytes(moved.message))], files)
            sql = "UPDATE messages SET entry = $3 WHERE owner = $1 AND position = $2"
            await tx.apply(sql, *place, msgspec.json.encode(moved))
    await tx.execute_many(_SET_ROLE, roles)
