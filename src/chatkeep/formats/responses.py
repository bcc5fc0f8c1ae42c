"""Items of OpenAI's Responses API."""

import re
from collections.abc import Sequence
from itertools import groupby

from msgspec import UNSET, Raw, Struct, UnsetType, field

from chatkeep.formats import chat
from chatkeep.formats.codec import Codec, PromptRules
from chatkeep.formats.content_parts import hosted_result, read_content
from chatkeep.formats.fields import Fields, as_text, check_count, check_role, objects_at, text_at, without_none
from chatkeep.formats.message import (
    Media,
    Message,
    Opaque,
    Part,
    Reasoning,
    Refusal,
    Role,
    Text,
    ToolCall,
    ToolResult,
    lone_text,
    text_of,
)
from chatkeep.model.json_input import parse_value

PLACEHOLDER_ID = "__fake_id__"  # The Agents SDK gives it to every item of a Chat Completions model.

_ROLES = ("user", "assistant", "system", "developer")
_OTHER_TYPES = re.compile(
    r"\w+_(call|output)|mcp_\w+|(reasoning|compaction)\w*|program|item_reference|additional_tools"
    r"|configuration_update|current_time_reminder"
)
_OTHER_CALLS = ("mcp_approval_request", "program")
# A hosted tool's item has its input, and sometimes its output, under a name of its own.
_INPUT_FIELDS = ("arguments", "action", "actions", "queries", "code", "operation", "revised_prompt")
_OUTPUT_FIELDS = ("output", "outputs", "results", "result", "error", "tools", "approve")


class _Item(Struct, gc=False):
    type: str | None = None  # A message may leave it out, and so may a reference.
    id: Raw | UnsetType = UNSET
    role: Raw | UnsetType = UNSET
    content: Raw | UnsetType = UNSET
    encryption: Raw | UnsetType = field(default=UNSET, name="__enc__")  # The Agents SDK's `EncryptedSession`.


class _Part(Struct, gc=False):
    type: str = ""


class _Message(Struct, gc=False):
    role: str
    content: str | list[_Part]


class _FunctionCall(Struct, gc=False):
    call_id: str
    name: str
    arguments: str


class _CustomCall(Struct, gc=False):
    call_id: str
    name: str
    input: str


class _Output(Struct, gc=False):
    output: str | list[_Part]
    call_id: str | None = None


def type_of(item: Raw, where: str = "item") -> str:
    shape = parse_value(item, _Item, where)
    if shape.type is not None:
        return shape.type
    if shape.encryption is not UNSET and shape.role is UNSET:
        return "encrypted"
    is_reference = shape.id is not UNSET and shape.role is UNSET and shape.content is UNSET
    return "item_reference" if is_reference else "message"


def _recognises(value: Fields) -> bool:
    kind = text_at(value, "type") or ""
    if kind == "message":
        return value.get("role") in _ROLES and chat.OWN_FIELDS.isdisjoint(value) and value.get("content") is not None
    return bool(_OTHER_TYPES.fullmatch(kind)) and ("role" not in value or kind == "additional_tools")


def _check(item: Raw, where: str) -> None:
    match type_of(item, where):
        case "message":
            message = parse_value(item, _Message, where)
            check_role(message.role, _ROLES, where)
            check_count(message.content if isinstance(message.content, list) else (), f"{where}.content")
        case "function_call":
            parse_value(item, _FunctionCall, where)
        case "custom_tool_call":
            parse_value(item, _CustomCall, where)
        case "function_call_output" | "custom_tool_call_output":
            output = parse_value(item, _Output, where).output
            check_count(output if isinstance(output, list) else (), f"{where}.output")


def _decode(item: Fields) -> list[Message]:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "message":
        return [Message(item["role"], _read_content(item["content"]), item)]
    if kind in ("function_call_output", "custom_tool_call_output"):
        result = ToolResult(item.get("call_id") or "", _read_content(item["output"]), item, text_at(item, "name"))
        result.kind = "custom" if kind == "custom_tool_call_output" else "function"
        return [Message("tool", [result])]
    return [Message("assistant", _read_fragment(item, kind), is_fragment=True)]


def _read_content(content: object) -> list[Part]:
    return [part for part in read_content(content) if not isinstance(part, Reasoning | ToolCall | ToolResult)]


def _read_fragment(item: Fields, kind: str) -> list[Part]:
    if kind == "function_call":
        return [ToolCall(item["call_id"], item["name"], item["arguments"], item)]
    if kind == "custom_tool_call":
        return [ToolCall(item["call_id"], item["name"], item["input"], item, "custom")]
    if kind == "reasoning":
        steps = objects_at(item, "content") or objects_at(item, "summary")
        return [Reasoning("\n\n".join(text_at(step, "text") or "" for step in steps), item)]
    call_id = text_at(item, "call_id", "approval_request_id", "id")
    output = next((item[name] for name in _OUTPUT_FIELDS if item.get(name) is not None), None)
    if kind.endswith("_output") or kind == "mcp_approval_response":
        return [hosted_result(call_id, output, item)]
    if not kind.endswith("_call") and kind not in _OTHER_CALLS:
        return [Opaque(kind, item)]
    given = {name: item[name] for name in _INPUT_FIELDS if item.get(name) is not None}
    name = text_at(item, "name") or kind.removesuffix("_call")
    parts: list[Part] = [ToolCall(call_id or "", name, as_text(given.get("arguments", given)), item, "hosted")]
    if kind == "image_generation_call" and (data := text_at(item, "result")):
        image = Media.of({}, media_type=f"image/{text_at(item, 'output_format') or 'png'}", data=data)
        return [*parts, ToolResult(call_id or "", [image], kind="hosted")]
    return parts if output is None else [*parts, hosted_result(call_id, output, None)]


def _encode(run: Sequence[Message]) -> list[Fields]:
    items: list[Fields] = []
    for message in run:
        # Nothing may be said between a call and its output. This format's own items are in a valid order already.
        ordered = (
            message.parts if message.format == "responses" else sorted(message.parts, key=_is_content, reverse=True)
        )
        for is_content, group in groupby(ordered, _is_content):
            parts = list(group)
            items += [encode_message(message, parts)] if is_content else map(encode_item, parts)
    return items


def _is_content(part: Part) -> bool:
    return isinstance(part, Text | Refusal | Media) or (type(part) is Opaque and part.is_content)


def encode_message(message: Message, parts: list[Part]) -> Fields:
    stored = _replayed(message.stored)
    is_output = message.role == "assistant"
    if all(type(part) is Text and part.stored is None for part in parts) and (is_output or len(parts) == 1):
        return stored | {"role": message.role, "content": text_of(parts)}
    content = [part.stored or _encode_part(part, is_output) for part in parts]
    return stored | {"role": message.role, "content": content, "type": "message"}


def encode_item(part: Part) -> Fields:
    stored = _replayed(part.stored)
    if type(part) is ToolCall and part.kind != "hosted":
        kind, name = ("custom_tool_call", "input") if part.kind == "custom" else ("function_call", "arguments")
        return stored | {"type": kind, "call_id": part.id, "name": part.name, name: part.arguments}
    if type(part) is ToolResult and part.kind != "hosted":
        output = lone_text(part.parts) if part.parts else ""
        return stored | {
            "type": "custom_tool_call_output" if part.kind == "custom" else "function_call_output",
            "call_id": part.call_id,
            "output": [one.stored or _encode_part(one, False) for one in part.parts] if output is None else output,
        }
    return stored


def _encode_part(part: Part, is_output: bool) -> Fields:
    if isinstance(part, Media):
        if part.kind == "image":
            return without_none(
                type="input_image", image_url=part.as_url, file_id=part.file_id, detail=part.detail or "auto"
            )
        if part.data:
            return {"type": "input_file", "file_data": part.as_url, "filename": part.name_to_send}
        return without_none(type="input_file", file_url=part.url, file_id=part.file_id, filename=part.filename)
    text = text_of([part])
    if not is_output:
        return {"type": "input_text", "text": text}
    if isinstance(part, Refusal):
        return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "text": text, "annotations": []}


def _replayed(item: Fields | None) -> Fields:
    """Without the Agents SDK's own notes, which the API refuses."""
    if not item:
        return {}
    return {
        name: value
        for name, value in item.items()
        if name != "provider_data" and (name, value) != ("id", PLACEHOLDER_ID)
    }


def _replays(role: Role, part: Part) -> bool:
    stored = part.stored or {}
    return "__enc__" not in stored and not (type(part) is Reasoning and stored.get("id") == PLACEHOLDER_ID)


def _carries(role: Role, media: Media) -> bool:
    return role != "assistant" and media.kind != "video" and bool(media.data or media.url or media.file_id)


CODEC = Codec(
    name="responses",
    recognises=_recognises,
    check=_check,
    decode=_decode,
    encode=_encode,
    carries=_carries,
    replays=_replays,
    rules=PromptRules(call_id=re.compile(r".{1,64}", re.DOTALL)),
)
