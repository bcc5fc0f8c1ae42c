"""The current branch parsed, a page at a time, so that no session is too long to read."""

from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace

from chatkeep.formats.message import Message
from chatkeep.formats.pairing import join_fragments, paired, start_of_last_exchange
from chatkeep.formats.registry import decode_all
from chatkeep.formats.transcript import EntryParser, ParsedEntry, join_parallel_calls
from chatkeep.history.messages.reading import cursor_from, read_entries
from chatkeep.history.sessions.rows import LONG_WORK_BYTES
from chatkeep.history.time_slices import ENTRIES_PER_SLICE, give_way
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.entries import EntryPage, EntryQuery, decode_entries
from chatkeep.model.sessions import Session, SessionRef
from chatkeep.sharing import in_thread
from chatkeep.storage import Database

_WHOLE_PAGE = EntryQuery(limit=limits.PAGE_ITEMS)  # Most sessions take one read.
PACED_PAGE = EntryQuery(limit=ENTRIES_PER_SLICE)


class Transcript:
    def __init__(self, db: Database, owner: Owner, session: Session, first_page: EntryPage, is_backward: bool) -> None:
        self.session = session
        self._db = db
        self._owner = owner
        self._first_page = first_page
        self._is_backward = is_backward

    async def runs(self) -> AsyncIterator[list[Message]]:
        """Whole messages, oldest first, with their calls and results paired. A framework's summaries are left out."""
        held: list[Message] = []  # The last exchange, which may go on in the next page.
        held_bytes = 0
        async for page in self.stored_pages():
            is_long = len(page.joined) > LONG_WORK_BYTES
            messages = held + (await in_thread(_decode_page, page) if is_long else _decode_page(page))
            cut = start_of_last_exchange(messages)
            held_bytes = 0 if cut else held_bytes + len(page.joined)
            if page.next_cursor is None or held_bytes > limits.PAGE_BYTES:
                cut = len(messages)
            held = messages[cut:]
            yield paired(join_fragments(messages[:cut]))

    async def pages(self) -> AsyncIterator[list[ParsedEntry]]:
        """As the dialects show them."""
        parse = EntryParser().parse
        held: list[ParsedEntry] = []  # Calls at a page's far edge, whose siblings may be on the next page.
        held_bytes = 0
        async for page in self.stored_pages():
            if len(page.joined) > LONG_WORK_BYTES:
                entries = await in_thread(parse, page.joined, page.has_other_formats)
            else:
                entries = parse(page.joined, page.has_other_formats)
            if held:
                entries = join_parallel_calls(entries + held if self._is_backward else held + entries)
            edge = 0 if self._is_backward else -1
            held_bytes = held_bytes + len(page.joined) if len(entries) == 1 else 0  # Calls can fill page after page.
            may_go_on = page.next_cursor and held_bytes <= limits.PAGE_BYTES
            held = [entries.pop(edge)] if may_go_on and entries and entries[edge].is_lone_call else []
            yield entries

    async def stored_pages(self) -> AsyncIterator[EntryPage]:
        page = self._first_page
        while True:
            yield page
            if page.next_cursor is None:
                return
            await give_way()
            query = replace(PACED_PAGE, cursor=page.next_cursor)
            _, page = await read_entries(self._db, self._owner, self.session.number, query)


def _decode_page(page: EntryPage) -> list[Message]:
    return [message for message in decode_all(decode_entries(page.joined)) if not message.is_summary]


async def open_transcript(
    db: Database, owner: Owner, ref: SessionRef, first_page: EntryQuery = _WHOLE_PAGE
) -> Transcript:
    session, page = await read_entries(db, owner, ref, first_page)
    return Transcript(db, owner, session.public(), page, first_page.latest is not None)


async def take_entries(
    db: Database,
    owner: Owner,
    ref: SessionRef,
    count: int,
    select: Callable[[list[ParsedEntry]], list[ParsedEntry]],
    newest: bool = False,
) -> AsyncIterator[list[ParsedEntry]]:
    """The oldest or newest `count` of the entries that `select` keeps, oldest first, in pages to relay."""
    session, page = await read_entries(db, owner, ref, EntryQuery(latest=count) if newest else EntryQuery(count))
    if newest:
        found = first_seq = 0
        async for entries in Transcript(db, owner, session.public(), page, is_backward=True).pages():
            kept = select(entries)[found - count :]
            if not found and (len(kept) == count or page.next_cursor is None):
                yield kept
                return
            found, first_seq = found + len(kept), kept[0].seq if kept else first_seq
            if found == count:
                break
        if not found:
            return
        # They span pages, which together may not fit in memory, so they are read again from the first.
        count = found
        _, page = await read_entries(db, owner, session.number, EntryQuery(cursor=cursor_from(session, first_seq)))
    async for entries in Transcript(db, owner, session.public(), page, is_backward=False).pages():
        kept = select(entries)[:count]
        yield kept
        if not (count := count - len(kept)):
            return
