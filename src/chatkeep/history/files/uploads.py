"""Uploading, listing and deleting files."""

import asyncio
import contextlib
import functools
import hashlib
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import IO

from msgspec.structs import replace

from chatkeep.formats.inline_files import id_of
from chatkeep.history.accounts.ownership import OWNER_ID, ensure_owner
from chatkeep.history.files.rows import (
    CHUNK_BYTES,
    FILE_COLUMNS,
    IS_LIVE,
    IS_USED,
    ITS_USES,
    FileRow,
    State,
    claim_id,
    insert_chunks,
    insert_file,
    lock_files,
)
from chatkeep.history.files.uses import GIVE_UP
from chatkeep.history.idempotency import change_once
from chatkeep.history.search.invalidation import note_named_file
from chatkeep.history.time_slices import let_others_write
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner, Scope
from chatkeep.model.errors import Conflict, Gone, InvalidRequest, NotFound, TooLarge, Unavailable
from chatkeep.model.files import NewUpload
from chatkeep.model.names import check_id
from chatkeep.sharing import in_thread
from chatkeep.storage import Database, Transaction

UPLOAD_LIFETIME = timedelta(days=1)

_BYTES_PER_WRITE = 16 * CHUNK_BYTES
_ARRIVING = f"number = $1 AND state = {State.ARRIVING:d}"


async def upload_file(db: Database, owner: Owner, new: NewUpload, quota: int) -> FileRow:
    """The chunks go in several writes, and the file appears with the last. `quota` is in MiB."""
    check_id(new.filename, "filename")
    check_id(new.purpose, "purpose")
    file_id, size = await in_thread(_measure, new.file)
    check_file_size(size)
    if not size:
        raise InvalidRequest("file cannot be empty.", "file")
    start = await asyncio.to_thread(_read_at, new.file, 0)

    async def begin(tx: Transaction) -> FileRow | tuple[int, int]:
        owner_id = await ensure_owner(tx, owner, exclusive=True)  # So the sum below is exact.
        if await lock_files(tx, owner_id, [file_id]):
            return await _hold(tx, owner, owner_id, file_id, new)
        await check_quota(tx, owner, {file_id: size}, quota)
        number = await insert_file(tx, owner_id, file_id, size, start, State.ARRIVING)
        assert number is not None
        return owner_id, number

    async def write(tx: Transaction, offset: int, content: bytes) -> FileRow | None:
        tx.expect_long_work()
        # An erasure waits for this lock, and then finds every chunk.
        if not await tx.fetch("SELECT 1 FROM owners WHERE id = $1 AND user_name IS NOT NULL FOR KEY SHARE", owner_id):
            raise Gone("The user was erased while the file was being uploaded.")
        if not await tx.fetch(f"SELECT 1 FROM files WHERE {_ARRIVING} FOR UPDATE", number):
            raise Gone("The upload took too long. Send the file again.")
        await insert_chunks(tx, owner_id, number, offset, content)
        if offset + len(content) < size:
            return None
        is_first = await claim_id(tx, owner_id, file_id)
        await tx.execute(f"{f'UPDATE files SET {IS_LIVE}' if is_first else GIVE_UP} WHERE {_ARRIVING}", number)
        return await _hold(tx, owner, owner_id, file_id, new)

    if isinstance(begun := await db.write(begin), FileRow):
        return begun
    (owner_id, number), offset, content = begun, 0, start
    try:
        while (stored := await db.write(functools.partial(write, offset=offset, content=content))) is None:
            await let_others_write()
            content = await asyncio.to_thread(_read_at, new.file, offset := offset + len(content))
            if not content:
                raise InvalidRequest("The file became shorter while it was being uploaded.", "file")
    except Exception:
        # Or else its chunks would take disk and quota until upkeep takes it for abandoned.
        with contextlib.suppress(Unavailable):
            await db.write(lambda tx: tx.execute(f"{GIVE_UP} WHERE {_ARRIVING}", number))
        raise
    return stored


def check_file_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise TooLarge(f"The file is too large; the limit is {limits.FILE_BYTES // limits.MIB} MiB.", "file")


def _measure(file: IO[bytes]) -> tuple[str, int]:
    file.seek(0)
    digest, size = hashlib.sha256(), 0
    while size <= limits.FILE_BYTES and (content := file.read(_BYTES_PER_WRITE)):
        digest.update(content)
        size += len(content)
    return id_of(digest), size


def _read_at(file: IO[bytes], offset: int) -> bytes:
    file.seek(offset)
    return file.read(_BYTES_PER_WRITE)


async def check_quota(reader: Database | Transaction, owner: Owner, sizes: Mapping[str, int], quota: int) -> None:
    """`sizes` are those of the files to add, by id. It does not bind a caller who may append anything anyway."""
    if Scope.APPEND in owner.scopes or not sizes:
        return
    others = f"owner = {OWNER_ID} AND state <> {State.UNUSED:d} AND NOT (id = ANY($3) AND {IS_LIVE})"
    sql = f"SELECT sum(size), count(*) FROM files WHERE {others}"
    [(taken, count)] = await reader.fetch(sql, owner.app, owner.user, list(sizes))
    if int(taken or 0) + sum(sizes.values()) + count * limits.KIB > quota * limits.MIB:  # A row has a cost of its own.
        raise TooLarge(f"This user's files would pass their quota of {quota} MiB. Delete some, or their chats.", "file")


async def _hold(tx: Transaction, owner: Owner, owner_id: int, file_id: str, new: NewUpload) -> FileRow:
    """A file that is in use keeps its name, since searches and contexts show it. Only a reader is told it."""
    nameless = f"owner = $1 AND id = $2 AND {IS_LIVE} AND filename IS NULL AND {IS_USED}"
    if await tx.fetch(f"SELECT 1 FROM files WHERE {nameless}", owner_id, file_id):
        await note_named_file(tx, owner_id, file_id)
    [row] = await tx.fetch(
        f"UPDATE files SET filename = CASE WHEN filename IS NOT NULL AND {IS_USED} THEN filename ELSE $3 END, "
        f"purpose = $4, expires_at = $5 WHERE owner = $1 AND id = $2 AND {IS_LIVE} RETURNING {FILE_COLUMNS}",
        *(owner_id, file_id, new.filename, new.purpose, times.from_now(UPLOAD_LIFETIME)),
    )
    return FileRow(*row) if Scope.READ in owner.scopes else replace(FileRow(*row), filename=new.filename)


def _visible_to(owner: Owner) -> str:
    """A file that only a graph's state holds needs the `private` scope."""
    is_public = f"expires_at IS NOT NULL OR EXISTS ({ITS_USES} AND NOT is_private)"
    return IS_LIVE if owner.shows_private else f"{IS_LIVE} AND ({is_public})"


async def get_file(reader: Database | Transaction, owner: Owner, file_id: str, lock: bool = False) -> FileRow:
    check_id(file_id, "file_id")
    rows = await reader.fetch(
        f"SELECT {FILE_COLUMNS} FROM files WHERE owner = {OWNER_ID} AND id = $3 AND {_visible_to(owner)}"
        + (" FOR UPDATE" if lock else ""),
        *(owner.app, owner.user, file_id),
    )
    if not rows:
        raise NotFound("This user has no such file.", "file_id")
    return FileRow(*rows[0])


async def find_visible(db: Database, owner: Owner, ids: Iterable[str]) -> list[FileRow]:
    sql = f"SELECT {FILE_COLUMNS} FROM files WHERE owner = {OWNER_ID} AND id = ANY($3) AND {_visible_to(owner)}"
    return [FileRow(*row) for row in await db.fetch(sql, owner.app, owner.user, list(ids))]


async def list_uploads(
    db: Database, owner: Owner, after: str | None, limit: int, is_backward: bool, purpose: str | None = None
) -> list[FileRow]:
    start = (await get_file(db, owner, after)).number if after else limits.LARGEST_INTEGER if is_backward else 0
    rows = await db.fetch(
        f"SELECT {FILE_COLUMNS} FROM files WHERE owner = {OWNER_ID} AND purpose = coalesce($5, purpose) "
        f"AND {_visible_to(owner)} "
        f"AND number {'<' if is_backward else '>'} $3 ORDER BY number {'DESC' if is_backward else ''} LIMIT $4",
        *(owner.app, owner.user, start, limit, purpose),
    )
    return [FileRow(*row) for row in rows]


async def delete_file(db: Database, owner: Owner, file_id: str, idempotency_key: str | None = None) -> None:
    async def write(tx: Transaction) -> None:
        file = await get_file(tx, owner, file_id, lock=True)
        if not await tx.execute(f"{GIVE_UP} WHERE number = $1 AND NOT {IS_USED}", file.number):
            raise Conflict("A message uses this file. It goes when its last message is deleted.", "file_id")

    await change_once(db, owner, idempotency_key, ("delete file", file_id), write)
