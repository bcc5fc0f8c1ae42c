"""The text of an entry that search reads: its text parts and its tool calls, without thinking or media."""

import json
import re

import msgspec
from msgspec import Raw, Struct

from chatkeep.formats.chat import ChatMessage, Content, as_function, text_of
from chatkeep.formats.transcript import check_as_chat

_DATA_URL = re.compile(r"""data:[\w.+-]{1,64}/[\w.+-]{1,128}(?:;[\w.+=-]{1,64}){,8},[^\s"')]*""")
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++')


class _Entry(Struct, gc=False):
    id: str
    created_at: str
    message: Raw
    format: str = "chat"


class _ItemParts(Struct, gc=False):
    content: Raw = Raw(b"null")
    output: Raw = Raw(b"null")


_decode_entry = msgspec.json.Decoder(_Entry).decode
_decode_item_parts = msgspec.json.Decoder(_ItemParts).decode
_decode_content = msgspec.json.Decoder(Content).decode


def read_searchable(stored: bytes) -> tuple[str, str, str]:
    """Return the entry's id, its time and its text."""
    entry = _decode_entry(stored)
    message = check_as_chat(entry.format, entry.message, "message")
    if message is not None and message.content and entry.format == "responses":
        # The chat form runs an item's parts together, which would make one word of two.
        item = _decode_item_parts(entry.message)
        message.content = _decode_content(item.output if message.role == "tool" else item.content)
    return entry.id, entry.created_at, _DATA_URL.sub(" ", _text(message)) if message else ""


def _text(message: ChatMessage) -> str:
    content = message.content
    texts = [text_of([part]) for part in content] if isinstance(content, list) else [content or ""]
    if message.role in ("tool", "function"):
        texts = [_unescape(text) if text.startswith(("{", "[")) else text for text in texts]
    for call in (*map(as_function, message.tool_calls or ()), message.function_call):
        if call is not None:
            texts.append(f"{call.name} {_unescape(call.arguments)}")
    return "\n".join(filter(None, texts))


def _unescape(json_text: str) -> str:
    """JSON's escapes would hide words. The text is not parsed, since a model may have cut it off."""
    return _JSON_ESCAPES.sub(_decode_escapes, json_text)


def _decode_escapes(escapes: re.Match[str]) -> str:
    decoded: str = json.loads(f'"{escapes[0]}"')
    return decoded.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
