"""Storing the files that a conversation mentions, and naming them in its messages in place of the mentions."""

import mimetypes
from collections.abc import Generator, Iterator
from pathlib import PurePath
from typing import NamedTuple

from chatkeep.formats.message import UNKNOWN_MEDIA_TYPE
from chatkeep.history.files.rows import media_type_of
from chatkeep.model import limits
from chatkeep.model.files import PLAIN_TEXT
from chatkeep.transfer.conversation import Json, MentionedFile
from chatkeep.transfer.files import READ_ERRORS, Failure, describe
from chatkeep.transfer.members import Members, name_of
from chatkeep.transfer.new_files import NewFile, new_file

_LONGEST_SUFFIX = 16


class _Taken(NamedTuple):
    file_id: str | None = None  # An empty file has neither an id nor a problem.
    media_type: str = UNKNOWN_MEDIA_TYPE
    problem: str | None = None


class Attacher:
    """It reads each file once in an import, however many messages mention it."""

    def __init__(self) -> None:
        self._taken: dict[tuple[Members, PurePath], _Taken] = {}

    @property
    def files_read(self) -> int:
        return len(self._taken)

    def attach(
        self, mentions: list[tuple[Json, MentionedFile]], members: Members, folder: PurePath, where: str
    ) -> Iterator[NewFile | Failure]:
        """Change the messages. A file that is missing or unreadable stays a mention."""
        reported: set[PurePath] = set()
        for message, mentioned in mentions:
            if (path := members.find(mentioned.keys, folder)) is None:
                continue
            name = mentioned.name or name_of(path)
            if (taken := self._taken.get((members, path))) is None:
                taken = self._taken[members, path] = yield from _take(members, path, name)
            if taken.problem and path not in reported:
                reported.add(path)
                yield Failure(where, f"{path} was left out. {taken.problem}")
            elif taken.file_id:
                _name_file(message, mentioned, taken.file_id, _filename(name, taken.media_type))


def _take(members: Members, path: PurePath, name: str) -> Generator[NewFile, None, _Taken]:
    try:
        with new_file(name) as file:
            media_type = UNKNOWN_MEDIA_TYPE
            for content in members.read(path):
                media_type = media_type if file.size else media_type_of(content)
                file.write(content)
            if not file.size:
                return _Taken()
            file.upload.filename = _filename(name, media_type)
            yield file
            return _Taken(problem=file.refusal) if file.refusal else _Taken(file.id, media_type)
    except READ_ERRORS as error:
        return _Taken(problem=describe(error))


def _filename(name: str, media_type: str) -> str:
    """One that an upload may have. ChatGPT ends many with `.dat`, or with nothing, whatever they hold."""
    name = "".join(filter(str.isprintable, name.replace("\\", "/").rpartition("/")[2])).strip().rstrip(".") or "file"
    stem, dot, suffix = name.rpartition(".")
    stem, suffix = (stem, dot + suffix) if dot and len(suffix) < _LONGEST_SUFFIX else (name, "")
    if suffix in ("", ".dat") and media_type not in (UNKNOWN_MEDIA_TYPE, PLAIN_TEXT):
        suffix = mimetypes.guess_extension(media_type) or f".{media_type.partition('/')[2]}"
    return stem[: limits.ID_CHARACTERS - len(suffix)] + suffix


def _name_file(message: Json, mentioned: MentionedFile, file_id: str, filename: str) -> None:
    """As in the programs themselves, images come before the words and attachments after them."""
    content = message["content"] or []
    parts: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for part in reversed(parts):
        paragraphs = part["text"].split("\n\n") if part["type"] == "text" else []
        if found := [at for at, one in enumerate(paragraphs) if one.strip() == mentioned.mention]:
            del paragraphs[found[-1]]  # Only one: another file may have the same name.
            part["text"] = "\n\n".join(paragraphs)
            break
    parts = [part for part in parts if part["type"] != "text" or part["text"].strip()]
    named = {"type": "file", "file": {"file_id": file_id, "filename": filename}}
    if named not in parts:
        first_text = next((at for at, part in enumerate(parts) if part["type"] == "text"), len(parts))
        parts.insert(first_text if mentioned.is_image else len(parts), named)
    message["content"] = parts
