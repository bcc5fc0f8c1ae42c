"""Running an export, as a stream of bytes."""

from collections.abc import AsyncIterator

from chatkeep.history.files.inlining import all_with_files
from chatkeep.history.sessions.exporting import number_of, session_numbers
from chatkeep.history.time_slices import Pace
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.errors import Conflict, SessionNotFound
from chatkeep.model.transfer import Download, ExportFormat
from chatkeep.storage import Database
from chatkeep.transfer.archive import ArchiveWriter
from chatkeep.transfer.finetuning import FineTuningWriter
from chatkeep.transfer.markdown import MarkdownWriter
from chatkeep.transfer.writer import Writer

_CHUNK_BYTES = 256 * limits.KIB
_WRITERS: dict[ExportFormat, type[Writer]] = {
    "chatkeep": ArchiveWriter,
    "openai": FineTuningWriter,
    "markdown": MarkdownWriter,
}


async def export(db: Database, owner: Owner, session_id: str | None, format_name: ExportFormat) -> Download:
    """One session, or else all of the owner's, oldest first. A missing session is refused before any byte."""
    only = None if session_id is None else await number_of(db, owner, session_id)
    writer = _WRITERS[format_name](db, owner)

    async def numbers() -> AsyncIterator[int]:
        if only is not None:
            yield only
        else:
            async for number in session_numbers(db, owner):
                yield number

    async def chunks() -> AsyncIterator[bytes]:
        ready, pace = bytearray(), Pace()
        async for segment in writer.opening(is_whole_user=only is None):
            ready += segment
            if len(ready) > _CHUNK_BYTES:
                yield bytes(ready)
                ready = bytearray()
        async for number in numbers():
            await pace.rest_if_due()
            start: int | None = len(ready)
            try:
                async for segment in writer.session(number):
                    ready += segment
                    if len(ready) > _CHUNK_BYTES:
                        yield bytes(ready)
                        ready, start = bytearray(), None
            except SessionNotFound:
                if start is None:
                    raise Conflict("A session was deleted while it was being exported. Export again.") from None
                del ready[start:]
        yield bytes(ready + writer.closing())

    return Download(writer.media_type, writer.file_name, all_with_files(db, owner, chunks()))
