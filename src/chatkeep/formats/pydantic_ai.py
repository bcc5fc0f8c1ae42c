"""Pydantic AI's `ModelRequest` and `ModelResponse`, as its `ModelMessagesTypeAdapter` writes them."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from chatkeep.formats.codec import Codec
from chatkeep.formats.content_parts import hosted_result
from chatkeep.formats.fields import Fields, as_text, check_count, object_at, objects_at, text_at, without_none
from chatkeep.formats.inline_files import FILE_ID
from chatkeep.formats.message import (
    INSTRUCTION_ROLES,
    Media,
    MediaKind,
    Message,
    Opaque,
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
    lone_text,
    text_of,
)
from chatkeep.model.json_input import parse_value

_URL_KINDS: dict[str, MediaKind] = {
    "image-url": "image",
    "audio-url": "audio",
    "video-url": "video",
    "document-url": "file",
}
_WRITTEN_URL_KINDS = {kind: name for name, kind in _URL_KINDS.items()}


class _Part(Struct, gc=False):
    part_kind: str


class _Message(Struct, gc=False):
    kind: Literal["request", "response"]
    parts: list[_Part]


def _decode(value: Fields) -> list[Message]:
    parts = objects_at(value, "parts")
    if value["kind"] == "response":
        return [Message("assistant", [_read_response_part(part) for part in parts], value)]
    messages: list[Message] = []
    others: list[Part] = []  # The framework's own notes go with the next message, or else the last.
    for part in parts:
        if read := _read_request_part(part):
            messages.append(Message(read[0], [*others, *read[1]], value))
            others = []
        else:
            others.append(Opaque(part["part_kind"], part))
    if not messages:
        return [Message("custom", others, value)]
    messages[-1].parts += others
    return messages


def _read_request_part(part: Fields) -> tuple[Role, list[Part]] | None:
    kind, content = part["part_kind"], part.get("content")
    if kind == "system-prompt":
        return "system", [Text(as_text(content), part)]
    if kind == "user-prompt":
        return "user", [_read_item(item) for item in content] if type(content) is list else [
            Text(as_text(content), part)
        ]
    if kind == "speech":
        return "user", [Text(text_at(part, "transcript") or "", part)]
    if kind == "tool-return" or (kind == "retry-prompt" and part.get("tool_name")):
        is_error = kind == "retry-prompt" or part.get("outcome", "success") != "success"
        call_id, name = text_at(part, "tool_call_id") or "", text_at(part, "tool_name")
        return "tool", [ToolResult(call_id, _read_output(content), part, name, is_error=is_error)]
    return None


def _read_output(content: Any) -> list[Part]:
    items = content if type(content) is list else [content]
    if any(type(item) is dict and _read_media(item) for item in items):
        return [one if type(one := _read_item(item)) is not Opaque else Text(as_text(item)) for item in items]
    return [] if content is None else [Text(as_text(content))]


def _read_item(item: Any) -> Part:
    if type(item) is not dict:
        return Text(as_text(item))
    kind = text_at(item, "kind") or "item"
    if kind in ("text-content", "structured-content"):
        return Text(text_at(item, "content") or as_text(item.get("value", "")), item)
    return _read_media(item) or Opaque(kind, item, is_content=kind != "cache-point")


def _read_media(item: Fields) -> Media | None:
    kind, data, url = text_at(item, "kind") or "", text_at(item, "data"), text_at(item, "url")
    if kind == "uploaded-file" and FILE_ID.fullmatch(file_id := text_at(item, "file_id") or ""):
        return Media("file", item, file_id=file_id)
    if not (data if kind == "binary" else url and kind in _URL_KINDS):
        return None
    name = text_at(item, "identifier") or ""  # A hash, unless the caller chose it.
    media_type = text_at(item, "media_type")
    return Media.of(
        item, _URL_KINDS.get(kind), media_type=media_type, data=data, url=url, filename=name if "." in name else None
    )


def _read_response_part(part: Fields) -> Part:
    kind, call_id = part["part_kind"], text_at(part, "tool_call_id") or ""
    if kind in ("text", "speech"):
        return Text(text_at(part, "content", "transcript") or "", part)
    if kind == "thinking":
        return Reasoning(text_at(part, "content") or "", part)
    if kind in ("tool-call", "builtin-tool-call"):
        name, arguments = text_at(part, "tool_name") or "", as_text(part.get("args") or {})
        return ToolCall(call_id, name, arguments, part, "function" if kind == "tool-call" else "hosted")
    if kind == "builtin-tool-return":
        return hosted_result(call_id, part.get("content"), part)
    if kind == "file" and (media := _read_media(object_at(part, "content"))):
        media.stored = part
        return media
    return Opaque(kind, part)


def _encode(run: Sequence[Message]) -> list[Fields]:
    encoded: list[Fields] = []
    for message in run:
        # Without a time, Pydantic AI would stamp the message anew on each load.
        timed = {"timestamp": message.entry.created_at}
        if message.role == "assistant":
            parts = [_encode_response_part(part) for part in message.parts]
            encoded.append(timed | (message.stored or {}) | {"kind": "response", "parts": parts})
            continue
        if not encoded or encoded[-1]["kind"] == "response":
            encoded.append({"kind": "request", "parts": []})
        parts = encoded[-1]["parts"]
        parts += _encode_request_parts(message, timed)
        encoded[-1] |= (message.stored or {}) | {"parts": parts}
    return encoded


def _encode_request_parts(message: Message, timed: Fields) -> list[Fields]:
    encoded: list[Fields] = []
    prompt: list[Part] = []
    for part in message.parts:
        if type(part) is ToolResult:
            encoded.append(_encode_result(part, timed))
        elif part.stored and "part_kind" in part.stored:
            encoded.append(part.stored)
        else:
            prompt.append(part)
    if prompt and message.role in INSTRUCTION_ROLES:
        encoded.append({"part_kind": "system-prompt", "content": text_of(prompt)} | timed)
    elif prompt:
        encoded.append({"part_kind": "user-prompt", "content": _encode_items(prompt)} | timed)
    return encoded


def _encode_result(result: ToolResult, timed: Fields) -> Fields:
    labels = {"tool_name": result.name or "unknown", "tool_call_id": result.call_id}
    if result.stored:
        return result.stored | labels
    has_media = any(type(part) is Media for part in result.parts)
    content = _encode_items(result.parts) if has_media else result.text
    outcome = {"outcome": "failed"} if result.is_error else {}
    return {"part_kind": "tool-return", "content": content} | labels | outcome | timed


def _encode_items(parts: list[Part]) -> object:
    if (text := lone_text(parts)) is not None:
        return text
    return [part.stored or (_encode_media(part) if type(part) is Media else text_of([part])) for part in parts]


def _encode_media(media: Media) -> Fields:
    kind = "binary" if media.data else _WRITTEN_URL_KINDS[media.kind]
    return without_none(
        kind=kind, data=media.data, url=media.url, media_type=media.likely_type, identifier=media.filename
    )


def _encode_response_part(part: Part) -> Fields:
    if type(part) is ToolCall and part.kind != "hosted":
        stored = part.stored or {}
        arguments = part.json_arguments if type(stored.get("args")) is str else part.input
        return stored | {"part_kind": "tool-call", "tool_name": part.name, "args": arguments, "tool_call_id": part.id}
    if part.stored:
        return part.stored
    if type(part) is Media:
        return {"part_kind": "file", "content": _encode_media(part)}
    return {"part_kind": "text", "content": text_of([part])}


CODEC = Codec(
    name="pydantic_ai",
    recognises=lambda value: value.get("kind") in ("request", "response") and "parts" in value and "role" not in value,
    check=lambda raw, where: check_count(parse_value(raw, _Message, where).parts, f"{where}.parts"),
    decode=_decode,
    encode=_encode,
    carries=lambda role, media: bool(media.data if role == "assistant" else role in ("user", "tool") and media.as_url),
)
