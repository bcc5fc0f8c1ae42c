"""Reading back along a branch until its context is known.

It reads no store itself, so the server and a client with its own counter build the same context from the same pages.
"""

from collections.abc import Awaitable, Callable

from chatkeep.context.window import ContextRequest, build_window
from chatkeep.model import limits
from chatkeep.model.context import Context, ContextSource
from chatkeep.model.entries import Entry
from chatkeep.sharing import in_thread

# Given a cursor and a size, returns the entries before it, oldest first, and the next cursor.
PageReader = Callable[[str, int], Awaitable[tuple[list[Entry], str | None]]]

FIRST_PAGE_ITEMS = 32
_LONG_WORK_BYTES = 64 * limits.KIB


async def fit_context(source: ContextSource, read_page: PageReader, request: ContextRequest) -> Context:
    leading_seq = source.leading[-1].seq if source.leading else 0
    entries, cursor = source.latest, source.next_cursor
    size = _weigh(entries)
    beside = _weigh([*source.leading, *filter(None, (source.opening, source.task))])
    beside += len(source.summary.content if source.summary else "")
    while True:
        may_read_on = size <= 2 * limits.PAGE_BYTES
        arguments = (source, request, entries, cursor is None, may_read_on)
        is_long = size + beside > _LONG_WORK_BYTES
        found = await in_thread(build_window, *arguments) if is_long else build_window(*arguments)
        if isinstance(found, Context):
            return found
        while cursor is not None and len(entries) < found and size <= 2 * limits.PAGE_BYTES:
            page, cursor = await read_page(cursor, min(found - len(entries), limits.PAGE_ITEMS))
            if page and page[0].seq <= leading_seq:
                page, cursor = [entry for entry in page if entry.seq > leading_seq], None
            entries, size = page + entries, size + _weigh(page)


def _weigh(entries: list[Entry]) -> int:
    return sum(len(entry.message) for entry in entries)
