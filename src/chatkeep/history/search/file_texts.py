"""What search reads of a message's files: an upload's name, and the start of plain text.

A stored file counts only through the message's own use of it. So a message that named an id before that was uploaded
keeps the text that it was indexed with.
"""

import base64
from collections.abc import Sequence

from chatkeep.formats.message import Media
from chatkeep.formats.traits import file_id_of
from chatkeep.history.files.rows import CHUNK_BYTES, IS_LIVE, media_type_of
from chatkeep.history.search.searchable import without_data_urls
from chatkeep.history.time_slices import Pace
from chatkeep.model.files import PLAIN_TEXT
from chatkeep.storage import Database, Row, Transaction

_TEXT_FILES_PER_MESSAGE = 5
_CHUNK_CHARACTERS = CHUNK_BYTES // 3 * 4

_USED_FILES = (
    "SELECT files.id, number, media_type, filename FROM file_uses JOIN files "
    f"ON files.owner = $1 AND files.id = file_uses.file AND {IS_LIVE} "
    "WHERE file_uses.owner + 0 = $1 AND session = $2 AND message_id = $3 AND NOT is_private"
)
_FIRST_CHUNK = "SELECT content FROM file_chunks WHERE owner = $1 AND file = $2 AND part = 0"


async def read_file_texts(
    reader: Database | Transaction, owner_id: int, session: int, message_id: str, media: Sequence[Media], pace: Pace
) -> list[str]:
    ids = list(map(file_id_of, media))
    used: Sequence[Row] = await reader.fetch(_USED_FILES, owner_id, session, message_id) if any(ids) else ()
    files = {row[0]: row[1:] for row in used}
    names: list[str] = []
    starts: dict[str, bytes] = {}  # By id or by base64, so that a repeated file counts once.
    for one, file_id in zip(media, ids, strict=True):
        await pace.rest_if_due()
        has_room = len(starts) < _TEXT_FILES_PER_MESSAGE
        if file_id is not None and file_id in files:
            number, media_type, filename = files[file_id]
            if filename and not one.data:  # The same bytes may have been uploaded under an unrelated name.
                names.append(filename)
            if has_room and media_type == PLAIN_TEXT and file_id not in starts:
                starts[file_id] = b"".join(row[0] for row in await reader.fetch(_FIRST_CHUNK, owner_id, number))
        elif has_room and file_id is None and one.data and (start := _start_of_text(one.data)):
            starts[one.data] = start
    return [*names, *(without_data_urls(start.decode("utf-8-sig", "ignore")) for start in starts.values())]


def _start_of_text(data: str) -> bytes | None:
    """For base64 that stayed in its message: it is tiny, or has line breaks or no padding."""
    try:
        start = base64.b64decode("".join(data[: 2 * _CHUNK_CHARACTERS].split())[:_CHUNK_CHARACTERS] + "==")
    except ValueError:
        return None
    return start if media_type_of(start) == PLAIN_TEXT else None
