"""Reading what a context is built from: the two ends of a branch, and the summary if it is of that branch."""

from msgspec import UNSET, UnsetType

from chatkeep.context.token_estimate import estimate_tokens
from chatkeep.context.window import FIRST_PAGE_ITEMS, TokenCounter, fit_context
from chatkeep.history.accounts.ownership import find_session
from chatkeep.history.messages.reading import Span, backward_cursor, read_entries, read_span
from chatkeep.history.messages.tree import decode_entries, find_message, is_known_current, prepare_to_walk, trace_branch
from chatkeep.history.sessions.rows import SessionRow
from chatkeep.history.sessions.summaries import count_entries, find_summary, is_on_branch
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.context import BranchSummary, Context, ContextSource
from chatkeep.model.entries import Entry, EntryQuery
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Transaction


async def build_context(
    db: Database,
    owner: Owner,
    ref: SessionRef,
    max_tokens: int,
    *,
    tip_id: str | UnsetType | None = UNSET,
    count_tokens: TokenCounter = estimate_tokens,
) -> Context:
    """The context of the branch that ends at `tip_id`: by default the current one, and with None an empty one."""

    async def read_page(cursor: str, size: int) -> tuple[list[Entry], str | None]:
        _, page = await read_entries(db, owner, ref, EntryQuery(limit=size, cursor=cursor))
        return decode_entries(page.joined), page.next_cursor

    return await fit_context(await read_source(db, owner, ref, tip_id), read_page, max_tokens, count_tokens)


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
        opening = await _find_opening(tx, session, span)
        joined, overflow = await read_span(tx, session, span.within(session.origin, opening - 1), limits.PAGE_ITEMS)
        leading, opening = decode_entries(joined), overflow or opening
        joined, following = await read_span(tx, session, span.within(opening, session.end), FIRST_PAGE_ITEMS, True)
        count = session.message_count if tip == session.head else await count_entries(tx, session, branch)
        summary = None
        if (row := await find_summary(tx, session)) and await is_on_branch(tx, session, row.through, branch):
            covers = max(0, row.covers - len(leading))
            summary = BranchSummary(row.content.decode(), row.through_id, row.through - session.origin, covers)
    cursor = None if following is None else backward_cursor(session, following)
    return ContextSource(leading, summary, count - len(leading), decode_entries(joined), cursor)


async def _find_opening(tx: Transaction, session: SessionRow, span: Span) -> int:
    """The position of the branch's first message that is neither a system message nor hidden."""
    spoken = "SELECT position FROM messages WHERE owner = $1 AND role NOT IN ('system', 'developer', 'custom')"
    row = await tx.fetch_one(
        f"{spoken} AND place >= $2 AND place <= $3 ORDER BY place LIMIT 1", session.owner, span.first, span.last
    )
    if row is None and span.detour:
        row = await tx.fetch_one(
            f"{spoken} AND position = ANY($2) ORDER BY position LIMIT 1", session.owner, list(span.detour)
        )
    return int(row[0]) if row else session.end + 1
