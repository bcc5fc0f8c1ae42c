"""Files in answers: a file's own bytes, and JSON whose messages hold files."""

import mimetypes
import re
from collections.abc import Callable
from urllib.parse import quote

import msgspec

from chatkeep.api.endpoints import RequestContext
from chatkeep.formats.inline_files import as_links, has_marker, size_with_files
from chatkeep.history.files.inlining import all_with_files, inlined, with_files
from chatkeep.history.files.rows import FileRow, read_chunks
from chatkeep.model import limits
from chatkeep.model.files import PLAIN_TEXT, FileMode
from chatkeep.model.transfer import Download
from chatkeep.storage import Database

_JSON = "application/json"
_encode = msgspec.json.Encoder().encode
_RANGE = re.compile(r"bytes=([0-9]{,15})-([0-9]{,15})")
_WHOLE_ANSWER_BYTES = limits.MIB
# Even if a browser took the bytes for a page, it would run nothing, and would not count as our origin.
_SAFE_HEADERS = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox; default-src 'none'"}


async def answer_with_files(call: RequestContext, answer: object, query: object) -> bytes | Download:
    """Every route's JSON passes through here, so none can show a marker. Large files are sent as they are read."""
    if not isinstance(answer, (bytes, Download)):
        answer = _encode(answer)
    if isinstance(answer, bytes) and not has_marker(answer):
        return answer
    mode: FileMode = getattr(query, "files", "inline")
    if isinstance(answer, Download):
        is_json = answer.media_type == _JSON
        return answer._replace(chunks=all_with_files(call.db, call.owner, answer.chunks, mode)) if is_json else answer
    if mode == "links":
        return as_links(answer)
    if size_with_files(answer) <= _WHOLE_ANSWER_BYTES:
        return await inlined(call.db, call.owner, answer)
    return Download(_JSON, None, with_files(call.db, call.owner, answer))


def download_of(db: Database, file: FileRow, header: Callable[[str], str | None]) -> Download:
    etag = f'"{file.id}"'
    name = quote(file.filename or file.id + (mimetypes.guess_extension(file.media_type) or ""), safe="")
    is_shown = file.media_type.startswith(("image/", "audio/", "video/"))
    disposition = f"{'inline' if is_shown else 'attachment'}; filename*=UTF-8''{name}"
    headers = _SAFE_HEADERS | {"etag": etag, "accept-ranges": "bytes", "content-disposition": disposition}
    status, start, end = None, 0, file.size
    if {etag, f"W/{etag}", "*"} & set(map(str.strip, (header("if-none-match") or "").split(","))):
        status, end = 304, 0
    elif header("if-range") in (None, etag) and (asked := _asked_range(header("range"), file.size)):
        status, (start, end) = (206, asked) if asked[0] < asked[1] else (416, (0, 0))
        headers["content-range"] = f"bytes {f'{start}-{end - 1}' if end else '*'}/{file.size}"
    if status != 304:
        headers["content-length"] = str(end - start)
    media_type = f"{PLAIN_TEXT}; charset=utf-8" if file.media_type == PLAIN_TEXT else file.media_type
    return Download(media_type, None, read_chunks(db, file, start, end), headers, status)


def _asked_range(header: str | None, size: int) -> tuple[int, int] | None:
    """None for what RFC 9110 lets a server ignore: several ranges, or one that is malformed."""
    found = _RANGE.fullmatch(header or "")
    if found is None or not any(found.groups()):
        return None
    first, last = found.groups()
    if not first:
        return max(0, size - int(last)), size
    if last and int(last) < int(first):
        return None
    return int(first), min(size, int(last) + 1) if last else size
