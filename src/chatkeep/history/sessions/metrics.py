"""A session's metrics."""

from bisect import bisect_right
from itertools import accumulate

from msgspec import Raw

from chatkeep.history.accounts.ownership import find_session, lock_session
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.history.messages.tree import find_message
from chatkeep.history.sessions.rows import SessionRow, save_columns
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner
from chatkeep.model.errors import NotFound
from chatkeep.model.pages import Cursor, Page, PageQuery, RowId, bad_cursor, cut_page, decode_cursor
from chatkeep.model.records import FEEDBACK, Metric, NewMetric
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Row, Transaction

_OF_SESSION = "FROM metrics WHERE owner = $1 AND session = $2"
_METRICS = f"SELECT id, type, data, message_id, run_id, created_at {_OF_SESSION}"


class _Cursor(Cursor, tag="m"):
    session: int
    after: RowId


async def add_metric(
    db: Database, owner: Owner, ref: SessionRef, new: NewMetric, idempotency_key: str | None = None
) -> Metric:
    async def perform(tx: Transaction) -> tuple[Metric, Receipt]:
        session = await lock_session(tx, owner, ref)
        if new.message_id is not None:
            await find_message(tx, session, new.message_id, "message_id")
        metric = await insert_metric(tx, session, new)
        return metric, [session.number, metric.id]

    async def replay(tx: Transaction, receipt: Receipt) -> Metric:
        session = await find_session(tx, owner, receipt[0])
        row = await tx.fetch_one(f"{_METRICS} AND id = $3", session.owner, *receipt)
        if row is None:
            raise NotFound("The metric has been deleted.")
        return _to_metric(row)

    return await write_once(db, owner, idempotency_key, ("metric", ref, new), perform, replay)


async def insert_metric(tx: Transaction, session: SessionRow, new: NewMetric) -> Metric:
    values = (new.type, bytes(new.data), new.message_id, new.run_id, times.now())
    [(metric_id,)] = await tx.fetch(
        "INSERT INTO metrics (owner, session, type, data, message_id, run_id, created_at) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id",
        session.owner,
        session.number,
        *values,
    )
    await save_columns(tx, session, ("latest_metric",), (metric_id,))
    return _to_metric((metric_id, *values))


async def list_metrics(db: Database, owner: Owner, ref: SessionRef, query: PageQuery) -> Page[Metric]:
    """Oldest first. The metrics are weighed before they are loaded, and the page ends early if it is too large."""
    cursor = None if query.cursor is None else decode_cursor(query.cursor, _Cursor)
    async with db.reading() as tx:
        session = await find_session(tx, owner, ref)
        if cursor is not None and cursor.session != session.number:
            raise bad_cursor()
        visible = "" if owner.shows_private else f"AND type = '{FEEDBACK}'"
        rest = f"{visible} AND id > $3 ORDER BY id LIMIT $4"
        start = (session.owner, session.number, cursor.after if cursor else 0)
        sizes = await tx.fetch(f"SELECT length(data) {_OF_SESSION} {rest}", *start, query.limit)
        totals = list(accumulate(size for (size,) in sizes))
        count = bisect_right(totals, limits.PAGE_BYTES)
        rows = await tx.fetch(f"{_METRICS} {rest}", *start, count + 1)
    return cut_page([_to_metric(row) for row in rows], count, lambda last: _Cursor(session.number, last.id))


def _to_metric(row: Row) -> Metric:
    return Metric(row[0], row[1], Raw(row[2]), row[3], row[4], row[5])
