"""What a person is shown of a message's files. No file's bytes are loaded."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from chatkeep.formats.inline_files import ids_in
from chatkeep.formats.message import Media
from chatkeep.formats.traits import file_id_of
from chatkeep.history.files.rows import FileRow, find_files
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Entry
from chatkeep.storage import Database

_NAME_CHARACTERS = 200
_UNITS = (("MiB", limits.MIB), ("KiB", limits.KIB))


class Attachment(NamedTuple):
    filename: str | None
    media_type: str
    size: int | None  # None: its bytes are elsewhere.
    file: FileRow | None

    @property
    def label(self) -> str:
        name = self.filename or self.media_type[:_NAME_CHARACTERS]
        return name if self.size is None else f"{name} ({_short_size(self.size)})"


async def find_files_of(db: Database, owner: Owner, entries: Iterable[Entry]) -> dict[str, FileRow]:
    ids = {file_id for entry in entries for file_id in ids_in(bytes(entry.message))}
    return await find_files(db, owner, ids) if ids else {}


def attachment_of(media: Media, files: Mapping[str, FileRow]) -> Attachment:
    if (file := files.get(file_id_of(media) or "")) is None:
        size = media.size and media.size - (media.data or "")[-2:].count("=")
        return Attachment(_cut(media.filename), media.media_type or media.kind, size, None)
    return Attachment(_cut(media.filename or file.filename), file.media_type, file.size, file)


def _cut(filename: str | None) -> str | None:
    return filename and filename[:_NAME_CHARACTERS]


def _short_size(size: int) -> str:
    return next((f"{size / unit:.1f} {name}" for name, unit in _UNITS if size >= unit), f"{size} B")
