"""Moving a message's files out of its JSON, and finding them again.

A marker takes the place of each file's base64. It says how that was spelt, so the message can be given back byte for
byte. A marker follows from the bytes alone, so equal messages stay equal.
"""

import base64
import binascii
import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Raw

from chatkeep.model.files import content_path

MARK = b"~chatkeep~"
ID_PREFIX = "file-"
FILE_ID = re.compile(r"file-[0-9a-f]{40}")

_ID_DIGITS = 40
_FEW_TILDES = 100
_FILE_ID = re.compile(FILE_ID.pattern.encode())
_MARKER = re.compile(rb"~chatkeep~(file-[0-9a-f]{40})~([0-9]{1,10})~([sue])~")
_MARKER_IN_URL = re.compile(rb"""(?:data:[^",\\]{,200},)?""" + _MARKER.pattern)
_TEXT_MARKER = re.compile(_MARKER.pattern.decode())
# Anything shorter is no real file, and could be part of something else.
_BASE64 = re.compile(rb"""(?<=[",])[A-Za-z0-9+/_\\-]{48,}+={,2}(?=")""")


class Marker(NamedTuple):
    start: int
    end: int
    file_id: str
    size: int
    spelling: bytes


def id_of(digest: "hashlib._Hash") -> str:
    return ID_PREFIX + digest.hexdigest()[:_ID_DIGITS]


def marker_for(file_id: str, size: int, spelling: str = "s") -> str:
    return f"{MARK.decode()}{file_id}~{size}~{spelling}~"


def read_marker(data: str) -> tuple[str, int] | None:
    """The id and size of the file, if this is a marker and not base64."""
    found = _TEXT_MARKER.fullmatch(data)
    return (found[1], int(found[2])) if found else None


def in_standard_spelling(text: bytes) -> bytes:
    return _MARKER.sub(rb"~chatkeep~\1~\2~s~", text)


def spell(content: bytes, spelling: bytes) -> bytes:
    """`s` is standard base64, `u` has the URL-safe alphabet, and `e` escapes each slash, as PHP does."""
    if spelling == b"u":
        return base64.urlsafe_b64encode(content)
    encoded = base64.b64encode(content)
    return encoded.replace(b"/", rb"\/") if spelling == b"e" else encoded


def may_hold_files(message: Raw) -> bool:
    return _BASE64.search(memoryview(message)) is not None


def move_out(message: bytes, files_data: Iterable[str] | None) -> tuple[bytes, dict[str, bytes]]:
    """Return the message with markers, and the files by id. `files_data` is the standard base64 of its media.

    With None, all that looks like base64 is moved.
    Base64 that would not be spelt the same way again, such as with line breaks, stays where it is.
    """
    wanted = None if files_data is None else {data.encode() for data in files_data}
    files: dict[str, bytes] = {}

    def replace(found: re.Match[bytes]) -> bytes:
        written = found[0]
        spelling = b"e" if b"\\" in written else b"u" if b"-" in written or b"_" in written else b"s"
        standard = (
            written if spelling == b"s" else written.replace(rb"\/", b"/").replace(b"-", b"+").replace(b"_", b"/")
        )
        try:
            content = base64.b64decode(standard, validate=True) if wanted is None or standard in wanted else None
        except binascii.Error:
            return written
        if content is None or spell(content, spelling) != written:
            return written
        files[file_id := id_of(hashlib.sha256(content))] = content
        return marker_for(file_id, len(content), spelling.decode()).encode()

    return _BASE64.sub(replace, message), files


def has_marker(text: bytes) -> bool:
    """Every answer is searched. Finding one byte is many times quicker than finding several, and tildes are rare."""
    at = -1
    for _ in range(_FEW_TILDES):
        if (at := text.find(b"~", at + 1)) < 0:
            return False
        if text.startswith(MARK, at):
            return True
    return text.find(MARK, at) >= 0


def markers_in(text: bytes) -> list[Marker]:
    if not has_marker(text):
        return []
    return [Marker(*one.span(), one[1].decode(), int(one[2]), one[3]) for one in _MARKER.finditer(text)]


def size_with_files(text: bytes) -> int:
    return len(text) + sum(marker.size for marker in markers_in(text)) * 4 // 3


def ids_in(text: bytes) -> set[str]:
    """The files that stored JSON holds, or names anywhere."""
    return {found.decode() for found in _FILE_ID.findall(text)}


def named_ids_in(text: bytes) -> set[str]:
    """Those that it only names."""
    return ids_in(_MARKER.sub(b"", text))


def as_links(text: bytes) -> bytes:
    # The search is for the marker, which is far quicker than one for the start of a data URL.
    joined, done = [], 0
    for marker in markers_in(text):
        start = text.rfind(b'"', done, marker.start) + 1
        is_url = start > 0 and _MARKER_IN_URL.fullmatch(text, start, marker.end)
        joined += [text[done : start if is_url else marker.start], content_path(marker.file_id).encode()]
        done = marker.end
    return b"".join([*joined, text[done:]])
