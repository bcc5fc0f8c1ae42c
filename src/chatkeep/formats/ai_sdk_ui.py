"""The AI SDK's `UIMessage`. A reply holds all of its steps, and a tool's part holds both the call and its result."""

from collections.abc import Sequence

from msgspec import Raw, Struct

from chatkeep.formats.codec import Codec
from chatkeep.formats.fields import (
    Fields,
    as_text,
    check_count,
    check_role,
    object_at,
    objects_at,
    text_at,
    without_none,
)
from chatkeep.formats.message import (
    Media,
    Message,
    Opaque,
    Part,
    Reasoning,
    StableIds,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from chatkeep.model.json_input import parse_value

_ROLES = ("system", "user", "assistant")
_STEP_START = {"type": "step-start"}
_DENIED = "Tool call execution denied."  # What the SDK itself tells a model.


class _Part(Struct, gc=False):
    type: str


class _Message(Struct, gc=False):
    role: str
    parts: list[_Part]
    id: str = ""


def _recognises(value: Fields) -> bool:
    if type(value.get("parts")) is not list or value.get("role") not in _ROLES or value.get("tool_calls"):
        return False
    # Before version 5, `content` repeated the text of the parts.
    return not value.get("content") or any(part.get("type") == "text" for part in objects_at(value, "parts"))


def _check(raw: Raw, where: str) -> None:
    message = parse_value(raw, _Message, where)
    check_role(message.role, _ROLES, where)
    check_count(message.parts, f"{where}.parts")


def _decode(value: Fields) -> list[Message]:
    messages = [step := Message(value["role"], [], value)]
    for stored in objects_at(value, "parts"):
        kind = text_at(stored, "type") or ""
        if kind == "steering-message":  # The user spoke while the reply was being written.
            messages.append(Message("user", [_read_part(part) for part in objects_at(stored, "parts")]))
            continue
        is_tool = kind.startswith("tool-") or kind == "dynamic-tool"
        has_moved_on = messages[-1] is not step and (not is_tool or messages[-1].role == "user")
        if has_moved_on or (kind == "step-start" and step.parts):
            messages.append(step := Message(value["role"], [], value))
        if not is_tool:
            step.parts.append(_read_part(stored))
            continue
        call, result = _read_tool(stored, kind)
        step.parts.append(call)
        if result and call.kind == "hosted":
            step.parts.append(result)
        elif result:
            messages.append(Message("tool", [result]))
    return messages


def _read_part(part: Fields) -> Part:
    kind, text, url = text_at(part, "type") or "", text_at(part, "text"), text_at(part, "url")
    if kind == "text" and text is not None:
        return Text(text, part)
    if kind in ("reasoning", "reasoning-file"):
        return Reasoning(text or "", part)
    if kind == "file" and url:
        return Media.of(part, media_type=text_at(part, "mediaType"), url=url, filename=text_at(part, "filename"))
    return Opaque(kind, part, is_content=not kind.startswith(("data-", "source", "step-start", "custom")))


def _read_tool(stored: Fields, kind: str) -> tuple[ToolCall, ToolResult | None]:
    part = object_at(stored, "toolInvocation") or stored  # Nested before version 5.
    name = text_at(part, "toolName") or kind.removeprefix("tool-")
    given: object = next((part[field] for field in ("input", "rawInput", "args") if part.get(field) is not None), {})
    call = ToolCall(text_at(part, "toolCallId") or "", name, as_text(given), stored if part is stored else None)
    call.kind = "hosted" if part.get("providerExecuted") is True else "function"
    match state := part.get("state"):
        case "output-available" | "result":
            output = as_text(part.get("output", part.get("result")))
        case "output-error":
            output = text_at(part, "errorText") or ""
        case "output-denied":
            output = text_at(object_at(part, "approval"), "reason") or _DENIED
        case _:
            return call, None
    is_error = state in ("output-error", "output-denied")
    own = None if call.kind == "hosted" else call.stored
    return call, ToolResult(call.id, [Text(output)], own, name, call.kind, is_error)


def _encode(run: Sequence[Message]) -> list[Fields]:
    encoded: list[Fields] = []
    ids = StableIds()
    with_calls = {id(call.result) for message in run for call in message.calls}
    last_entry = None
    for message in run:
        if (result := message.result) is None:
            parts = [_encode_part(part) for part in message.parts]
        elif id(result) in with_calls:
            continue
        else:
            parts = [_encode_call(ToolCall(result.call_id, result.name or "unknown", "{}", result=result))]
        role = {"tool": "assistant", "developer": "system"}.get(message.role, message.role)
        if message.entry is last_entry and role == encoded[-1]["role"] == "assistant":
            encoded[-1]["parts"] += parts if parts[:1] == [_STEP_START] else [_STEP_START, *parts]
            continue
        last_entry = message.entry
        if not parts and role != "assistant":  # Only a reply may have none.
            parts = [{"type": "text", "text": ""}]
        encoded.append((message.stored or {}) | {"id": ids.next(message), "role": role, "parts": parts})
    return encoded


def _encode_part(part: Part) -> Fields:
    if type(part) is ToolCall and part.kind != "hosted":
        return _encode_call(part)
    if part.stored:
        return part.stored
    if type(part) is Media:
        return without_none(type="file", mediaType=part.likely_type, url=part.as_url, filename=part.filename)
    return {"type": "text", "text": text_of([part])}


def _encode_call(call: ToolCall) -> Fields:
    stored, result = call.stored or {}, call.result
    is_dynamic = stored.get("type") == "dynamic-tool"
    named = {"type": "dynamic-tool", "toolName": call.name} if is_dynamic else {"type": f"tool-{call.name}"}
    fields = named | {"toolCallId": call.id, "input": call.input}
    if stored and (result is None or result.stored is stored):
        return stored | fields
    fields |= without_none(callProviderMetadata=stored.get("callProviderMetadata"))
    if result is None:
        return fields | {"state": "input-available"}
    if result.is_error:
        return fields | {"state": "output-error", "errorText": result.text}
    return fields | {"state": "output-available", "output": result.text}


CODEC = Codec(
    name="ai_sdk_ui",
    recognises=_recognises,
    check=_check,
    decode=_decode,
    encode=_encode,
    carries=lambda role, media: role in ("user", "assistant") and bool(media.as_url),
    has_own_id=True,
)
