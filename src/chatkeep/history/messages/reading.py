"""Reading pages of entries. A page of the current branch, from either end, costs only its own size."""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from chatkeep.formats.inline_files import size_with_files
from chatkeep.history.accounts.ownership import find_session, find_session_with
from chatkeep.history.messages.tree import fetch_entries, is_known_current, prepare_to_walk, trace_branch
from chatkeep.history.replies.chunks import fill_in_reply, split_entries
from chatkeep.history.sessions.rows import LONG_WORK_BYTES, POSITIONS_PER_SESSION, SessionRow
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.entries import EntryPage, EntryQuery, Seq
from chatkeep.model.pages import DEFAULT_PAGE_ITEMS, Cursor, PageSize, bad_cursor, decode_cursor
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Row, Transaction


class _Cursor(Cursor, tag="e"):
    session: int
    is_backward: bool
    size: PageSize
    next_seq: Seq
    tip_seq: Seq | None  # The branch that paging began on, or None for the whole tree.


class Span(NamedTuple):
    """The rows that `column` indexes from position `first` to `last`, followed by `detour`."""

    column: str
    first: int
    last: int
    detour: Sequence[int] = ()

    def within(self, first: int, last: int) -> "Span":
        detour = self.detour[bisect_left(self.detour, first) : bisect_right(self.detour, last)]
        return Span(self.column, max(self.first, first), min(self.last, last), detour)


async def read_entries(db: Database, owner: Owner, ref: SessionRef, query: EntryQuery) -> tuple[SessionRow, EntryPage]:
    """Return the page, with its session as of the same moment."""
    size = min(query.limit, query.latest) if query.limit and query.latest else query.limit or query.latest
    cursor = None if query.cursor is None else decode_cursor(query.cursor, _Cursor)
    if cursor is None:
        is_backward, is_whole_tree, size = query.latest is not None, query.branches == "all", size or DEFAULT_PAGE_ITEMS
    else:
        is_backward, is_whole_tree, size = cursor.is_backward, cursor.tip_seq is None, size or cursor.size
    column = "position" if is_whole_tree else "place"
    first_seq, last_seq = 0, limits.MESSAGES_PER_SESSION
    if cursor is not None:
        first_seq, last_seq = (first_seq, cursor.next_seq) if is_backward else (cursor.next_seq, last_seq)

    # Nearly every page is small and on the current branch, and takes only this one statement.
    session, (joined, following) = await find_session_with(
        db, owner, ref, _small_page_sql(column, is_backward), first_seq, last_seq, size
    )
    if cursor is not None and cursor.session != session.number:
        raise bad_cursor()
    tip = None if is_whole_tree else session.head
    began_at = session.origin + cursor.tip_seq if cursor and cursor.tip_seq else tip
    if joined is None or session.reply is not None or not is_known_current(session, began_at):
        async with db.reading() as tx:
            session = await find_session(tx, owner, session.number)
            span = Span(column, session.origin + first_seq, session.origin + last_seq)
            tip = None if is_whole_tree else session.head
            if cursor is not None and began_at is not None:
                span, tip = await _stay_on_branch(tx, session, span, began_at, is_backward)
            joined, following = await read_span(tx, session, span, size, is_backward)
            joined = await fill_in_reply(tx, session, joined)

    if following is None:
        return session, EntryPage(joined, None, session.has_other_formats)
    tip_seq = None if tip is None else (following if is_backward else tip) - session.origin
    next_cursor = _Cursor(session.number, is_backward, size, following - session.origin, tip_seq)
    return session, EntryPage(joined, next_cursor.encode(), session.has_other_formats)


async def read_page_to_send(db: Database, owner: Owner, ref: SessionRef, query: EntryQuery) -> EntryPage:
    """Within the limit on a page's bytes even once its files are back in it."""
    while True:
        session, page = await read_entries(db, owner, ref, query)
        if (
            not session.has_files
            or query.files == "links"
            or (size := size_with_files(page.joined)) <= limits.PAGE_BYTES
        ):
            return page
        if (count := len(split_entries(b"[%b]" % page.joined))) == 1:
            return page
        query = replace(query, limit=max(1, count * limits.PAGE_BYTES // size))


def cursor_from(session: SessionRow, seq: int) -> str:
    """A cursor that pages forward along the current branch, starting with this message."""
    tip_seq = (session.head or session.end) - session.origin
    return _Cursor(session.number, False, limits.PAGE_ITEMS, seq, tip_seq).encode()


def cursor_at(cursor: str, seq: int) -> str:
    """The same cursor, moved on to a message of its branch."""
    moved = replace(decode_cursor(cursor, _Cursor), next_seq=seq)
    return (replace(moved, tip_seq=seq) if moved.is_backward else moved).encode()


def backward_cursor(session: SessionRow, position: int) -> str:
    """A cursor that pages from the message at `position` back to the root."""
    seq = position - session.origin
    return _Cursor(session.number, True, DEFAULT_PAGE_ITEMS, seq, seq).encode()


@functools.cache
def _small_page_sql(column: str, is_backward: bool) -> str:
    """Two columns for a session: its page's entries, or NULL if they could be large, and the position after them.

    The page is up to $6 entries from one end of those whose `seq` is from $4 to $5.
    """
    first, last = (f"sessions.number * {POSITIONS_PER_SESSION} + ${number}" for number in (4, 5))
    count = "last_seq" if column == "position" else "message_count"
    following = (
        f"CASE WHEN {count} > $6 THEN (SELECT {column} FROM messages WHERE {_in_range(column, first, last)} "
        f"ORDER BY {column} {'DESC' if is_backward else ''} LIMIT 1 OFFSET $6) END"
    )
    if is_backward:
        first = f"coalesce({following} + 1, {first})"
    entries = (
        f"SELECT entry FROM messages WHERE messages.owner = sessions.owner AND {_in_range(column, first, last)} "
        f"ORDER BY {column} LIMIT $6"
    )
    return (
        f"CASE WHEN written_bytes <= {LONG_WORK_BYTES} OR largest_entry * $6 <= {LONG_WORK_BYTES} THEN "
        f"(SELECT CAST(coalesce(string_agg(entry, ','), '') AS BYTEA) FROM ({entries}) AS page) END, {following}"
    )


def _in_range(column: str, low: str, high: str) -> str:
    # A deleted message has no place, but keeps its position.
    return f"{column} >= {low} AND {column} <= {high}" + (" AND role IS NOT NULL" if column == "position" else "")


async def read_span(
    tx: Transaction, session: SessionRow, span: Span, size: int, is_backward: bool = False
) -> tuple[bytes, int | None]:
    """Return up to `size` entries from one end of the span, oldest first, and the position that comes next.

    Entries that could be large are weighed before they are loaded, and the page ends early if it would be too large.
    """
    if span.last <= session.origin and not span.detour:
        return b"", None
    is_small = session.bytes_at_most(2 * (size + 1) if span.detour else size + 1) <= LONG_WORK_BYTES
    sizes = f"SELECT position, length(entry), {'entry' if is_small else 'NULL'} FROM messages WHERE owner = $1 AND"
    order = f"{span.column} DESC" if is_backward else span.column
    candidates: list[Row] = list(
        await tx.fetch(
            f"{sizes} {_in_range(span.column, '$2', '$3')} ORDER BY {order} LIMIT $4",
            session.owner,
            span.first,
            span.last,
            size + 1,
        )
    )
    if span.detour:
        nearest = span.detour[-size - 1 :] if is_backward else span.detour[: size + 1]
        candidates += await tx.fetch(f"{sizes} position = ANY($2)", session.owner, list(nearest))
        candidates.sort(key=lambda row: row[0], reverse=is_backward)
    positions: list[int] = []
    page_bytes = 0
    for position, entry_bytes, _ in candidates[:size]:
        if positions and page_bytes + entry_bytes > limits.PAGE_BYTES:
            break
        positions.append(position)
        page_bytes += entry_bytes
    following = candidates[len(positions)][0] if len(candidates) > len(positions) else None
    if is_small:
        entries = [row[2] for row in candidates[: len(positions)]]
        return b",".join(reversed(entries) if is_backward else entries), following
    return b",".join(await fetch_entries(tx, session, sorted(positions), page_bytes)), following


async def _stay_on_branch(
    tx: Transaction, session: SessionRow, rest: Span, tip: int, is_backward: bool
) -> tuple[Span, int | None]:
    """Narrow `rest` to the branch that ends at `tip`. Return it with the tip for the next cursor."""
    if not is_known_current(session, tip):
        prepare_to_walk(tx, session)
    branch = await trace_branch(tx, session, tip)
    if not branch.detour and not is_backward:  # It is still current, so follow it as it grows.
        # Its end may have been deleted, and nothing that now follows what is left has been read.
        return rest._replace(first=min(rest.first, branch.fork + 1)), session.head
    return Span("place", session.origin, branch.fork, branch.detour).within(rest.first, rest.last), tip
