"""Building segments, from the backlog and from segments that are small or out of date.

A segment is built outside any transaction. The write that stores it first checks, under the sessions' locks, what
has happened to them since, so any number of servers can index at once.
"""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from chatkeep.history.search.backlog import HAS_BACKLOG, PROGRESS_COLUMNS, Progress
from chatkeep.history.search.documents import Document, is_title, read_documents, session_of
from chatkeep.history.search.invalidation import State
from chatkeep.history.search.segments import (
    MAX_DOCUMENTS,
    MAX_WEIGHT,
    SEGMENT_COLUMNS,
    Builder,
    Segment,
    delete_segment,
    insert_segment,
    read_keys,
)
from chatkeep.history.sessions.rows import POSITIONS_PER_SESSION
from chatkeep.history.time_slices import Pace
from chatkeep.storage import Database, Transaction

_SESSIONS_PER_BATCH = 500
_SMALL_SEGMENTS_KEPT = 8
_MANY_ROWS = 1000
_SESSIONS = f"SELECT {PROGRESS_COLUMNS} FROM sessions WHERE owner + 0 = $1 AND number = ANY($2) ORDER BY number"


class _Overtaken(Exception):
    """Another indexer has done this work, or the owner has been erased."""


async def next_owner_with_work(db: Database, after: int) -> int | None:
    [owners] = await db.fetch(
        f"SELECT (SELECT owner FROM sessions WHERE owner > $1 AND {HAS_BACKLOG} ORDER BY owner LIMIT 1), "
        f"(SELECT owner FROM search_segments WHERE owner > $1 AND state > {State.BUILT:d} ORDER BY owner LIMIT 1)",
        after,
    )
    return min(filter(None, owners), default=None)


async def index_backlog(db: Database, owner_id: int, pace: Pace) -> bool:
    """Index one batch of the owner's backlog. Return whether more was waiting."""
    rows = await db.fetch(
        f"SELECT {PROGRESS_COLUMNS} FROM sessions WHERE owner = $1 AND {HAS_BACKLOG} ORDER BY number LIMIT $2",
        owner_id,
        _SESSIONS_PER_BATCH,
    )
    if not rows:
        return False
    batch = _Batch(db, owner_id, pace)
    has_more = await batch.take_backlog([Progress(*row) for row in rows])
    for segment in _worth_merging(await _segments(db, owner_id), batch.built):
        await batch.take_segment(segment)
    await batch.store()
    return has_more or len(rows) == _SESSIONS_PER_BATCH


async def rebuild_segments(
    db: Database, owner_id: int, pace: Pace, from_state: State = State.HAS_DELETED_TERMS
) -> None:
    for segment in await _segments(db, owner_id):
        if segment.state >= from_state:
            batch = _Batch(db, owner_id, pace)
            await batch.take_segment(segment)
            await batch.store()


async def _segments(db: Database, owner_id: int) -> list[Segment]:
    rows = await db.fetch(f"SELECT {SEGMENT_COLUMNS} FROM search_segments WHERE owner = $1 ORDER BY id", owner_id)
    return [Segment(*row) for row in rows]


def _worth_merging(segments: list[Segment], built: Builder) -> Iterable[Segment]:
    """A merge grows each segment by half or more, so a document is indexed only a few times."""
    small = [one for one in segments if one.size <= MAX_DOCUMENTS // 2 and one.weight <= MAX_WEIGHT // 2]
    if len(small) < _SMALL_SEGMENTS_KEPT:
        return
    for segment in sorted(small, key=lambda one: one.size):
        fits = built.size + segment.size <= MAX_DOCUMENTS and built.weight + segment.weight <= MAX_WEIGHT
        if fits and segment.size <= 2 * built.size:
            yield segment


class _Batch:
    def __init__(self, db: Database, owner_id: int, pace: Pace) -> None:
        self.built = Builder(pace)
        self._db, self._owner_id, self._pace = db, owner_id, pace
        self._seen: dict[int, Progress] = {}  # Each session, as it was before any of its documents was read.
        self._indexed_seqs: dict[int, int] = {}
        self._titles: dict[int, str | None] = {}  # The titles that were taken, as they were read.
        self._replaced: list[int] = []

    async def take_backlog(self, sessions: list[Progress]) -> bool:
        """Return whether some of it had to be left."""
        positions = list(islice(chain.from_iterable(session.backlog() for session in sessions), MAX_DOCUMENTS))
        async for document in read_documents(self._db, self._owner_id, positions, self._pace):
            await self._add(document)
            if self.built.weight >= MAX_WEIGHT:
                positions = positions[: positions.index(document.position) + 1]
                break
        for position in positions:
            number, seq = divmod(position, POSITIONS_PER_SESSION)
            if seq:
                self._indexed_seqs[number] = seq
            else:
                self._titles.setdefault(number)
        self._seen = {one.number: one for one in sessions if one.origin <= positions[-1]}
        return len(positions) < sum(session.backlog_size for session in sessions)

    async def take_segment(self, segment: Segment) -> None:
        self._replaced.append(segment.id)
        keys = await read_keys(self._db, self._owner_id, {segment.id: segment.documents})
        listed = sorted(position for _, position in keys[segment.id])
        for row in await self._db.fetch(_SESSIONS, self._owner_id, list(set(map(session_of, listed)))):
            self._seen.setdefault(row[0], Progress(*row))
        positions = []
        for position in listed:
            session = self._seen.get(session_of(position))
            if session is None or (is_title(position) and session.title_segment != segment.id):
                continue
            positions.append(position)
            if is_title(position):
                self._titles.setdefault(session.number)
        async for document in read_documents(self._db, self._owner_id, positions, self._pace):
            await self._add(document)

    async def _add(self, document: Document) -> None:
        if is_title(document.position):
            self._titles[session_of(document.position)] = document.text
        await self.built.add(document)

    async def store(self) -> None:
        pages = await self.built.pages()
        with contextlib.suppress(_Overtaken):
            await self._db.write(functools.partial(self._write, pages=pages))

    async def _write(self, tx: Transaction, pages: Sequence[tuple[str, str]]) -> None:
        if len(pages) + len(self._seen) > _MANY_ROWS:
            tx.expect_long_work()
        owner_id, seen = self._owner_id, self._seen
        if not await tx.fetch("SELECT 1 FROM owners WHERE id = $1 AND user_name IS NOT NULL FOR KEY SHARE", owner_id):
            raise _Overtaken
        now = {row[0]: Progress(*row) for row in await tx.fetch(f"{_SESSIONS} FOR UPDATE", owner_id, list(seen))}
        advanced = [(owner_id, number, seq) for number, seq in self._indexed_seqs.items() if number in now]
        if any(now[number].indexed_seq != seen[number].indexed_seq for _, number, _ in advanced):
            raise _Overtaken
        for replaced in self._replaced:
            if not await delete_segment(tx, owner_id, replaced):
                raise _Overtaken
        await tx.execute_many("UPDATE sessions SET indexed_seq = $3 WHERE owner = $1 AND number = $2", advanced)
        titles = {
            number
            for number, title in self._titles.items()
            if number in now and (now[number].title, now[number].title_segment) == (title, seen[number].title_segment)
        }
        if any(one.title_segment in self._replaced and one.number not in titles for one in now.values()):
            raise _Overtaken
        is_unchanged = titles == self._titles.keys() and all(
            number in now and now[number].edits == session.edits for number, session in seen.items()
        )
        segment = None
        if self.built.size:
            # Pages that may hold deleted text are never stored. The segment is scanned until it is rebuilt.
            segment = await insert_segment(tx, owner_id, self.built, pages if is_unchanged else None)
            await tx.execute_many(
                "INSERT INTO search_spans (owner, segment, session, first_seq, last_seq) VALUES ($1, $2, $3, $4, $5)",
                [(owner_id, segment, number, *seqs) for number, seqs in self._spans().items() if number in now],
            )
        if titles:
            await tx.apply(
                "UPDATE sessions SET title_segment = CASE WHEN title IS NOT NULL THEN CAST($3 AS BIGINT) END "
                "WHERE owner + 0 = $1 AND number = ANY($2)",
                *(owner_id, list(titles), segment),
            )

    def _spans(self) -> dict[int, tuple[int, int]]:
        spans: dict[int, tuple[int, int]] = {}
        for position in sorted(position for _, position in self.built.keys):
            number, seq = divmod(position, POSITIONS_PER_SESSION)
            spans[number] = (spans.get(number, (0, 0))[0] or seq, seq)
        return spans
