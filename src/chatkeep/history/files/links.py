"""Addresses that serve one file for a while, with no credential. Each file has a secret of its own to sign them."""

import hmac
import re
import time

from chatkeep.history.files.rows import FILE_COLUMNS, IS_LIVE, FileRow
from chatkeep.model.errors import NotFound
from chatkeep.storage import Database

_TOKEN = re.compile(r"([0-9]{1,18})\.([0-9]{1,12})\.[0-9a-f]{32}")


def sign(file: FileRow, expires_at: int) -> str:
    signature = hmac.new(file.link_secret.encode(), str(expires_at).encode(), "sha256").hexdigest()[:32]
    return f"{file.number}.{expires_at}.{signature}"


async def follow_link(db: Database, token: str) -> FileRow:
    if (found := _TOKEN.fullmatch(token)) and int(found[2]) > time.time():
        is_owned = "EXISTS (SELECT 1 FROM owners WHERE owners.id = owner AND user_name IS NOT NULL)"
        sql = f"SELECT {FILE_COLUMNS} FROM files WHERE number = $1 AND {IS_LIVE} AND {is_owned}"
        for row in await db.fetch(sql, int(found[1])):
            if hmac.compare_digest(sign(file := FileRow(*row), int(found[2])), token):
                return file
    raise NotFound("This link has expired, or its file has been deleted.")
