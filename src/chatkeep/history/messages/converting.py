"""A page of the current branch as plain messages of one format."""

import functools

from msgspec.json import encode

from chatkeep.formats.conversion import to_transcript
from chatkeep.formats.pairing import continues
from chatkeep.formats.registry import CODECS, decode
from chatkeep.history.messages.reading import cursor_at, read_entries
from chatkeep.history.sessions.rows import LONG_WORK_BYTES
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Entry, EntryQuery, TranscriptQuery, decode_entries
from chatkeep.model.pages import Page
from chatkeep.model.sessions import SessionRef
from chatkeep.sharing import in_thread
from chatkeep.storage import Database

_FIRST_LOOK_AHEAD = 4


async def read_transcript(db: Database, owner: Owner, ref: SessionRef, query: TranscriptQuery) -> bytes:
    """A page runs on past its limit to the end of an exchange, so that no call is parted from its result."""
    session, page = await read_entries(db, owner, ref, EntryQuery(query.limit, query.latest, cursor=query.cursor))
    entries, cursor, size = decode_entries(page.joined), page.next_cursor, len(page.joined)
    following, ahead, most = cursor, _FIRST_LOOK_AHEAD, len(entries) + limits.PAGE_ITEMS
    unrelated = None
    while following and not unrelated:
        _, page = await read_entries(db, owner, session.number, EntryQuery(ahead, cursor=following))
        further = decode_entries(page.joined)
        size, following, ahead = size + len(page.joined), page.next_cursor, min(4 * ahead, limits.PAGE_ITEMS)
        may_grow = size <= 2 * limits.PAGE_BYTES and len(entries) < most
        extend = functools.partial(_extend, entries, further, may_grow)
        unrelated = await in_thread(extend) if size > LONG_WORK_BYTES else extend()
    cursor = cursor_at(cursor, unrelated.seq) if cursor and unrelated else None

    def convert() -> bytes:
        return encode(Page(to_transcript(entries, CODECS[query.format]), cursor is not None, cursor))

    return await in_thread(convert) if size > LONG_WORK_BYTES // 4 else convert()


def _extend(entries: list[Entry], further: list[Entry], may_grow: bool) -> Entry | None:
    """Add those of `further` that belong with the page's edge. Return the first that does not."""
    if further and further[0].seq < entries[0].seq:
        for entry in reversed(further):
            if not may_grow or not continues(decode(entry)[-1], decode(entries[0])[0]):
                return entry
            entries.insert(0, entry)
        return None
    for entry in further:
        if not may_grow or not continues(decode(entries[-1])[-1], decode(entry)[0]):
            return entry
        entries.append(entry)
    return None
