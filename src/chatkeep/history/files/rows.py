"""A file's row, and its bytes in chunks."""

import codecs
import secrets
from collections.abc import AsyncIterator, Iterable, Mapping
from enum import IntEnum

from msgspec import Struct

from chatkeep.formats.message import UNKNOWN_MEDIA_TYPE
from chatkeep.history.accounts.ownership import OWNER_ID
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner
from chatkeep.model.errors import Gone
from chatkeep.model.files import PLAIN_TEXT
from chatkeep.storage import Database, Transaction

CHUNK_BYTES = 192 * limits.KIB  # A multiple of three, so that each chunk can be put in base64 alone.

_CHUNKS_PER_READ = 8
# Only these are ever served under their own type. Each has its mark at the start, or after four or eight bytes.
_SIGNATURES = {
    (0, b"\x89PNG\r\n\x1a\n"): "image/png",
    (0, b"\xff\xd8\xff"): "image/jpeg",
    (0, b"GIF8"): "image/gif",
    (8, b"WEBP"): "image/webp",
    (0, b"%PDF-"): "application/pdf",
    (8, b"WAVE"): "audio/wav",
    (0, b"ID3"): "audio/mpeg",
    (0, b"\xff\xfb"): "audio/mpeg",
    (0, b"OggS"): "audio/ogg",
    (4, b"ftypisom"): "video/mp4",
    (4, b"ftypmp4"): "video/mp4",
}


class State(IntEnum):
    LIVE = 0
    ARRIVING = 1  # An upload whose chunks are still being written.
    UNUSED = 2  # Out of reach. Upkeep removes it, a few chunks at a time.


class FileRow(Struct, gc=False):
    number: int
    owner: int
    id: str
    size: int
    media_type: str
    created_at: str
    filename: str | None  # Like `purpose`, only for an upload. A message has the name of its own file.
    purpose: str | None
    expires_at: str | None
    link_secret: str


FILE_COLUMNS = ", ".join(FileRow.__struct_fields__)
IS_LIVE = f"state = {State.LIVE:d}"
ITS_USES = "SELECT 1 FROM file_uses WHERE file_uses.owner = files.owner AND file = files.id"
IS_USED = f"EXISTS ({ITS_USES})"


def media_type_of(start: bytes) -> str:
    """From the bytes alone. HTML and SVG are plain text."""
    for (offset, signature), media_type in _SIGNATURES.items():
        if start.startswith(signature, offset):
            return media_type
    try:
        return UNKNOWN_MEDIA_TYPE if "\0" in codecs.getincrementaldecoder("utf-8")().decode(start) else PLAIN_TEXT
    except UnicodeDecodeError:
        return UNKNOWN_MEDIA_TYPE


async def insert_file(
    tx: Transaction, owner_id: int, file_id: str, size: int, start: bytes, state: State
) -> int | None:
    """Return its number, or None if it is to be live and the owner has it already."""
    row = await tx.fetch_one(
        "INSERT INTO files (owner, id, size, media_type, created_at, link_secret, state) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING RETURNING number",
        *(owner_id, file_id, size, media_type_of(start[:CHUNK_BYTES]), times.now(), secrets.token_hex(16), int(state)),
    )
    return int(row[0]) if row else None


async def insert_chunks(tx: Transaction, owner_id: int, number: int, offset: int, content: bytes) -> None:
    for start in range(0, len(content), CHUNK_BYTES):
        await tx.execute(
            "INSERT INTO file_chunks (owner, file, part, content) VALUES ($1, $2, $3, $4)",
            *(owner_id, number, (offset + start) // CHUNK_BYTES, content[start : start + CHUNK_BYTES]),
        )


async def lock_files(tx: Transaction, owner_id: int, ids: Iterable[str]) -> set[str]:
    """Return the ids of those that are live. They stay so until the commit."""
    sql = f"SELECT id FROM files WHERE owner = $1 AND id = ANY($2) AND {IS_LIVE} ORDER BY id FOR UPDATE"
    return {row[0] for row in await tx.fetch(sql, owner_id, list(ids))}


async def claim_id(tx: Transaction, owner_id: int, file_id: str) -> bool:
    """True: no live file has this id, and nobody else can make one until the commit. False: one has, and is locked."""
    while not await lock_files(tx, owner_id, [file_id]):
        # Only an insert waits for a row that is not committed yet. Later ones wait for this, even once it is deleted.
        if number := await insert_file(tx, owner_id, file_id, 0, b"", State.LIVE):
            await tx.execute("DELETE FROM files WHERE number = $1", number)
            return True
    return False


async def store_files(tx: Transaction, owner_id: int, files: Mapping[str, bytes]) -> None:
    """Store those that the owner lacks. The caller records their uses in the same transaction."""
    if sum(map(len, files.values())) > limits.MIB:
        tx.expect_long_work()
    lacking = set(files)
    while lacking and (lacking := lacking - await lock_files(tx, owner_id, lacking)):
        for file_id in sorted(lacking):
            content = files[file_id]
            # Without a number, another writer got there first, and its file is locked on the next round.
            if number := await insert_file(tx, owner_id, file_id, len(content), content, State.LIVE):
                await insert_chunks(tx, owner_id, number, 0, content)
                lacking.remove(file_id)


async def find_files(db: Database, owner: Owner, ids: Iterable[str], even_unused: bool = False) -> dict[str, FileRow]:
    """`even_unused` is for a message that was read just before it was deleted."""
    states = f"state <> {State.ARRIVING:d} ORDER BY state DESC" if even_unused else IS_LIVE
    sql = f"SELECT {FILE_COLUMNS} FROM files WHERE owner = {OWNER_ID} AND id = ANY($3) AND {states}"
    return {row[2]: FileRow(*row) for row in await db.fetch(sql, owner.app, owner.user, list(ids))}


async def read_chunks(db: Database, file: FileRow, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
    """The bytes from `start` up to `end`. No snapshot is held, since a file never changes."""
    end = file.size if end is None else end
    while start < end:
        first = start // CHUNK_BYTES
        count = min(_CHUNKS_PER_READ, (end - 1) // CHUNK_BYTES + 1 - first)
        rows = await db.fetch(
            "SELECT content FROM file_chunks WHERE owner = $1 AND file = $2 AND part >= $3 AND part < $4 ORDER BY part",
            *(file.owner, file.number, first, first + count),
        )
        if len(rows) < count:
            raise Gone("A file was deleted while it was being read.")
        offset = first * CHUNK_BYTES
        yield b"".join(row[0] for row in rows)[start - offset : end - offset]
        start = offset + count * CHUNK_BYTES
