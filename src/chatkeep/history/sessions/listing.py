"""Lists of an owner's sessions. A list never scans messages."""

from typing import Annotated

from msgspec import Meta

from chatkeep.history.accounts.ownership import select_sessions
from chatkeep.history.sessions.rows import PUBLIC_COLUMNS, to_session
from chatkeep.model import times
from chatkeep.model.callers import Owner
from chatkeep.model.errors import NotFound
from chatkeep.model.names import check_id
from chatkeep.model.pages import Cursor, Page, RowId, bad_cursor, cut_page, decode_cursor
from chatkeep.model.sessions import PAIR_FIELDS, Session, SessionQuery
from chatkeep.storage import Database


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
    for column in PAIR_FIELDS:
        for key, value in getattr(query, column).items():
            conditions.append(f"AND {db.json_field(column, bind(key))} = {bind(value)}")
    time_column = f"{query.order}_at"
    if query.cursor is not None:
        after = decode_cursor(query.cursor, _Cursor)
        if after.order != query.order:
            raise bad_cursor()
        conditions.append(f"AND ({time_column}, number) < ({bind(after.time)}, {bind(after.number)})")
    rest = f"{' '.join(conditions)} ORDER BY {time_column} DESC, number DESC LIMIT {bind(query.limit + 1)}"
    rows = await select_sessions(db, owner, PUBLIC_COLUMNS, rest, *args)
    with_private = owner.shows_private
    sessions = [to_session(row, with_private) for row in rows]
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
