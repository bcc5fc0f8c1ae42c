"""Checking files against their ids and their uses."""

import contextlib
import hashlib
from collections.abc import AsyncIterator

from chatkeep.formats.inline_files import id_of
from chatkeep.history.files.rows import FILE_COLUMNS, IS_LIVE, IS_USED, FileRow, read_chunks
from chatkeep.model.errors import Gone
from chatkeep.storage import Database, Transaction

_IS_OF_USE = "files.owner = file_uses.owner AND files.id = file_uses.file"


async def check_uses(tx: Transaction) -> AsyncIterator[str]:
    lacking = f"NOT EXISTS (SELECT 1 FROM files WHERE {_IS_OF_USE} AND {IS_LIVE})"
    is_kept = "owner IN (SELECT id FROM owners WHERE user_name IS NOT NULL)"
    for (number,) in await tx.fetch(f"SELECT DISTINCT session FROM file_uses WHERE {lacking} AND {is_kept}"):
        yield f"session {number}: a file that it uses is missing"
    unnoted = "EXISTS (SELECT 1 FROM sessions WHERE number = session AND NOT has_files)"
    for (number,) in await tx.fetch(f"SELECT DISTINCT session FROM file_uses WHERE {unnoted}"):
        yield f"session {number}: has_files disagrees with its messages"
    unused = f"{IS_LIVE} AND expires_at IS NULL AND NOT {IS_USED}"
    for (number,) in await tx.fetch(f"SELECT number FROM files WHERE {unused}"):
        yield f"file {number}: nothing uses it"
    stray = "NOT EXISTS (SELECT 1 FROM files WHERE number = file AND files.owner = file_chunks.owner)"
    for (number,) in await tx.fetch(f"SELECT DISTINCT file FROM file_chunks WHERE {stray}"):
        yield f"file {number}: file_chunks has rows of it, but it is missing or has another owner"


async def check_contents(db: Database) -> AsyncIterator[str]:
    live, after = f"SELECT {FILE_COLUMNS} FROM files WHERE {IS_LIVE} AND number", 0
    [(last,)] = await db.fetch("SELECT coalesce(max(number), 0) FROM files")  # Writers could outrun it for ever.
    while rows := await db.fetch(f"{live} > $1 AND number <= $2 ORDER BY number LIMIT 100", after, last):
        for file in (FileRow(*row) for row in rows):
            digest, size, after = hashlib.sha256(), 0, file.number
            with contextlib.suppress(Gone):
                async for content in read_chunks(db, file):
                    digest.update(content)
                    size += len(content)
            if (id_of(digest), size) != (file.id, file.size) and await db.fetch(f"{live} = $1", file.number):
                yield f"file {file.number}: its bytes are damaged"
