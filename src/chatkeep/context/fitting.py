"""Reading back along a branch until its context is known.

It reads no store itself, so the server and a client with its own counter build the same context from the same pages.
"""

from collections.abc import Awaitable, Callable, Collection

from chatkeep.context.named_files import NamedFile
from chatkeep.context.window import ContextRequest, build_window
from chatkeep.formats.inline_files import named_ids_in
from chatkeep.model import limits
from chatkeep.model.context import Context, ContextSource
from chatkeep.model.entries import Entry
from chatkeep.sharing import in_thread

# Given a cursor and a size, returns the entries before it, oldest first, and the next cursor.
PageReader = Callable[[str, int], Awaitable[tuple[list[Entry], str | None]]]
FileFinder = Callable[[Collection[str]], Awaitable[dict[str, NamedFile]]]

FIRST_PAGE_ITEMS = 32
_LONG_WORK_BYTES = 64 * limits.KIB


async def fit_context(
    source: ContextSource, read_page: PageReader, find_files: FileFinder, request: ContextRequest
) -> Context:
    leading_seq = source.leading[-1].seq if source.leading else 0
    entries, cursor = source.latest, source.next_cursor
    size = _weigh(entries)
    others = [*source.leading, *filter(None, (source.opening, source.task))]
    beside = _weigh(others)
    beside += len(source.summary.content if source.summary else "")
    while True:
        if named := named_ids_in(b"".join([entry.message for entry in others + entries])) - request.files.keys():
            found_files = await find_files(named)
            beside += sum(len(file.text or "") for file in found_files.values())
            request = request._replace(files={**request.files, **dict.fromkeys(named), **found_files})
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
