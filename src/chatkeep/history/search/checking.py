"""Checking the index against the text that it was built from."""

from collections.abc import AsyncIterator

import msgspec

from chatkeep.history.search.documents import read_documents
from chatkeep.history.search.invalidation import State
from chatkeep.history.search.segments import SEGMENT_COLUMNS, Builder, Segment, read_keys
from chatkeep.history.sessions.rows import POSITIONS_PER_SESSION, SessionRow
from chatkeep.history.time_slices import Pace
from chatkeep.model.errors import InvalidRequest
from chatkeep.storage import Database, Transaction


async def check_coverage(tx: Transaction, session: SessionRow) -> AsyncIterator[str]:
    spans = "SELECT 1 FROM search_spans WHERE search_spans.session = $1"
    [(lost,)] = await tx.fetch(
        "SELECT count(*) FROM messages WHERE position > $2 AND position <= $3 AND role IS NOT NULL "
        f"AND NOT EXISTS ({spans} AND position % {POSITIONS_PER_SESSION} BETWEEN first_seq AND last_seq)",
        *(session.number, session.origin, session.origin + session.indexed_seq),
    )
    if lost or session.indexed_seq > session.last_seq:
        yield "the search index lacks some of its messages"
    if session.title_segment and not await tx.fetch(f"{spans} AND segment = $2", session.number, session.title_segment):
        yield "the search index lacks its title"


async def check_segments(db: Database) -> AsyncIterator[str]:
    sql = f"SELECT owner, {SEGMENT_COLUMNS} FROM search_segments WHERE id > $1 ORDER BY id LIMIT 1"
    after = 0
    while True:
        async with db.reading() as tx:
            tx.expect_long_work()
            if (row := await tx.fetch_one(sql, after)) is None:
                return
            after = row[1]
            if not await _is_sound(tx, row[0], Segment(*row[1:])):
                yield f"search segment {after} disagrees with its messages"


async def _is_sound(tx: Transaction, owner_id: int, segment: Segment) -> bool:
    keys = (await read_keys(tx, owner_id, {segment.id: segment.documents}))[segment.id]
    if len(keys) != segment.size or segment.state != State.BUILT:  # Upkeep is about to rebuild any other.
        return len(keys) == segment.size
    pace = Pace()
    built = Builder(pace)
    try:
        async for document in read_documents(tx, owner_id, [position for _, position in keys], pace):
            await built.add(document)
    except (msgspec.DecodeError, UnicodeDecodeError, InvalidRequest):
        return False
    pages = await tx.fetch("SELECT last_term, body FROM search_pages WHERE segment = $1 ORDER BY last_term", segment.id)
    return (keys, segment.unindexed, list(map(tuple, pages))) == (built.keys, built.unindexed, await built.pages())
