"""Putting files back into stored JSON, on its way out."""

from collections.abc import AsyncIterator, Collection

from chatkeep.context.named_files import NamedFile, as_named, is_sent_as_text
from chatkeep.formats.inline_files import as_links, has_marker, marker_for, markers_in, spell
from chatkeep.history.files.rows import find_files, read_chunks
from chatkeep.history.files.uploads import find_visible
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.files import FileMode
from chatkeep.storage import Database


async def with_files(db: Database, owner: Owner, text: bytes) -> AsyncIterator[bytes]:
    """The text as it was sent, in parts, so that its files are never all in memory."""
    markers, done = markers_in(text), 0
    files = await find_files(db, owner, {one.file_id for one in markers}, even_unused=True) if markers else {}
    for marker in markers:
        file = files.get(marker.file_id)
        if file is not None and file.size == marker.size:  # Otherwise it is a caller's own text.
            yield text[done : marker.start]
            async for content in read_chunks(db, file):
                yield spell(content, marker.spelling)
            done = marker.end
    yield text[done:]


async def all_with_files(
    db: Database, owner: Owner, texts: AsyncIterator[bytes], mode: FileMode = "inline"
) -> AsyncIterator[bytes]:
    """No marker may span two of the texts."""
    async for text in texts:
        async for part in with_files(db, owner, as_links(text) if mode == "links" else text):
            yield part


async def inlined(db: Database, owner: Owner, text: bytes) -> bytes:
    return b"".join([part async for part in with_files(db, owner, text)]) if has_marker(text) else text


async def find_named(db: Database, owner: Owner, ids: Collection[str]) -> dict[str, NamedFile]:
    """What a context needs of the files that its messages name. Only plain text is loaded."""
    named, room = {}, limits.PAGE_BYTES
    for file in await find_visible(db, owner, ids):
        text = None
        if is_sent_as_text(file.media_type, file.size) and file.size <= room:
            text = b"".join([content async for content in read_chunks(db, file)])
            room -= file.size
        named[file.id] = as_named(file.media_type, file.filename, marker_for(file.id, file.size), text)
    return named
