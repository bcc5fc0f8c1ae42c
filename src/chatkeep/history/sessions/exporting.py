"""Reading all that an owner has, a page at a time. No snapshot is held while a slow reader takes a page."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from chatkeep.history.accounts.ownership import find_session, select_sessions
from chatkeep.history.checkpoints.rows import Thread, find_thread
from chatkeep.history.messages.reading import Span, read_span
from chatkeep.history.replies.chunks import fill_in_reply
from chatkeep.history.sessions.metrics import list_metrics
from chatkeep.history.sessions.rows import SessionRow
from chatkeep.history.sessions.summaries import SummaryRow, find_summary
from chatkeep.history.time_slices import ENTRIES_PER_SLICE, give_way
from chatkeep.model.callers import Owner
from chatkeep.model.pages import PageQuery
from chatkeep.model.records import Metric
from chatkeep.storage import Database

_SESSIONS_PER_READ = 500


class TreePage(NamedTuple):
    thread: Thread  # As of the same moment, so the last page's head is among the entries read.
    joined: bytes
    diagram: bytes | None  # Like the summary, on the last page.
    summary: SummaryRow | None


async def session_numbers(db: Database, owner: Owner) -> AsyncIterator[int]:
    """Oldest first."""
    rest = f"AND (created_at, number) > ($3, $4) ORDER BY created_at, number LIMIT {_SESSIONS_PER_READ}"
    after = ("", 0)
    while rows := await select_sessions(db, owner, "created_at, number", rest, *after):
        for created_at, number in rows:
            after = (created_at, number)
            yield number


async def number_of(db: Database, owner: Owner, session_id: str) -> int:
    return (await find_session(db, owner, session_id)).number


async def tree_pages(db: Database, owner: Owner, number: int) -> AsyncIterator[TreePage]:
    """Every branch, in the order of writing. There is always a first page."""
    following: int | None = 0
    while following is not None:
        await give_way()
        async with db.reading() as tx:
            thread = await find_thread(tx, owner, number, lock=False)
            session = thread.session
            span = Span("position", max(following, session.origin), session.end)
            joined, following = await read_span(tx, session, span, ENTRIES_PER_SLICE)
            joined = await fill_in_reply(tx, session, joined)
            summary = None if following else await find_summary(tx, session)
            sql = "SELECT diagram FROM diagrams WHERE owner = $1 AND session = $2"
            diagram = None if following else await tx.fetch_one(sql, session.owner, number)
        yield TreePage(thread, joined, diagram[0] if diagram else None, summary)


async def metric_pages(db: Database, owner: Owner, session: SessionRow) -> AsyncIterator[list[Metric]]:
    query = PageQuery(limit=ENTRIES_PER_SLICE)
    has_more = session.latest_metric is not None
    while has_more:
        await give_way()
        page = await list_metrics(db, owner, session.number, query)
        yield page.data
        has_more, query.cursor = page.has_more, page.next_cursor
