"""Answering a search: merge what the segments and the backlog propose, newest first, and confirm each.

It holds no snapshot while it works, since a long one would keep SQLite from emptying its log.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple
from weakref import WeakValueDictionary

from chatkeep.formats.chat import ROLES
from chatkeep.history.accounts.ownership import OWNER_ID, find_session, select_sessions
from chatkeep.history.search.backlog import HAS_BACKLOG, PROGRESS_COLUMNS, Progress
from chatkeep.history.search.documents import Document, Key, microseconds, read_documents, session_of
from chatkeep.history.search.indexer import index_backlog, rebuild_segments
from chatkeep.history.search.invalidation import State
from chatkeep.history.search.matching import Lookup, Matcher
from chatkeep.history.search.segments import SEGMENT_COLUMNS, Segment, propose, read_keys, role_term
from chatkeep.history.time_slices import Pace
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Int64
from chatkeep.model.errors import InvalidRequest, StoreError, Unavailable
from chatkeep.model.pages import Cursor, Page, RowId, decode_cursor
from chatkeep.model.search import Hit, SearchQuery
from chatkeep.model.sessions import DEFAULT_TITLE
from chatkeep.sharing import in_thread, take_lane
from chatkeep.storage import Database

_SMALL_BACKLOG = 200
_CATCH_UP_BATCH = 100  # Fewer documents than most batches take, so that a catch-up is rarely cut short.
_MOST_LOOKUPS = 8
_FIRST_SEGMENTS = 2
_SEGMENTS_PER_READ = 64
_KEYS_PER_READ = 512
_LONG_TEXT_CHARACTERS = 32 * limits.KIB

# So that searches which arrive together do not each index the same backlog.
_CATCHING_UP: WeakValueDictionary[tuple[Database, asyncio.AbstractEventLoop, int], asyncio.Lock] = WeakValueDictionary()


class _Cursor(Cursor, tag="f"):
    time: Int64
    position: RowId


class _SegmentGone(Exception):
    """Another segment has replaced it since the search began."""


class _Sources(NamedTuple):
    """Where an owner's documents are, as of one snapshot."""

    owner_id: int
    backlog: list[Progress]
    segments: list[Segment]
    sessions: set[int] | None  # The only ones that the query allows.

    @property
    def documents_to_scan(self) -> int:
        unusable = sum(segment.size for segment in self.segments if segment.needs_scanning)
        return unusable + sum(session.backlog_size for session in self.backlog)


async def run_search(db: Database, owner: Owner, query: SearchQuery) -> Page[Hit]:
    finder = _Finder(db, query)
    sources = await _find_sources(db, owner, query)
    if sources.documents_to_scan > _SMALL_BACKLOG:
        with contextlib.suppress(Unavailable):  # On a full disk, the answer is slower but the same.
            await _catch_up(db, sources)
        sources = await _find_sources(db, owner, query)
    while True:
        try:
            return await finder.find(sources)
        except _SegmentGone:
            earlier, sources = sources, await _find_sources(db, owner, query)
            if set(sources.segments) == set(earlier.segments):
                raise StoreError("The search index is damaged. Repair it with `chatkeep index --rebuild`.") from None


async def _catch_up(db: Database, sources: _Sources) -> None:
    pace = Pace()
    await take_lane()  # Before the lock, so that whoever has that can finish.
    async with _CATCHING_UP.setdefault((db, asyncio.get_running_loop(), sources.owner_id), asyncio.Lock()):
        for _ in range(1 + sources.documents_to_scan // _CATCH_UP_BATCH):  # Bounded, as writers may keep adding.
            if not await index_backlog(db, sources.owner_id, pace):
                break
        await rebuild_segments(db, sources.owner_id, pace, State.OUTDATED)


async def _find_sources(db: Database, owner: Owner, query: SearchQuery) -> _Sources:
    filters = {"id": query.session_id, "project": query.project}
    args = [value for value in filters.values() if value is not None]
    columns = [column for column, value in filters.items() if value is not None]
    allowed = " ".join(f"AND {column} = ${number}" for number, column in enumerate(columns, start=3))
    sessions, of_sessions = None, ""
    async with db.reading() as tx:
        if allowed:
            sessions = {number for (number,) in await select_sessions(tx, owner, "number", allowed, *args)}
            of_sessions = (
                "AND id IN (SELECT segment FROM search_spans WHERE session IN "
                f"(SELECT number FROM sessions WHERE owner = {OWNER_ID} {allowed}))"
            )
            if not sessions and query.session_id is not None:
                await find_session(tx, owner, query.session_id)  # A missing session is an error, as on every route.
        waiting = await select_sessions(
            tx, owner, PROGRESS_COLUMNS, f"AND {HAS_BACKLOG} {allowed} ORDER BY number", *args
        )
        rows = await tx.fetch(
            f"SELECT owner, {SEGMENT_COLUMNS} FROM search_segments WHERE owner = {OWNER_ID} {of_sessions}",
            *(owner.app, owner.user, *args),
        )
    backlog = [Progress(*row) for row in waiting]
    owner_id = backlog[0].owner if backlog else rows[0][0] if rows else 0
    return _Sources(owner_id, backlog, [Segment(*row[1:]) for row in rows], sessions)


class _Finder:
    def __init__(self, db: Database, query: SearchQuery) -> None:
        self._db, self._query, self._matcher, self._pace = db, query, Matcher(query.q), Pace()
        self._lookups = self._matcher.lookups()[:_MOST_LOOKUPS]
        self._role = "tool" if query.role == "function" else query.role  # The legacy name of the same role.
        if self._role is not None:
            if query.role not in ROLES:
                raise InvalidRequest(f"role must be one of: {', '.join(ROLES)}.", "role")
            self._lookups.append(Lookup(role_term(self._role), False))
        # A hit's key lies strictly between these.
        largest = limits.LARGEST_INTEGER
        self._low: Key = (microseconds(query.after) if query.after else -largest, largest)
        self._high: Key = (microseconds(query.before) if query.before else largest, 0)
        if query.cursor is not None:
            cursor = decode_cursor(query.cursor, _Cursor)
            self._high = min(self._high, (cursor.time, cursor.position))
        self._hits: list[Hit] = []
        self._last_hit = self._high

    async def find(self, sources: _Sources) -> Page[Hit]:
        """If this raises, it can be called with newer sources, and goes on from where it was."""
        hits = self._hits
        async for keys in self._candidates(sources):
            async for document in read_documents(self._db, sources.owner_id, (key[1] for key in keys), self._pace):
                if hit := await self._confirm(document):
                    if len(hits) == self._query.limit:
                        return Page(hits, True, _Cursor(*self._last_hit).encode())
                    hits.append(hit)
                    self._last_hit = document.key
            self._high = keys[-1]
        return Page(hits, False, None)

    async def _confirm(self, document: Document) -> Hit | None:
        if self._role not in (None, document.role):
            return None
        if len(document.text) > _LONG_TEXT_CHARACTERS:
            found = await in_thread(self._matcher.snippet, document.text)
        else:
            found = self._matcher.snippet(document.text)
        if found is None:
            return None
        names = (document.session_id, document.message_id, document.title or DEFAULT_TITLE)
        return Hit(*names, *found, document.role, document.created_at, document.is_current)

    async def _scan_backlog(self, sources: _Sources) -> list[Key]:
        positions = itertools.chain.from_iterable(session.backlog() for session in sources.backlog)
        documents = read_documents(self._db, sources.owner_id, positions, self._pace)
        return [document.key async for document in documents if await self._confirm(document)]

    def _allowed(self, keys: Iterable[Key], sessions: set[int] | None) -> Iterable[Key]:
        in_range = (key for key in keys if self._low < key < self._high)
        return in_range if sessions is None else (key for key in in_range if session_of(key[1]) in sessions)

    async def _candidates(self, sources: _Sources) -> AsyncIterator[list[Key]]:
        """Newest first. A segment is read only as far as is needed to know what comes next."""
        known = set(self._allowed(await self._scan_backlog(sources), None))
        segments = {one.id: one for one in sources.segments if one.oldest <= self._high[0]}
        # For each segment with more to offer, a key that is above all of it.
        ceilings = {one.id: (one.newest + 1, 0) for one in segments.values()}
        unread: dict[int, str] = {}
        reads = itertools.count()
        width, depth = _FIRST_SEGMENTS, self._query.limit + 1
        while True:
            ceilings = {segment: ceiling for segment, ceiling in ceilings.items() if ceiling > self._low}
            ceiling = max(ceilings.values(), default=self._low)
            certain = sorted((key for key in known if key > ceiling), reverse=True)
            known.difference_update(certain)
            while certain:
                yield certain[:depth]
                del certain[:depth]
                depth = min(2 * depth, _KEYS_PER_READ)  # Those were not enough, so many may fail to match.
            if not ceilings:
                return
            chosen = sorted(ceilings, key=ceilings.__getitem__, reverse=True)[:width]
            unopened = [segments[segment] for segment in chosen if segment not in unread]
            unread |= await propose(self._db, sources.owner_id, unopened, self._lookups, self._pace)
            offered = sum(len(unread[segment]) for segment in chosen)
            # A rare word needs many segments for a page, and a common one would be slow to read from many.
            width = max(_FIRST_SEGMENTS, min(_SEGMENTS_PER_READ, 2 * _KEYS_PER_READ * len(chosen) // (offered + 1)))
            is_first_read = next(reads) == 0
            if is_first_read and offered < depth <= _KEYS_PER_READ:
                continue  # Too few for a page, so they are read with those of the next segments.
            offering = [segment for segment in chosen if unread[segment]]
            count = _KEYS_PER_READ // max(len(offering), _FIRST_SEGMENTS)
            count = min(count, depth + 1) if is_first_read else count
            await self._pace.rest_if_due()
            wanted = {segment: unread[segment][:count] for segment in offering}
            keys = await read_keys(self._db, sources.owner_id, wanted)
            if any(len(keys[segment]) < len(wanted[segment]) for segment in wanted):
                raise _SegmentGone
            for segment in chosen:
                known.update(self._allowed(keys.get(segment, ()), sources.sessions))
                unread[segment] = unread[segment][count:]
                if unread[segment]:
                    ceilings[segment] = keys[segment][-1]
                else:
                    del ceilings[segment]
            await self._pace.rest_if_due()
