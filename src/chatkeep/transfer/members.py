"""Finding the images and attachments that lie beside an export's conversations.

What a conversation says is only ever looked up among the names that the zip or folder listed. It is never a path.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import IO

from chatkeep.model import limits
from chatkeep.model.errors import LimitExceeded

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# ChatGPT's ids are `file-…` and `file_…`, and Claude's are UUIDs. After one comes a name, a UUID or only a suffix.
_NAME_WITH_ID = re.compile(rf"(file[-_][A-Za-z0-9]+|{_UUID})(?:[-_.](.*))?", re.DOTALL)
_FOLDERS_OF_NAMED_FILES = ("attachments", "files", "uploads")
_MOST_NAMESAKES = 50  # A folder may hold several exports of one account.


class Members:
    """The files of one zip or folder. `room` is the bytes that they may unpack to."""

    def __init__(
        self, paths: Iterable[PurePath], open_member: Callable[[PurePath], IO[bytes]], room: float = math.inf
    ) -> None:
        self._open = open_member
        self._room = room
        self._by_key: dict[str, list[PurePath]] = {}
        for path in sorted(paths):
            if found := _NAME_WITH_ID.fullmatch(path.name) or _NAME_WITH_ID.fullmatch(path.parent.name):
                self._by_key.setdefault(found[1], []).append(path)
            if path.parent.name in _FOLDERS_OF_NAMED_FILES:
                self._by_key.setdefault(name_key(path.name), []).append(path)

    def find(self, keys: Iterable[str], folder: PurePath) -> PurePath | None:
        """The first that one of the keys names, in or under `folder`."""
        found = (path for key in keys for path in self._by_key.get(key, [])[:_MOST_NAMESAKES])
        return next((path for path in found if path.is_relative_to(folder)), None)

    def read(self, path: PurePath) -> Iterator[bytes]:
        with self._open(path) as stream:
            while self._room >= 0:
                if not (content := stream.read(limits.MIB)):
                    return
                self._room -= len(content)
                yield content
        raise LimitExceeded("The zip's files unpack to far more than its size. Unpack it yourself.")


def name_key(filename: str) -> str:
    """The key of a file that has no id. No id has a slash."""
    return f"/{filename}"


def name_of(path: PurePath) -> str:
    """What is left of a file's name without its id, or else all of it."""
    found = _NAME_WITH_ID.fullmatch(path.name)
    return found[2] if found and "." in (found[2] or "") else path.name
