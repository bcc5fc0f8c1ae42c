"""Running an export, as a stream of bytes."""

from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from chatkeep.history.files.inlining import all_with_files
from chatkeep.history.sessions.exporting import number_of, session_numbers
from chatkeep.history.time_slices import Pace
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.errors import Conflict, SessionNotFound
from chatkeep.model.transfer import JSON_LINES, Download, ExportFormat
from chatkeep.storage import Database
from chatkeep.transfer import archive, finetuning, markdown

_CHUNK_BYTES = 256 * limits.KIB


class _Format(NamedTuple):
    write_session: Callable[[Database, Owner, int], AsyncIterator[bytes]]
    media_type: str
    file_name: str
    opening: bytes = b""
    closing: Callable[[int], bytes] = lambda _: b""


_FORMATS = {
    "chatkeep": _Format(archive.write_session, JSON_LINES, "chatkeep.jsonl", archive.OPENING, archive.closing),
    "openai": _Format(finetuning.write_session, JSON_LINES, "openai.jsonl"),
    "markdown": _Format(markdown.write_session, "text/markdown", "chatkeep.md"),
}


async def export(db: Database, owner: Owner, session_id: str | None, format_name: ExportFormat) -> Download:
    """One session, or else all of the owner's, oldest first. A missing session is refused before any byte."""
    only = None if session_id is None else await number_of(db, owner, session_id)
    chosen = _FORMATS[format_name]

    async def numbers() -> AsyncIterator[int]:
        if only is not None:
            yield only
        else:
            async for number in session_numbers(db, owner):
                yield number

    async def chunks() -> AsyncIterator[bytes]:
        ready, sessions, pace = bytearray(chosen.opening), 0, Pace()
        async for number in numbers():
            await pace.rest_if_due()
            start: int | None = len(ready)
            try:
                async for segment in chosen.write_session(db, owner, number):
                    ready += segment
                    if len(ready) > _CHUNK_BYTES:
                        yield bytes(ready)
                        ready, start = bytearray(), None
                sessions += 1
            except SessionNotFound:
                if start is None:
                    raise Conflict("A session was deleted while it was being exported. Export again.") from None
                del ready[start:]
        yield bytes(ready + chosen.closing(sessions))

    return Download(chosen.media_type, chosen.file_name, all_with_files(db, owner, chunks()))
