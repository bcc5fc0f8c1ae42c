"""Reads for a person who browses: a window on any branch, with its forks, and the labels of a list."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from chatkeep.formats.registry import decode
from chatkeep.formats.traits import preview_of
from chatkeep.history.accounts.ownership import find_session, select_sessions
from chatkeep.history.messages.reading import Span, read_span
from chatkeep.history.messages.tree import fetch_entries, find_message, prepare_to_walk, trace_branch
from chatkeep.history.replies.chunks import fill_in_reply
from chatkeep.history.sessions.rows import POSITIONS_PER_SESSION, SessionRow
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Entry, Seq, decode_entries, decode_entry
from chatkeep.model.names import check_id, check_ids
from chatkeep.model.records import FEEDBACK
from chatkeep.model.sessions import Session
from chatkeep.storage import Database, Transaction

WINDOW_ENTRIES = 50
_LEAD_IN_ENTRIES = 10
_SMALL_BYTES = 16 * limits.KIB
_MOST_LABELS = 200
_OPENING_ENTRIES = 20
_ORIGIN = f"sessions.number * {POSITIONS_PER_SESSION}"
_FIRST_PLACE = f"(SELECT min(place) FROM messages WHERE place > {_ORIGIN} AND place <= {_ORIGIN} + last_seq)"
_OPENING = (
    f"FROM messages WHERE messages.owner = sessions.owner AND place > {_ORIGIN} "
    f"AND place < {_FIRST_PLACE} + {_OPENING_ENTRIES} AND role = 'user' ORDER BY place LIMIT 1"
)


class WindowQuery(Struct):
    at: str | None = None  # A message. It picks the branch, and by default the place on it.
    before: Seq | None = None
    after: Seq | None = None

    def __post_init__(self) -> None:
        check_ids(at=self.at)


class Window(Struct):
    session: Session
    entries: list[Entry]
    has_older: bool
    has_newer: bool
    other_tip_id: str | None  # The end of the branch, unless it is the current one.
    siblings: dict[str, list[str]]  # For each entry where the tree forks, the ids of its parent's children.
    opening_id: str | None


async def read_window(db: Database, owner: Owner, session_id: str, query: WindowQuery) -> Window:
    async with db.reading() as tx:
        session = await find_session(tx, owner, session_id)
        span, other_tip_id, at = Span("place", session.origin, session.end), None, None
        if query.at is not None:
            at = (await find_message(tx, session, query.at, "at")).position
            span, other_tip_id = await _branch_through(tx, session, at)

        async def read(first: int, last: int, size: int, is_backward: bool) -> tuple[list[Entry], bool]:
            joined, following = await read_span(tx, session, span.within(first, last), size, is_backward)
            return decode_entries(await fill_in_reply(tx, session, joined)), following is not None

        has_older = has_newer = False
        if query.after is not None:
            entries, has_newer = await read(session.origin + query.after + 1, session.end, WINDOW_ENTRIES, False)
        elif query.before is not None or at is None:
            last = session.origin + query.before - 1 if query.before else session.end
            entries, has_older = await read(session.origin, last, WINDOW_ENTRIES, True)
        else:
            lead_in, has_older = await read(session.origin, at - 1, _LEAD_IN_ENTRIES, True)
            entries, has_newer = await read(at, session.end, WINDOW_ENTRIES, False)
            entries = lead_in + entries
        [(opening_id,)] = await select_sessions(tx, owner, f"(SELECT id {_OPENING})", "AND number = $3", session.number)
        siblings = await _siblings(tx, session, entries)
    return Window(session.public(), entries, has_older, has_newer, other_tip_id, siblings, opening_id)


async def _branch_through(tx: Transaction, session: SessionRow, position: int) -> tuple[Span, str | None]:
    """The current branch if the message is on it, or else the newest one that it leads to."""
    if not (await trace_branch(tx, session, position)).detour:
        return Span("place", session.origin, session.end), None
    prepare_to_walk(tx, session)
    rows = await tx.fetch(
        "SELECT position, parent, id FROM messages WHERE owner = $1 AND position >= $2 AND position <= $3 "
        "AND place IS NULL AND role IS NOT NULL ORDER BY position",
        session.owner,
        position,
        session.end,
    )
    descendants: dict[int, str] = {}
    for child, parent, child_id in rows:
        if child == position or parent in descendants:
            descendants[child] = child_id
    tip, tip_id = descendants.popitem()
    branch = await trace_branch(tx, session, tip)
    return Span("place", session.origin, branch.fork, branch.detour), tip_id


async def _siblings(tx: Transaction, session: SessionRow, entries: Sequence[Entry]) -> dict[str, list[str]]:
    if not entries or session.message_count == session.last_seq:
        return {}
    prepare_to_walk(tx, session)
    positions = [session.origin + entry.seq for entry in entries]
    rows = await tx.fetch(
        "SELECT parent FROM messages WHERE owner = $1 AND position = ANY($2)", session.owner, positions
    )
    parents = [parent or 0 for (parent,) in rows]
    children = defaultdict(list)
    for parent, child_id in await tx.fetch(
        "SELECT parent, id FROM messages WHERE owner = $1 AND position > $2 AND position <= $3 "
        "AND role IS NOT NULL AND coalesce(parent, 0) = ANY($4) ORDER BY position",
        session.owner,
        max(min(parents), session.origin),
        session.end,
        parents,
    ):
        children[parent].append(child_id)
    return {child_id: ids for ids in children.values() if len(ids) > 1 for child_id in ids}


async def read_entry(db: Database, owner: Owner, session_id: str, message_id: str) -> bytes:
    check_id(message_id, "message_id")
    async with db.reading() as tx:
        session = await find_session(tx, owner, session_id)
        message = await find_message(tx, session, message_id, "message_id")
        [stored] = await fetch_entries(tx, session, [message.position])
        return await fill_in_reply(tx, session, stored)


async def opening_words(db: Database, owner: Owner, session_ids: list[str]) -> dict[str, str | None]:
    """The start of each untitled session's first user message, by session id. A large message is not loaded."""
    rows = await select_sessions(
        db,
        owner,
        f"id, (SELECT CASE WHEN length(entry) <= {_SMALL_BYTES} THEN entry END {_OPENING})",
        "AND id = ANY($3) AND title IS NULL",
        session_ids,
    )
    return {id_: preview_of(decode(decode_entry(entry))) if entry else None for id_, entry in rows}


async def list_projects(db: Database, owner: Owner) -> list[str]:
    rest = f"AND project IS NOT NULL ORDER BY project LIMIT {_MOST_LABELS}"
    return [project for (project,) in await select_sessions(db, owner, "DISTINCT project", rest)]


async def recent_metric_data(db: Database, owner: Owner, session_id: str) -> list[bytes]:
    """The data of the session's newest small metrics, oldest first. Feedback is the user's, and measures nothing."""
    if not owner.shows_private:
        return []
    async with db.reading() as tx:
        session = await find_session(tx, owner, session_id)
        rows = await tx.fetch(
            f"SELECT CASE WHEN length(data) <= {_SMALL_BYTES} THEN data END FROM metrics "
            f"WHERE owner = $1 AND session = $2 AND type <> '{FEEDBACK}' ORDER BY id DESC LIMIT {_MOST_LABELS}",
            session.owner,
            session.number,
        )
    return [data for (data,) in reversed(rows) if data]
