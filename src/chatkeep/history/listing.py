"""Lists of an owner's sessions. A list never scans messages."""

from collections.abc import AsyncIterator, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, Raw

from chatkeep.formats.chat import text_of
from chatkeep.formats.transcript import PREVIEW_CHARACTERS, parse_turns
from chatkeep.history.ownership import select_sessions
from chatkeep.history.rows import PUBLIC_COLUMNS, to_session
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner
from chatkeep.model.errors import NotFound
from chatkeep.model.names import check_id
from chatkeep.model.pages import Cursor, Page, RowId, bad_cursor, cut_page, decode_cursor
from chatkeep.model.sessions import DEFAULT_TITLE, Session, SessionQuery
from chatkeep.storage import Database, Row, Transaction

_DIGESTS_PER_READ = 100
_SMALL_ENTRY_BYTES = 64 * limits.KIB


class _Cursor(Cursor, tag="s"):
    order: str
    time: Annotated[str, Meta(pattern=r"^[\dTZ:.-]+$")]
    number: RowId


async def list_sessions(db: Database, owner: Owner, query: SessionQuery) -> Page[Session]:
    args: list[object] = []

    def bind(value: object) -> str:
        args.append(value)
        return f"${len(args) + 2}"

    conditions = [
        f"AND {column} = {bind(value)}"
        for column in ("project", "agent_type", "pinned", "archived")
        if (value := getattr(query, column)) is not None
    ]
    for param, test in _TIME_FILTERS:
        if moment := getattr(query, param):
            conditions.append(f"AND {test} {bind(times.to_stamp(moment, param))}")
    for key, value in query.metadata.items():
        conditions.append(f"AND {db.json_field('metadata', bind(key))} = {bind(value)}")
    time_column = f"{query.order}_at"
    if query.cursor is not None:
        after = decode_cursor(query.cursor, _Cursor)
        if after.order != query.order:
            raise bad_cursor()
        conditions.append(f"AND ({time_column}, number) < ({bind(after.time)}, {bind(after.number)})")
    rest = f"{' '.join(conditions)} ORDER BY {time_column} DESC, number DESC LIMIT {bind(query.limit + 1)}"
    if query.metadata or query.agent_type or query.pinned or query.archived:
        async with db.reading() as tx:
            tx.expect_long_work()  # No index serves these, so they may pass over all of the owner's sessions.
            rows = await select_sessions(tx, owner, PUBLIC_COLUMNS, rest, *args)
    else:
        rows = await select_sessions(db, owner, PUBLIC_COLUMNS, rest, *args)
    sessions = [to_session(row) for row in rows]
    return cut_page(sessions, query.limit, lambda last: _Cursor(query.order, getattr(last, time_column), last.number))


_TIME_FILTERS = (
    ("created_after", "created_at >"),
    ("created_before", "created_at <"),
    ("updated_after", "updated_at >"),
    ("updated_before", "updated_at <"),
)


async def list_by_creation(
    db: Database, owner: Owner, after_id: str | None, limit: int, is_newest_first: bool
) -> list[Session]:
    beyond, direction = ("<", "DESC") if is_newest_first else (">", "ASC")
    rest = f"ORDER BY created_at {direction}, number {direction} LIMIT $3"
    if after_id is None:
        return [to_session(row) for row in await select_sessions(db, owner, PUBLIC_COLUMNS, rest, limit)]
    check_id(after_id, "after")
    anchors = await select_sessions(db, owner, "created_at, number", "AND id = $3", after_id)
    if not anchors:
        raise NotFound("after names no session of this user. If it was deleted, list from the start.", "after")
    rest = f"AND (created_at, number) {beyond} ($4, $5) {rest}"
    return [to_session(row) for row in await select_sessions(db, owner, PUBLIC_COLUMNS, rest, limit, *anchors[0])]


class LatestMetric(NamedTuple):
    id: int
    type: str
    data: Raw


class Digest(NamedTuple):
    """A session with the whole text of its newest message, and its newest metric."""

    number: int
    owner_id: int
    agent_type: str
    title: str
    created_at: str
    last_text: str | None
    latest_metric: LatestMetric | None


_METRIC = "(SELECT {} FROM metrics WHERE metrics.id = latest_metric AND metrics.owner = sessions.owner)"
_DIGEST_COLUMNS = ", ".join(
    [
        "number, owner, agent_type, title, created_at, preview, shown, has_other_formats",
        "(SELECT entry FROM messages WHERE position = shown AND messages.owner = sessions.owner"
        f" AND length(entry) <= {_SMALL_ENTRY_BYTES})",
        "latest_metric",
        _METRIC.format("type"),
        _METRIC.format("data"),
    ]
)
_NEWEST_FIRST = "ORDER BY created_at DESC, number DESC"


async def page_of_digests(db: Database, owner: Owner, offset: int, limit: int) -> tuple[list[Digest], int]:
    """Latest created first, with the number of sessions in all."""
    async with db.reading() as tx:
        total: int = (await select_sessions(tx, owner, "count(*)"))[0][0]
        if offset >= total:
            return [], total
        rows = await select_sessions(tx, owner, _DIGEST_COLUMNS, f"{_NEWEST_FIRST} LIMIT $3 OFFSET $4", limit, offset)
        return await _to_digests(tx, rows), total


async def all_digests(db: Database, owner: Owner) -> AsyncIterator[list[Digest]]:
    """Latest created first, in batches."""
    rest = f"AND (created_at, number) < ($3, $4) {_NEWEST_FIRST} LIMIT {_DIGESTS_PER_READ}"
    after: tuple[str, int] = ("never", 0)  # Letters sort after every time.
    while True:
        async with db.reading() as tx:
            digests = await _to_digests(tx, await select_sessions(tx, owner, _DIGEST_COLUMNS, rest, *after))
        yield digests
        if len(digests) < _DIGESTS_PER_READ:
            return
        after = (digests[-1].created_at, digests[-1].number)


async def _to_digests(tx: Transaction, rows: Sequence[Row]) -> list[Digest]:
    digests = []
    for number, owner_id, agent_type, title, created_at, text, shown, has_others, entry, metric_id, kind, data in rows:
        if text and (len(text) == PREVIEW_CHARACTERS or "\ufffd" in text):  # The preview is not all of it.
            if entry is None:  # Large entries are loaded singly: a page of them could fill the memory.
                tx.expect_long_work()
                sql = "SELECT entry FROM messages WHERE owner = $1 AND position = $2"
                entry = (await tx.fetch(sql, owner_id, shown))[0][0]
            text = text_of(parse_turns(entry, has_others)[0].message.content)
        metric = None if metric_id is None else LatestMetric(metric_id, kind, Raw(data))
        digests.append(Digest(number, owner_id, agent_type, title or DEFAULT_TITLE, created_at, text, metric))
    return digests
