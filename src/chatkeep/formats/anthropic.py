"""Messages of Anthropic's Messages API, as a request or a response has them."""

import re
from collections.abc import Sequence

from msgspec import Raw, Struct

from chatkeep.formats import chat
from chatkeep.formats.codec import Codec, PromptRules
from chatkeep.formats.content_parts import read_content
from chatkeep.formats.fields import (
    Fields,
    check_count,
    check_role,
    object_at,
    text_at,
    typed_parts,
    without_none,
)
from chatkeep.formats.message import (
    Media,
    Message,
    Part,
    Reasoning,
    Role,
    ToolCall,
    ToolResult,
    lone_text,
    split_results,
    text_of,
)
from chatkeep.model.json_input import parse_value

_ROLES = ("user", "assistant", "system")
_OWN_BLOCKS = re.compile(r"(\w+_)?tool_(use|result)|redacted_thinking|search_result|container_upload")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class _Block(Struct, gc=False):
    type: str


class _Message(Struct, gc=False):
    role: str
    content: str | list[_Block]


def _recognises(value: Fields) -> bool:
    if value.get("role") not in _ROLES or not chat.OWN_FIELDS.isdisjoint(value):
        return False
    is_response = value.get("type") == "message" and "stop_reason" in value
    return is_response or any(map(_is_own_block, typed_parts(value)))


def _is_own_block(block: Fields) -> bool:
    kind = text_at(block, "type") or ""
    if kind in ("image", "document"):
        return bool(object_at(block, "source"))
    return bool(block.get("signature") if kind == "thinking" else _OWN_BLOCKS.fullmatch(kind))


def _check(raw: Raw, where: str) -> None:
    message = parse_value(raw, _Message, where)
    check_role(message.role, _ROLES, where)
    check_count(message.content if isinstance(message.content, list) else (), f"{where}.content")


def _decode(value: Fields) -> list[Message]:
    return split_results(value["role"], read_content(value.get("content")))


def _encode(run: Sequence[Message]) -> list[Fields]:
    encoded: list[Fields] = []
    follows_result = False
    for message in run:
        role = {"tool": "user", "developer": "system"}.get(message.role, message.role)
        if follows_result and role == "user":  # A reply's results must all be in the one message after it.
            encoded[-1]["content"] += map(_encode_block, message.parts)
        else:
            encoded.append({"role": role, "content": _encode_content(message.parts)})
        follows_result = message.role == "tool"
    return encoded


def _encode_content(parts: list[Part]) -> str | list[Fields]:
    text = lone_text(parts) if parts else ""
    return list(map(_encode_block, parts)) if text is None else text


def _encode_block(part: Part) -> Fields:
    # A response has null in optional fields, and a request refuses some of those.
    stored = without_none(**part.stored) if part.stored else {}
    if type(part) is ToolCall and part.kind != "hosted":
        return stored | {"type": "tool_use", "id": part.id, "name": part.name, "input": part.input}
    if type(part) is ToolResult and part.kind != "hosted":
        block = {"type": "tool_result", "tool_use_id": part.call_id, "content": _encode_content(part.parts)}
        return stored | block | ({"is_error": True} if part.is_error else {})
    if stored or not isinstance(part, Media):
        return stored or {"type": "text", "text": text_of([part])}
    source = {"type": "url", "url": part.url}
    if part.data:
        source = {"type": "base64", "media_type": part.likely_type, "data": part.data}
    if part.kind == "image":
        return {"type": "image", "source": source}
    return without_none(type="document", source=source, title=part.filename)


def _carries(role: Role, media: Media) -> bool:
    is_known_type = media.likely_type in (*_IMAGE_TYPES, "application/pdf")
    return role in ("user", "tool") and is_known_type and bool(media.data or media.url)


def _replays(role: Role, part: Part) -> bool:
    match part:
        case Reasoning(stored={"type": "thinking", "thinking": str(), "signature": str(signature)}):
            return bool(signature)
        case Reasoning(stored=stored):
            return (stored or {}).get("type") == "redacted_thinking"
    return True


CODEC = Codec(
    name="anthropic",
    recognises=_recognises,
    check=_check,
    decode=_decode,
    encode=_encode,
    carries=_carries,
    replays=_replays,
    rules=PromptRules(keeps_system_apart=True, alternation="merge", call_id=re.compile(r"[a-zA-Z0-9_-]{1,64}")),
)
