"""The files that an export holds beside its messages."""

import contextlib
from collections.abc import AsyncIterator, Iterable

from chatkeep.history.accounts.ownership import OWNER_ID
from chatkeep.history.files.rows import FILE_COLUMNS, IS_LIVE, IS_USED, FileRow
from chatkeep.history.files.uploads import get_file
from chatkeep.history.time_slices import ENTRIES_PER_SLICE
from chatkeep.model.callers import Owner
from chatkeep.model.errors import NotFound
from chatkeep.storage import Database


async def visible_files(db: Database, owner: Owner, ids: Iterable[str]) -> AsyncIterator[FileRow]:
    """A message may name a file that its owner never had."""
    for file_id in sorted(ids):
        file = None
        with contextlib.suppress(NotFound):
            file = await get_file(db, owner, file_id)
        if file:
            yield file


async def unused_uploads(db: Database, owner: Owner) -> AsyncIterator[FileRow]:
    """Oldest first."""
    sql = (
        f"SELECT {FILE_COLUMNS} FROM files WHERE owner = {OWNER_ID} AND {IS_LIVE} AND expires_at IS NOT NULL "
        f"AND NOT {IS_USED} AND number > $3 ORDER BY number LIMIT {ENTRIES_PER_SLICE}"
    )
    after = 0
    while rows := await db.fetch(sql, owner.app, owner.user, after):
        for row in rows:
            yield (file := FileRow(*row))
            after = file.number
