"""The text of an entry that search reads: what was said, tools' calls and results, and files' names."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from chatkeep.formats.message import Media, Part, Refusal, Text, ToolCall, ToolResult
from chatkeep.formats.registry import decode
from chatkeep.formats.traits import role_of, without_markers
from chatkeep.model.entries import decode_entry

_DATA_URL = re.compile(r"""data:[\w.+-]{1,64}/[\w.+-]{1,128}(?:;[\w.+=-]{1,64}){,8},[^\s"')]*""")
_ENCRYPTED = re.compile(r'"encrypted_?[a-zA-Z]{,16}":"[^"]*+"')  # Hosted search gives pages so.
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++')


class Searchable(NamedTuple):
    message_id: str
    role: str
    created_at: str
    text: str
    media: list[Media]


def read_searchable(stored: bytes) -> Searchable:
    entry = decode_entry(stored)
    messages = decode(entry)
    media: list[Media] = []
    texts = [text for one in messages if not one.is_summary for text in _texts(one.parts, False, media) if text]
    role = "assistant" if messages[0].is_fragment else role_of(messages)
    return Searchable(entry.id, role, entry.created_at, without_markers(without_data_urls("\n".join(texts))), media)


def without_data_urls(text: str) -> str:
    return _DATA_URL.sub(" ", text)


def _texts(parts: list[Part], is_output: bool, media: list[Media]) -> Iterator[str]:
    """It adds to `media` on the way, which spares every message without files a second pass."""
    for part in parts:
        if isinstance(part, Text | Refusal):
            is_json = is_output and part.text.startswith(("{", "["))
            yield _unescape(_ENCRYPTED.sub("", part.text)) if is_json else part.text
        elif isinstance(part, ToolCall):
            yield f"{part.name} {_unescape(part.arguments)}"
        elif isinstance(part, ToolResult):
            yield from _texts(part.parts, True, media)
        elif isinstance(part, Media):
            media.append(part)
            yield part.filename or ""


def _unescape(json_text: str) -> str:
    """JSON's escapes would hide words. The text is not parsed, since a model may have cut it off."""
    return _JSON_ESCAPES.sub(_decode_escapes, json_text)


def _decode_escapes(escapes: re.Match[str]) -> str:
    decoded: str = json.loads(f'"{escapes[0]}"')
    return decoded.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
