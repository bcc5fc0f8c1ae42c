"""The AI SDK's `ModelMessage`."""

import re
from collections.abc import Sequence

from msgspec import Raw, Struct

from chatkeep.formats import chat
from chatkeep.formats.codec import Codec, PromptRules
from chatkeep.formats.fields import (
    Fields,
    as_text,
    check_count,
    check_role,
    object_at,
    objects_at,
    text_at,
    typed_parts,
    without_none,
)
from chatkeep.formats.message import (
    INSTRUCTION_ROLES,
    Media,
    Message,
    Opaque,
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
    lone_text,
    split_results,
    text_of,
)
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import parse_value

_ROLES = ("system", "user", "assistant", "tool")
_OWN_FIELDS = frozenset({"toolCallId", "approvalId", "mediaType", "providerOptions"})
_URL = re.compile(r"[a-z][a-z0-9+.-]{,30}:")


class _Part(Struct, gc=False):
    type: str


class _Message(Struct, gc=False):
    role: str
    content: str | list[_Part]


def _recognises(value: Fields) -> bool:
    if value.get("role") not in _ROLES or not chat.OWN_FIELDS.isdisjoint(value):
        return False
    return "providerOptions" in value or any(
        not _OWN_FIELDS.isdisjoint(part) or (part.get("type") == "image" and "image" in part)
        for part in typed_parts(value)
    )


def _check(raw: Raw, where: str) -> None:
    message = parse_value(raw, _Message, where)
    check_role(message.role, _ROLES, where)
    if message.role == "tool" and not (
        isinstance(message.content, list)
        and message.content
        and all(part.type.startswith("tool-") for part in message.content)
    ):
        raise InvalidRequest(
            f'{where} has role "tool", so its content must be a list of tool-result parts.', f"{where}.content"
        )
    check_count(message.content if isinstance(message.content, list) else (), f"{where}.content")


def _decode(value: Fields) -> list[Message]:
    if type(content := value.get("content")) is str:
        return [Message(value["role"], [Text(content)], value)]
    return split_results(
        value["role"], [_read_part(part, value["role"]) for part in objects_at(value, "content")], value
    )


def _read_part(part: Fields, role: Role) -> Part:
    kind, call_id, name = part.get("type"), text_at(part, "toolCallId") or "", text_at(part, "toolName") or ""
    if kind in ("reasoning", "reasoning-file"):
        return Reasoning(text_at(part, "text") or "", part)
    if kind == "tool-call":
        arguments = as_text(part.get("input", part.get("args", {})))
        return ToolCall(
            call_id, name, arguments, part, "hosted" if part.get("providerExecuted") is True else "function"
        )
    if kind == "tool-result":
        output = object_at(part, "output") or {"value": part.get("result")}  # The name before version 5.
        if output.get("type") == "content":
            parts = [_read_content(item) for item in objects_at(output, "value")]
        else:
            parts = [Text(as_text(output.get("value", output.get("reason") or "Tool call execution denied.")))]
        is_error = output.get("type") in ("error-text", "error-json", "execution-denied")
        return ToolResult(call_id, parts, part, name, "function" if role == "tool" else "hosted", is_error)
    return _read_content(part)


def _read_content(part: Fields) -> Part:
    kind = text_at(part, "type") or ""
    tagged = object_at(part, "data")
    if (text := text_at(part if kind == "text" else tagged, "text")) is not None:
        return Text(text, part)
    if source := text_at(part, "image", "data", "url") or text_at(tagged, "data", "url"):
        is_url = bool(_URL.match(source))
        return Media.of(
            part,
            "image" if kind.startswith("image") else None,
            media_type=text_at(part, "mediaType", "mimeType"),
            data=None if is_url else source,
            url=source if is_url else None,
            filename=text_at(part, "filename"),
        )
    return Opaque(kind, part, is_content=not kind.startswith(("tool-approval", "custom")))


def _encode(run: Sequence[Message]) -> list[Fields]:
    encoded: list[Fields] = []
    for message in run:
        stored, content = message.stored or {}, lone_text(message.parts)
        if message.role in INSTRUCTION_ROLES:
            encoded.append(stored | {"role": "system", "content": message.text})
        elif message.role == "tool" and encoded and encoded[-1]["role"] == "tool":
            encoded[-1]["content"] += map(_encode_part, message.parts)
        else:
            is_text = content is not None and message.role != "tool"
            parts = content if is_text else [_encode_part(part) for part in message.parts]
            encoded.append(stored | {"role": message.role, "content": parts})
    return encoded


def _encode_part(part: Part) -> Fields:
    stored = part.stored or {}
    if type(part) is ToolCall and part.kind != "hosted":
        return stored | {"type": "tool-call", "toolCallId": part.id, "toolName": part.name, "input": part.input}
    if type(part) is ToolResult and part.kind != "hosted":
        labels = {"type": "tool-result", "toolCallId": part.call_id, "toolName": part.name or "unknown"}
        return stored | labels | {"output": stored.get("output") or _encode_output(part)}
    if stored or type(part) is not Media:
        return stored or {"type": "text", "text": text_of([part])}
    return without_none(type="file", data=part.data or part.url, mediaType=part.likely_type, filename=part.filename)


def _encode_output(result: ToolResult) -> Fields:
    if not any(type(part) is Media for part in result.parts):
        return {"type": "error-text" if result.is_error else "text", "value": result.text}
    return {"type": "content", "value": [part.stored or _encode_output_item(part) for part in result.parts]}


def _encode_output_item(part: Part) -> Fields:
    if type(part) is not Media:
        return {"type": "text", "text": text_of([part])}
    kind = f"{'image' if part.kind == 'image' else 'file'}-{'data' if part.data else 'url'}"
    return without_none(type=kind, data=part.data, url=part.url, mediaType=part.likely_type, filename=part.filename)


CODEC = Codec(
    name="ai_sdk_model",
    recognises=_recognises,
    check=_check,
    decode=_decode,
    encode=_encode,
    carries=lambda role, media: role not in INSTRUCTION_ROLES and bool(media.as_url),
    rules=PromptRules(keeps_system_apart=True),  # Since version 7 it refuses system messages among the others.
)
