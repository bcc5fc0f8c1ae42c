"""Putting the bytes of an uploaded file where a message names it, since no provider knows its id."""

import mimetypes
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from chatkeep.formats.message import UNKNOWN_MEDIA_TYPE, Media, Message, Opaque, Part, Text, ToolResult
from chatkeep.formats.traits import file_id_of
from chatkeep.model import limits
from chatkeep.model.files import PLAIN_TEXT


class NamedFile(NamedTuple):
    media_type: str
    filename: str | None
    data: str  # Base64, or a marker for it.
    text: str | None  # Of a plain-text file. Every provider takes text, and few take such a file.


def is_sent_as_text(media_type: str, size: int) -> bool:
    return media_type == PLAIN_TEXT and size <= limits.MIB


def as_named(media_type: str, filename: str | None, data: str, text: bytes | None) -> NamedFile:
    return NamedFile(media_type, filename, data, None if text is None else text.decode("utf-8-sig", "replace"))


def attach_files(messages: Iterable[Message], files: Mapping[str, NamedFile | None]) -> None:
    for message in messages:
        message.parts = [_attached(part, files) for part in message.parts]


def _attached(part: Part, files: Mapping[str, NamedFile | None]) -> Part:
    if type(part) is ToolResult:
        parts = [_attached(one, files) for one in part.parts]
        if parts != part.parts:
            part.parts, part.stored = parts, None
    if type(part) is not Media or part.data or not (file_id := file_id_of(part)):
        return part
    if (file := files.get(file_id)) is None:
        return part if part.url and not part.url.startswith("/") else Opaque("file", is_content=True)
    filename = part.filename or file.filename
    if file.text is not None:
        return Text(f"{filename}:\n{file.text}" if filename else file.text)
    is_unknown = file.media_type == UNKNOWN_MEDIA_TYPE
    media_type = (part.media_type or mimetypes.guess_type(filename or "")[0]) if is_unknown else file.media_type
    media = Media.of({}, media_type=media_type, data=file.data, filename=filename)
    media.stored, media.detail = None, part.detail
    return media
