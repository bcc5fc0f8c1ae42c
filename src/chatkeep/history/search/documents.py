"""Reading titles and messages as documents, a little at a time."""

from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple

from chatkeep.history.search.file_texts import read_file_texts
from chatkeep.history.search.searchable import read_searchable
from chatkeep.history.sessions.rows import LONG_WORK_BYTES, POSITIONS_PER_SESSION
from chatkeep.history.time_slices import Pace
from chatkeep.model import limits
from chatkeep.sharing import in_thread
from chatkeep.storage import Database, Row, Transaction

# Hits come in descending order of this: microseconds since 1970, then position.
Key = tuple[int, int]

_DOCUMENTS_PER_READ = 128
_SMALL_ENTRY_BYTES = 32 * limits.KIB
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

# Here and elsewhere, `owner + 0` keeps a planner from walking all of the owner's rows instead of using their keys.
_TITLES = (
    f"SELECT number * {POSITIONS_PER_SESSION}, id, title, created_at FROM sessions "
    "WHERE owner + 0 = $1 AND number = ANY($2) AND title IS NOT NULL"
)
_MESSAGES = (
    "SELECT position, (SELECT sessions.id FROM sessions WHERE number = session), "
    "(SELECT title FROM sessions WHERE number = session), place, "
    f"CASE WHEN length(entry) <= {_SMALL_ENTRY_BYTES} THEN entry END "
    "FROM messages WHERE owner = $1 AND position = ANY($2) AND role IS NOT NULL"
)


class Document(NamedTuple):
    position: int
    session_id: str
    title: str | None
    message_id: str | None
    role: str | None
    is_current: bool
    created_at: str
    text: str

    @property
    def key(self) -> Key:
        return microseconds(datetime.fromisoformat(self.created_at)), self.position


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def session_of(position: int) -> int:
    return position // POSITIONS_PER_SESSION


def is_title(position: int) -> bool:
    return position % POSITIONS_PER_SESSION == 0


async def read_documents(
    reader: Database | Transaction, owner_id: int, positions: Iterable[int], pace: Pace
) -> AsyncIterator[Document]:
    """In the order given, leaving out what has been deleted."""
    remaining = iter(positions)
    while batch := list(islice(remaining, _DOCUMENTS_PER_READ)):
        numbers = [session_of(position) for position in batch if is_title(position)]
        rows: dict[int, Row] = {}
        for sql, keys in ((_TITLES, numbers), (_MESSAGES, [at for at in batch if not is_title(at)])):
            if keys:
                rows.update((row[0], row) for row in await reader.fetch(sql, owner_id, keys))
        for row in filter(None, map(rows.get, batch)):
            await pace.rest_if_due()
            if is_title(row[0]):
                position, session_id, title, created_at = row
                yield Document(position, session_id, title, None, None, True, created_at, title)
                continue
            position, session_id, title, place, entry = row
            # A deleted session's messages outlast its row for a moment.
            if session_id is not None and (entry := entry or await _read_large(reader, owner_id, position)):
                is_long = len(entry) > LONG_WORK_BYTES // 4
                message_id, role, created_at, text, media = (
                    await in_thread(read_searchable, entry) if is_long else read_searchable(entry)
                )
                if media:
                    of_files = await read_file_texts(reader, owner_id, session_of(position), message_id, media, pace)
                    text = "\n".join(filter(None, [text, *of_files]))
                yield Document(position, session_id, title, message_id, role, place is not None, created_at, text)


async def _read_large(reader: Database | Transaction, owner_id: int, position: int) -> bytes | None:
    sql = "SELECT entry FROM messages WHERE owner = $1 AND position = $2"
    rows: Sequence[Row] = await reader.fetch(sql, owner_id, position)
    return rows[0][0] if rows else None
