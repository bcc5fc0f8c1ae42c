"""Reading what a context is built from: the two ends of a branch, and the summary if it is of that branch."""

import functools

from msgspec import UNSET, UnsetType

from chatkeep.context.fitting import FIRST_PAGE_ITEMS, fit_context
from chatkeep.context.window import ContextRequest
from chatkeep.formats.message import INSTRUCTION_ROLES
from chatkeep.formats.registry import decode
from chatkeep.history.accounts.ownership import find_session
from chatkeep.history.files.inlining import find_named
from chatkeep.history.messages.reading import Span, backward_cursor, read_entries, read_span
from chatkeep.history.messages.tree import fetch_entries, find_message, is_known_current, prepare_to_walk, trace_branch
from chatkeep.history.sessions.rows import SessionRow
from chatkeep.history.sessions.summaries import count_entries, find_summary, is_on_branch
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.context import BranchSummary, Context, ContextSource
from chatkeep.model.entries import Entry, EntryQuery, decode_entries, decode_entry
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Transaction

_IS_SPOKEN = "role NOT IN ('system', 'developer', 'custom')"


async def build_context(
    db: Database,
    owner: Owner,
    ref: SessionRef,
    request: ContextRequest,
    *,
    tip_id: str | UnsetType | None = UNSET,
) -> Context:
    """The context of the branch that ends at `tip_id`: by default the current one, and with None an empty one."""

    async def read_page(cursor: str, size: int) -> tuple[list[Entry], str | None]:
        _, page = await read_entries(db, owner, ref, EntryQuery(limit=size, cursor=cursor))
        return decode_entries(page.joined), page.next_cursor

    source = await read_source(db, owner, ref, tip_id)
    return await fit_context(source, read_page, functools.partial(find_named, db, owner), request)


async def read_source(
    db: Database, owner: Owner, ref: SessionRef, tip_id: str | UnsetType | None = UNSET
) -> ContextSource:
    async with db.reading() as tx:
        session = await find_session(tx, owner, ref)
        tip = session.head if tip_id is UNSET else None
        if isinstance(tip_id, str):
            tip = (await find_message(tx, session, tip_id, "tip_id")).position
        if not is_known_current(session, tip):
            prepare_to_walk(tx, session)
        branch = await trace_branch(tx, session, tip)
        span = Span("place", session.origin, branch.fork, branch.detour)
        opening = await _find_end(tx, session, span, _IS_SPOKEN, is_backward=False) or session.end + 1
        joined, overflow = await read_span(tx, session, span.within(session.origin, opening - 1), limits.PAGE_ITEMS)
        leading, opening = decode_entries(joined), overflow or opening
        joined, following = await read_span(tx, session, span.within(opening, session.end), FIRST_PAGE_ITEMS, True)
        count = session.message_count if tip == session.head else await count_entries(tx, session, branch)
        latest, mixed, task = decode_entries(joined), None, None
        if session.has_other_formats and latest and not overflow:
            first = decode_entry((await fetch_entries(tx, session, [opening]))[0]) if following else latest[0]
            mixed = first if any(message.role in INSTRUCTION_ROLES for message in decode(first)) else None
        if following is not None:
            asked = await _find_end(tx, session, span, "role = 'user'", is_backward=True)
            if asked is not None and asked <= following:
                task = decode_entry((await fetch_entries(tx, session, [asked]))[0])
        summary = None
        if (row := await find_summary(tx, session)) and await is_on_branch(tx, session, row.through, branch):
            covers = max(0, row.covers - len(leading))
            summary = BranchSummary(row.content.decode(), row.through_id, row.through - session.origin, covers)
    cursor = None if following is None else backward_cursor(session, following)
    return ContextSource(leading, summary, count - len(leading), latest, cursor, mixed, task)


async def _find_end(tx: Transaction, session: SessionRow, span: Span, condition: str, is_backward: bool) -> int | None:
    """The position of the span's first or last message that meets the condition."""
    matching, order = f"SELECT position FROM messages WHERE owner = $1 AND {condition}", "DESC" if is_backward else ""
    parts: list[tuple[str, tuple[object, ...]]] = [
        ("place >= $2 AND place <= $3 ORDER BY place", (span.first, span.last))
    ]
    if span.detour:
        parts.append(("position = ANY($2) ORDER BY position", (list(span.detour),)))
    for within, values in reversed(parts) if is_backward else parts:
        if row := await tx.fetch_one(f"{matching} AND {within} {order} LIMIT 1", session.owner, *values):
            return int(row[0])
    return None
