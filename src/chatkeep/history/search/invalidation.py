"""A change to stored text flags the segments that hold it, and upkeep rebuilds them."""

import functools
from enum import IntEnum

from chatkeep.history.sessions.rows import SessionRow
from chatkeep.storage import Database, Transaction

# The value of a session's `title_segment` while its title is in the backlog.
TITLE_IN_BACKLOG = 0


class State(IntEnum):
    BUILT = 0
    HAS_DELETED_TERMS = 1  # Its pages still serve, but hold the terms of deleted text.
    OUTDATED = 2  # They also lack the terms of some new text, so it proposes all of its documents.
    BARE = 3  # It has no pages, and proposes all of its documents.


async def note_deleted_session(tx: Transaction, session: SessionRow) -> None:
    """Call before the session's row goes, which takes its spans with it."""
    if session.indexed_seq or session.title_segment:
        await _flag(tx, session, State.HAS_DELETED_TERMS, "")


async def note_cleared_session(tx: Transaction, session: SessionRow) -> None:
    await _update(tx, session, "edits = edits + 1")
    await note_deleted_session(tx, session)


async def note_changed_message(tx: Transaction, session: SessionRow, position: int, has_new_text: bool) -> None:
    # The count tells an indexer that what it read a moment ago is out of date.
    await _update(tx, session, "edits = edits + 1")
    if (seq := position - session.origin) <= session.indexed_seq:
        state = State.OUTDATED if has_new_text else State.HAS_DELETED_TERMS
        await _flag(tx, session, state, "AND first_seq <= $4 AND last_seq >= $4", seq)


async def note_new_title(tx: Transaction, session: SessionRow) -> None:
    if session.title_segment == TITLE_IN_BACKLOG:
        return
    if session.title_segment is not None:
        await _flag(tx, session, State.HAS_DELETED_TERMS, "AND segment = $4", session.title_segment)
    await _update(tx, session, f"title_segment = {TITLE_IN_BACKLOG}")
    session.title_segment = TITLE_IN_BACKLOG


async def note_named_file(tx: Transaction, owner_id: int, file_id: str) -> None:
    """Call when a file gets its first name. It is new text in each message that has the file's id."""
    users = "SELECT session FROM file_uses WHERE owner = $1 AND file = $2"
    await tx.apply(
        f"UPDATE sessions SET edits = edits + 1 WHERE owner + 0 = $1 AND number IN ({users})", owner_id, file_id
    )
    await tx.apply(
        f"UPDATE search_segments SET state = {State.OUTDATED:d} WHERE owner + 0 = $1 AND state < {State.OUTDATED:d} "
        f"AND id IN (SELECT segment FROM search_spans WHERE session IN ({users}))",
        *(owner_id, file_id),
    )


async def _update(tx: Transaction, session: SessionRow, assignment: str) -> None:
    await tx.apply(f"UPDATE sessions SET {assignment} WHERE owner = $1 AND number = $2", session.owner, session.number)


async def _flag(tx: Transaction, session: SessionRow, state: State, spans: str, *args: object) -> None:
    await tx.apply(
        "UPDATE search_segments SET state = $3 WHERE owner + 0 = $1 AND state < $3 "
        f"AND id IN (SELECT segment FROM search_spans WHERE session = $2 {spans})",
        session.owner,
        session.number,
        int(state),
        *args,
    )


async def drop_deleted_terms(db: Database) -> None:
    """Remove the terms of deleted text. Far quicker than rebuilding, so it never waits for the indexer."""
    waiting = f"SELECT id FROM search_segments WHERE state > {State.BUILT:d} AND state < {State.BARE:d}"
    for (segment,) in await db.fetch(waiting):
        await db.write(functools.partial(_strip, segment=segment))


async def _strip(tx: Transaction, segment: int) -> None:
    await tx.execute(f"UPDATE search_segments SET state = {State.BARE:d} WHERE id = $1", segment)
    await tx.apply("DELETE FROM search_pages WHERE segment = $1", segment)
