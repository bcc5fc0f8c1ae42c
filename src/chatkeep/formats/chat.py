"""OpenAI's Chat Completions messages."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, cast

import msgspec
from msgspec import Meta, Raw, Struct

from chatkeep.formats.codec import Codec
from chatkeep.formats.content_parts import is_thinking, read_content
from chatkeep.formats.fields import (
    Fields,
    check_count,
    check_role,
    load,
    object_at,
    objects_at,
    text_at,
    to_raw,
    without_none,
)
from chatkeep.formats.message import (
    Media,
    Message,
    Part,
    Reasoning,
    Refusal,
    Role,
    Text,
    ToolCall,
    ToolResult,
    lone_text,
    split_results,
)
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import parse_value

ROLES = ("system", "developer", "user", "assistant", "tool", "function", "custom")
# A message with any of these is a chat message, whatever its parts look like.
OWN_FIELDS = frozenset(
    {
        "tool_calls",
        "tool_call_id",
        "tool_call_ids",
        "function_call",
        "reasoning_content",
        "reasoning_details",
        "thinking_blocks",
    }
)
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_details", "thinking_blocks")
SLOT_DIGITS = 9

_SIGNATURE_NAME = re.compile(r"signatures?(__)?$|^encrypted_content$", re.IGNORECASE)
_ENCRYPTED_TYPES = ("redacted_thinking", "reasoning.encrypted")
_SIGNED_TEXTS = {"thinking": "thinking", "reasoning.text": "text"}  # For a type of block, the field that is signed.
_CACHE_FIELDS = ("cache_control", "prompt_cache_breakpoint")
_REBUILT_FIELDS = frozenset({"role", "content", "name", "refusal", "audio", "tool_calls", "function_call"})
# Of a call: what is rebuilt, and what only a response has.
_KNOWN_CALL_FIELDS = frozenset(
    {"id", "type", "function", "custom", "index", "call_id", "name", "arguments", "input", "args", "error"}
    | {"status", "namespace", "caller", "created_by", "parsed_arguments"}
)
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


class Function(Struct, gc=False):
    name: str
    arguments: Annotated[str, Meta(description="JSON text, kept as sent even when it is cut off.")] = ""


class CustomCall(Struct, gc=False):
    name: str
    input: str = ""


class ChatToolCall(Struct, gc=False):
    id: str
    function: Function | None = None
    custom: CustomCall | None = None


class ChatMessage(Struct, gc=False):
    """An OpenAI Chat Completions message. Fields that are not listed here are kept too."""

    role: Annotated[str, Meta(extra_json_schema={"enum": list(ROLES)})]
    content: str | list[Raw] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None
    tool_call_ids: Annotated[
        list[str] | None, Meta(description="Some agents' spelling of `tool_call_id`; the first id counts.")
    ] = None
    function_call: Function | None = None


class _Part(Struct, gc=False):
    type: str = ""


_PartOrText: Any = _Part | str
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def check(raw: Raw, where: str) -> ChatMessage:
    message = parse_value(raw, ChatMessage, where)
    check_role(message.role, ROLES, where)
    if message.role == "tool" and message.tool_call_id is None and not message.tool_call_ids:
        raise InvalidRequest(
            f'{where} has role "tool" but no tool_call_id. Set it to the id of the call it answers.',
            f"{where}.tool_call_id",
        )
    if message.tool_calls:
        check_count(message.tool_calls, f"{where}.tool_calls")
        for index, call in enumerate(message.tool_calls):
            if call.function is None and call.custom is None:
                param = f"{where}.tool_calls[{index}].function"
                raise InvalidRequest(f'{param} is required: {{"name": ..., "arguments": ...}}.', param)
    if isinstance(message.content, list):
        check_parts(message.content, f"{where}.content")
    return message


def check_parts(parts: list[Raw], where: str) -> None:
    check_count(parts, where)
    for index, part in enumerate(parts):
        parse_value(part, _PartOrText, f"{where}[{index}]")


def decode(value: Fields) -> list[Message]:
    role, content = value["role"], value.get("content")
    if len(value) == 2 and type(content) is str and role != "function":
        return [Message(role, [Text(content)], value)]
    calls = read_calls(value) if role == "assistant" else []
    parts = read_content(content, bool(calls))
    if role in ("tool", "function"):
        return [Message("tool", [read_result(value, parts, is_legacy=role == "function")], value)]
    if refusal := text_at(value, "refusal"):
        parts.append(Refusal(refusal))
    if not content and (spoken := text_at(object_at(value, "audio"), "transcript")):
        parts.append(Text(spoken))  # The id of a spoken reply expires, and its words do not.
    messages = split_results(role, [*parts, *calls], value)
    messages[-1].name = text_at(value, "name") or None
    return messages


def read_calls(value: Fields) -> list[ToolCall]:
    listed = objects_at(value, "tool_calls")
    calls = [_read_call(call, slot) for call, slot in zip(listed, slots_of(listed), strict=True)] if listed else []
    if not calls and (name := text_at(legacy := object_at(value, "function_call"), "name")) is not None:
        calls.append(ToolCall("", name, text_at(legacy, "arguments") or "", {"function": legacy}, "legacy", False))
    return calls


def read_result(value: Fields, parts: list[Part], is_legacy: bool) -> ToolResult:
    call_id, listed = text_at(value, "tool_call_id"), value.get("tool_call_ids")
    if call_id is None and listed and isinstance(listed, list):
        call_id = listed[0]
    parts = [part for part in parts if not isinstance(part, ToolCall | ToolResult)]
    kind: Any = "legacy" if is_legacy else "function"
    return ToolResult(call_id or "", parts, value, text_at(value, "name"), kind, has_id=not is_legacy)


def _read_call(call: Fields, slot: int) -> ToolCall:
    kind, field = ("function", "arguments") if call.get("function") is not None else ("custom", "input")
    details = object_at(call, kind)
    name, arguments = text_at(details, "name") or "", text_at(details, field) or ""
    return ToolCall(text_at(call, "id") or "", name, arguments, call, cast(Any, kind), slot=slot)


def slots_of(calls: list[Fields]) -> list[int]:
    """A call's slot is its `index`, as in a streamed message, or else its place in the list."""
    slots = [index for call in calls if type(index := call.get("index")) is int and 0 <= index < 10**SLOT_DIGITS]
    is_usable = len(slots) == len(calls) and all(first < second for first, second in pairwise(slots))
    return slots if is_usable else list(range(len(calls)))


def encode(run: Sequence[Message]) -> list[Fields]:
    return [
        {"role": message.role, "content": text}
        if (text := lone_text(message.parts)) is not None and message.name is None and message.stored is None
        else _encode_message(message)
        for message in run
    ]


def _encode_message(message: Message) -> Fields:
    if (result := message.result) is not None:
        content = _encode_content(result.parts, "tool") or ""
        if result.kind == "legacy":
            return {"role": "function", "content": content, "name": result.name or "unknown"}
        return {"role": "tool", "content": content, "tool_call_id": result.call_id}
    calls = message.calls
    fields: Fields = {"role": message.role, "content": _encode_content(message.parts, message.role)}
    if message.name:
        fields["name"] = message.name
    if refusal := "".join(part.text for part in message.parts if type(part) is Refusal):
        fields["refusal"] = refusal
    if message.role == "assistant" and message.stored:
        fields |= _signed_fields(message.stored)
        if calls:  # DeepSeek and Kimi refuse a tool loop without its reasoning.
            fields |= _reasoning_fields(message.stored)
    if calls and calls[0].kind == "legacy":
        fields["function_call"] = {"name": calls[0].name, "arguments": calls[0].arguments}
    elif calls:
        fields["tool_calls"] = [_encode_call(call) for call in calls]
    return fields


def _encode_content(parts: list[Part], role: Role) -> str | list[Fields] | None:
    shown = [part for part in parts if isinstance(part, Text | Media | Reasoning)]
    if all(type(part) is Text and part.stored is None for part in shown) and (len(shown) < 2 or role == "assistant"):
        return "".join(cast(Text, part).text for part in shown) if shown else None
    return [_encode_part(part) for part in shown]


def _encode_part(part: Text | Media | Reasoning) -> Fields:
    stored = part.stored or {}
    if isinstance(part, Reasoning):
        return stored
    caching = {name: stored[name] for name in _CACHE_FIELDS if stored.get(name)}
    if isinstance(part, Text):
        return {"type": "text", "text": part.text} | caching | _signed_fields(stored)
    if part.kind == "image":
        kind, details = "image_url", without_none(url=part.as_url, detail=part.detail)
    elif part.kind == "audio":
        kind, details = "input_audio", {"data": part.data, "format": _AUDIO_FORMATS[part.likely_type]}
    elif part.data:
        kind, details = "file", {"file_data": part.as_url, "filename": part.name_to_send}
    else:
        kind, details = "file", without_none(file_id=part.file_id, filename=part.filename)
    return {"type": kind, kind: details} | caching


def _encode_call(call: ToolCall) -> Fields:
    kind, field = ("custom", "input") if call.kind == "custom" else ("function", "arguments")
    details = {"name": call.name, field: call.arguments}
    if call.stored is None:
        return {"id": call.id, "type": kind, kind: details}
    details |= _unknown_fields(object_at(call.stored, kind))
    return {"id": call.id, "type": kind, kind: details} | _unknown_fields(call.stored)


def _unknown_fields(call: Fields) -> Fields:
    return {name: value for name, value in call.items() if name not in _KNOWN_CALL_FIELDS and value is not None}


def _reasoning_fields(fields: Fields) -> Fields:
    found = {name: value for name in REASONING_FIELDS if isinstance(value := fields.get(name), str)}
    steps = {name: [step for step in objects_at(fields, name) if _has_text(step)] for name in REASONING_FIELDS}
    return found | {name: kept for name, kept in steps.items() if kept}


def _signed_fields(fields: Fields) -> Fields:
    """The fields that a provider needs back. Of a list of reasoning steps, only the signed ones."""
    signed = {}
    for name, value in fields.items():
        if name not in _REBUILT_FIELDS and _is_signed({name: value}):
            is_steps = isinstance(value, list) and not _SIGNATURE_NAME.search(name)
            signed[name] = list(filter(_is_signed, value)) if is_steps else value
    return signed


def _is_signed(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_is_signed, value))
    if not isinstance(value, dict) or not _has_text(value):
        return False
    return value.get("type") in _ENCRYPTED_TYPES or any(
        item and (_SIGNATURE_NAME.search(name) or _is_signed(item)) for name, item in value.items()
    )


def _has_text(block: Fields) -> bool:
    """A provider refuses a signature that comes without the text that it signs."""
    field = _SIGNED_TEXTS.get(text_at(block, "type") or "")
    return field is None or block.get(field) is not None


def _carries(role: Role, media: Media) -> bool:
    if role != "user":
        return False
    if media.kind == "image":
        return bool(media.data or media.url)
    if media.kind == "audio":
        return bool(media.data) and media.likely_type in _AUDIO_FORMATS
    return media.kind == "file" and bool(media.data or media.file_id)


def without_content(message: Raw) -> Raw:
    """The message with only its thinking and its calls."""
    fields: Fields = _decode_fields(message)
    content = bytes(fields.get("content", b""))
    parts = msgspec.json.decode(content, type=list[Raw]) if content.startswith(b"[") else []
    fields["content"] = [part for part in parts if is_thinking(load(part))] or None
    return to_raw({name: value for name, value in fields.items() if name not in ("refusal", "audio", "annotations")})


def without_call(message: Raw, slot: int) -> Raw:
    """The calls that are left keep their slots."""
    fields: Fields = _decode_fields(message)
    loaded = objects_at(load(message), "tool_calls")
    if len(loaded) < 2:
        return to_raw({name: value for name, value in fields.items() if name not in ("tool_calls", "function_call")})
    calls = msgspec.json.decode(fields["tool_calls"], type=list[dict[str, Raw]])
    kept = [one for one in zip(slots_of(loaded), calls, loaded, strict=True) if one[0] != slot]
    are_in_place = slots_of([one[2] for one in kept]) == [one[0] for one in kept]
    return to_raw(fields | {"tool_calls": [call if are_in_place else call | {"index": own} for own, call, _ in kept]})


CODEC = Codec(
    name="chat",
    recognises=lambda value: "role" in value,
    check=check,
    decode=decode,
    encode=encode,
    carries=_carries,
    replays=lambda role, part: role == "assistant" and type(part) is Reasoning and _is_signed(part.stored),
    has_chat_content=True,
)
