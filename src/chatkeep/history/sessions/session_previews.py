"""Sessions listed with the whole text of their newest message and with their newest metric, latest created first."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from msgspec import Raw, Struct

from chatkeep.formats.registry import decode
from chatkeep.formats.traits import PREVIEW_CHARACTERS, text_of_entry
from chatkeep.history.accounts.ownership import OWNER_ID, select_sessions
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.entries import decode_entry
from chatkeep.model.sessions import DEFAULT_TITLE
from chatkeep.storage import Database, Row

_SESSIONS_PER_READ = 100
_SMALL_ENTRY_BYTES = 64 * limits.KIB
_METRIC = "(SELECT {} FROM metrics WHERE metrics.id = latest_metric AND metrics.owner = sessions.owner)"
_COLUMNS = ", ".join(
    [
        "number, owner, agent_type, title, created_at, preview, preview_position",
        "(SELECT entry FROM messages WHERE position = preview_position AND messages.owner = sessions.owner"
        f" AND length(entry) <= {_SMALL_ENTRY_BYTES})",
        "latest_metric",
        _METRIC.format("type"),
        _METRIC.format("data"),
    ]
)
_NEWEST_FIRST = "ORDER BY created_at DESC, number DESC"


class LatestMetric(NamedTuple):
    id: int
    type: str
    data: Raw


class SessionPreview(Struct, gc=False):
    number: int
    owner_id: int
    agent_type: str
    title: str
    created_at: str
    last_text: str | None
    latest_metric: LatestMetric | None


async def page_of_previews(
    db: Database, owner: Owner, offset: int, limit: int
) -> tuple[AsyncIterator[list[SessionPreview]], int]:
    """The page in batches, and the number of sessions in all."""
    count = f"(SELECT count(*) FROM sessions WHERE owner = {OWNER_ID})"
    # With these two as parameters, PostgreSQL would plan each request afresh.
    rest = f"{_NEWEST_FIRST} LIMIT {limit:d} OFFSET {min(offset, limits.LARGEST_INTEGER):d}"
    rows = await select_sessions(db, owner, f"{_COLUMNS}, {count}", rest)
    total: int = rows[0][-1] if rows else (await select_sessions(db, owner, "count(*)"))[0][0]
    return _to_previews(db, [row[:-1] for row in rows]), total


async def all_previews(db: Database, owner: Owner) -> AsyncIterator[list[SessionPreview]]:
    rest = f"AND (created_at, number) < ($3, $4) {_NEWEST_FIRST} LIMIT {_SESSIONS_PER_READ}"
    after: tuple[str, int] = ("never", 0)  # Letters sort after every time.
    while True:
        rows = await select_sessions(db, owner, _COLUMNS, rest, *after)
        async for batch in _to_previews(db, rows):
            yield batch
        if len(rows) < _SESSIONS_PER_READ:
            return
        after = (rows[-1][4], rows[-1][0])


async def _to_previews(db: Database, rows: Sequence[Row]) -> AsyncIterator[list[SessionPreview]]:
    """A large message ends a batch: a page of them together could fill the memory."""
    batch = []
    for (
        number,
        owner_id,
        agent_type,
        title,
        created_at,
        text,
        preview_position,
        entry,
        metric_id,
        kind,
        data,
    ) in rows:
        is_cut = text and (len(text) == PREVIEW_CHARACTERS or "\ufffd" in text)
        if is_cut:
            stored = entry or await _load_large(db, owner_id, preview_position)
            text = text_of_entry(decode(decode_entry(stored))) if stored else None
        metric = None if metric_id is None else LatestMetric(metric_id, kind, Raw(data))
        batch.append(SessionPreview(number, owner_id, agent_type, title or DEFAULT_TITLE, created_at, text, metric))
        if is_cut and not entry:
            yield batch
            batch = []
    yield batch


async def _load_large(db: Database, owner_id: int, position: int) -> bytes | None:
    """None if the message has just been deleted."""
    async with db.reading() as tx:
        row = await tx.fetch_one("SELECT entry FROM messages WHERE owner = $1 AND position = $2", owner_id, position)
    return row[0] if row else None
