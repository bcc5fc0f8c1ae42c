"""Gemini's `Content`. The Python SDK spells its fields in snake case and the API in camel case, and each takes both."""

import base64
import re
from collections.abc import Sequence

from msgspec import Raw, Struct

from chatkeep.formats.codec import Codec, PromptRules
from chatkeep.formats.content_parts import hosted_result
from chatkeep.formats.fields import Fields, as_text, check_count, check_role, object_at, objects_at, text_at
from chatkeep.formats.message import (
    Media,
    Message,
    Opaque,
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
    split_results,
    text_of,
)
from chatkeep.model.json_input import parse_value

_ROLES: dict[str, Role] = {
    "user": "user",
    "model": "assistant",
    "assistant": "assistant",
    "system": "system",
    "tool": "user",
    "function": "user",
}
_WRITTEN_ROLES = {"assistant": "model", "tool": "user", "developer": "system"}
_SNAKE_BREAK = re.compile(r"_([a-z])")
# Gemini 3 refuses a call with no signature, and documents this one for calls that it did not make.
_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


class _Part(Struct, gc=False):
    text: str | None = None


class _Content(Struct, gc=False):
    parts: list[_Part]
    role: str | None = None


def _recognises(value: Fields) -> bool:
    if type(value.get("parts")) is not list or value.get("content"):
        return False
    parts = objects_at(value, "parts")
    return value.get("role") == "model" or (bool(parts) and not any("type" in part for part in parts))


def _check(raw: Raw, where: str) -> None:
    content = parse_value(raw, _Content, where)
    check_role(content.role or "user", tuple(_ROLES), where)
    check_count(content.parts, f"{where}.parts")


def _decode(value: Fields) -> list[Message]:
    role = _ROLES.get(text_at(value, "role") or "user", "custom")
    return split_results(role, [_read_part(part) for part in objects_at(value, "parts")])


def _camel(fields: Fields) -> Fields:
    """The fields that are set, under the API's names."""
    return {
        _SNAKE_BREAK.sub(lambda found: found[1].upper(), name) if "_" in name else name: value
        for name, value in fields.items()
        if value is not None
    }


def _read_part(stored: Fields) -> Part:
    part = _camel(stored)
    text = text_at(part, "text")
    if part.get("thought") is True or (text == "" and "thoughtSignature" in part):
        return Reasoning(text or "", stored)
    if text is not None:
        return Text(text, stored)
    if call := object_at(part, "functionCall"):
        call_id = text_at(call, "id") or ""
        return ToolCall(
            call_id, text_at(call, "name") or "", as_text(call.get("args") or {}), stored, has_id=bool(call_id)
        )
    if response := object_at(part, "functionResponse"):
        return _read_result(response, stored)
    if code := object_at(part, "executableCode"):
        return ToolCall(text_at(code, "id") or "", "code_execution", as_text(_camel(code)), stored, "hosted")
    if outcome := object_at(part, "codeExecutionResult"):
        return hosted_result(text_at(outcome, "id"), outcome.get("output"), stored)
    if hosted := _camel(object_at(part, "toolCall")):
        name = text_at(hosted, "toolName", "toolType") or "tool"
        return ToolCall(text_at(hosted, "id") or "", name, as_text(hosted.get("args", {})), stored, "hosted")
    if answer := object_at(part, "toolResponse"):
        return hosted_result(text_at(answer, "id"), answer.get("response"), stored)
    return _read_media(stored) or Opaque(
        next(iter(part), "part"), stored, is_content=bool(part.keys() - {"thoughtSignature"})
    )


def _read_media(stored: Fields) -> Media | None:
    part = _camel(stored)
    if not (file := _camel(object_at(part, "inlineData") or object_at(part, "fileData"))):
        return None
    return Media.of(
        stored,
        media_type=text_at(file, "mimeType"),
        data=text_at(file, "data"),
        url=text_at(file, "fileUri"),
        filename=text_at(file, "displayName"),
    )


def _read_result(response: Fields, stored: Fields) -> ToolResult:
    output = object_at(response, "response")
    # A response must be an object, so text is sent under one of these names.
    text = text_at(output, "output", "result", "error") if len(output) == 1 else None
    parts: list[Part] = [Text(as_text(output) if text is None else text)]
    parts += filter(None, map(_read_media, objects_at(response, "parts")))
    call_id = text_at(response, "id") or ""
    is_error = output.keys() == {"error"}
    return ToolResult(call_id, parts, stored, text_at(response, "name"), is_error=is_error, has_id=bool(call_id))


def _encode(run: Sequence[Message]) -> list[Fields]:
    encoded: list[Fields] = []
    follows_result = False
    for message in run:
        parts = [_encode_part(part) for part in message.parts]
        if follows_result and message.role == "tool":  # A reply's responses must all be in the one content after it.
            encoded[-1]["parts"] += parts
        else:
            encoded.append({"role": _WRITTEN_ROLES.get(message.role, message.role), "parts": parts})
        follows_result = message.role == "tool"
    return encoded


def _encode_part(part: Part) -> Fields:
    stored = part.stored or {}
    if type(part) is ToolCall and part.kind != "hosted":
        call = {"name": part.name, "args": part.input} | ({"id": part.id} if part.has_id else {})
        return _with(stored, "functionCall", "function_call", call)
    if type(part) is ToolResult and part.kind != "hosted":
        response: Fields = {"name": part.name or "unknown"} | ({"id": part.call_id} if part.has_id else {})
        if not stored:
            response["response"] = {"error" if part.is_error else "output": part.text}
            if media := [one.stored or _encode_media(one) for one in part.parts if type(one) is Media]:
                response["parts"] = media
        return _with(stored, "functionResponse", "function_response", response)
    return stored or (_encode_media(part) if type(part) is Media else {"text": text_of([part])})


def _with(stored: Fields, camel: str, snake: str, changes: Fields) -> Fields:
    name = snake if stored.get(snake) else camel
    return stored | {name: object_at(stored, name) | changes}


def _encode_media(media: Media) -> Fields:
    named = {"displayName": media.filename} if media.filename else {}
    if media.data:
        return {"inlineData": {"mimeType": media.likely_type, "data": media.data} | named}
    return {"fileData": {"mimeType": media.likely_type, "fileUri": media.url} | named}


CODEC = Codec(
    name="gemini",
    recognises=_recognises,
    check=_check,
    decode=_decode,
    encode=_encode,
    carries=lambda role, media: bool(media.data or (media.url and role != "tool")),
    rules=PromptRules(
        keeps_system_apart=True,
        alternation="strict",
        not_in_tool_names=re.compile(r"^[^a-zA-Z_]|[^a-zA-Z0-9_.:-]"),
        fields_of_foreign_call={"thoughtSignature": _NO_SIGNATURE},
    ),
)
