"""Reading pages of entries. A page of the current branch, from either end, costs only its own size."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta

from chatkeep.history.ownership import find_session
from chatkeep.history.rows import LONG_WORK_BYTES, SessionRow
from chatkeep.history.tree import fetch_entries, prepare_to_walk, trace_branch
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.entries import EntryPage, EntryQuery
from chatkeep.model.pages import DEFAULT_PAGE_ITEMS, Cursor, PageSize, bad_cursor, decode_cursor
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Row, Transaction

_Seq = Annotated[int, Meta(ge=1, le=limits.MESSAGES_PER_SESSION)]


class _Cursor(Cursor, tag="e"):
    session: int
    is_backward: bool
    size: PageSize
    next_seq: _Seq
    tip_seq: _Seq | None  # The branch that paging began on, or None for the whole tree.


class Span(NamedTuple):
    """The rows that `column` indexes from position `first` to `last`, followed by `detour`."""

    column: str
    first: int
    last: int
    detour: Sequence[int] = ()

    def within(self, first: int, last: int) -> "Span":
        detour = self.detour[bisect_left(self.detour, first) : bisect_right(self.detour, last)]
        return Span(self.column, max(self.first, first), min(self.last, last), detour)


async def read_entries(db: Database, owner: Owner, ref: SessionRef, query: EntryQuery) -> EntryPage:
    async with db.reading() as tx:
        return await read_page(tx, await find_session(tx, owner, ref), query)


async def read_page(tx: Transaction, session: SessionRow, query: EntryQuery) -> EntryPage:
    size = min(query.limit, query.latest) if query.limit and query.latest else query.limit or query.latest
    tip: int | None
    if query.cursor is None:
        is_backward, size = query.latest is not None, size or DEFAULT_PAGE_ITEMS
        tip = None if query.branches == "all" else session.head
        span = Span("position" if query.branches == "all" else "place", session.origin, session.end)
    else:
        cursor = decode_cursor(query.cursor, _Cursor)
        if cursor.session != session.number:
            raise bad_cursor()
        is_backward, size = cursor.is_backward, size or cursor.size
        span, tip = await _resume(tx, session, cursor)
    joined, following = await read_span(tx, session, span, size, is_backward)
    if following is None:
        return EntryPage(joined, None)
    if tip is not None and is_backward:
        tip = following
    tip_seq = None if tip is None else tip - session.origin
    return EntryPage(joined, _Cursor(session.number, is_backward, size, following - session.origin, tip_seq).encode())


async def read_span(
    tx: Transaction, session: SessionRow, span: Span, size: int, is_backward: bool = False
) -> tuple[bytes, int | None]:
    """Return up to `size` entries from one end of the span, oldest first, and the position that is next."""
    if span.detour or session.bytes_at_most(size) > LONG_WORK_BYTES:
        return await _read_by_weight(tx, session, span, size, is_backward)
    column = span.column
    # `following` is the row just past the page, found in the index alone; the page is the range before it.
    low, high = ("coalesce(following + 1, $2)", "$3") if is_backward else ("$2", "coalesce(following - 1, $3)")
    rows = await tx.fetch(
        f"WITH edge AS MATERIALIZED (SELECT (SELECT {column} FROM messages WHERE {_in_range(column)} "
        f"ORDER BY {column} {'DESC' if is_backward else ''} LIMIT 1 OFFSET $4) AS following) "
        "SELECT following, (SELECT CAST(string_agg(entry, ',') AS BYTEA) FROM ("
        f"SELECT entry FROM messages WHERE owner = $1 AND {_in_range(column, low, high)} ORDER BY {column}"
        ") AS page) FROM edge",
        session.owner,
        span.first,
        span.last,
        size,
    )
    return rows[0][1] or b"", rows[0][0]


def _in_range(column: str, low: str = "$2", high: str = "$3") -> str:
    # A deleted message has no place, but keeps its position.
    return f"{column} >= {low} AND {column} <= {high}" + (" AND role IS NOT NULL" if column == "position" else "")


async def _read_by_weight(
    tx: Transaction, session: SessionRow, span: Span, size: int, is_backward: bool
) -> tuple[bytes, int | None]:
    """Weigh the entries before loading them, and end the page early if it would be too large."""
    sizes = "SELECT position, length(entry) FROM messages WHERE owner = $1 AND"
    candidates: list[Row] = list(
        await tx.fetch(
            f"{sizes} {_in_range(span.column)} ORDER BY {span.column} {'DESC' if is_backward else ''} LIMIT $4",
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
    for position, entry_bytes in candidates[:size]:
        if positions and page_bytes + entry_bytes > limits.PAGE_BYTES:
            break
        positions.append(position)
        page_bytes += entry_bytes
    following = candidates[len(positions)][0] if len(candidates) > len(positions) else None
    return b",".join(await fetch_entries(tx, session, sorted(positions), page_bytes)), following


async def _resume(tx: Transaction, session: SessionRow, cursor: _Cursor) -> tuple[Span, int | None]:
    """What is left of the branch that the cursor began on, and that branch's tip."""
    start = session.origin + cursor.next_seq
    bounds = (session.origin, start) if cursor.is_backward else (start, session.end)
    if cursor.tip_seq is None:
        return Span("position", *bounds), None
    tip: int | None = session.origin + cursor.tip_seq
    if tip != session.head and session.message_count < session.last_seq:
        prepare_to_walk(tx, session)
    branch = await trace_branch(tx, session, tip)
    if not branch.detour and start <= branch.fork:  # It is still current, so follow it as it grows.
        return Span("place", *bounds), session.head
    return Span("place", session.origin, branch.fork, branch.detour).within(*bounds), tip
