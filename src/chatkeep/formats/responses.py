"""Items of OpenAI's Responses API, as chat messages."""

from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType, field

from chatkeep.formats.chat import (
    TEXT_PARTS,
    ChatMessage,
    Content,
    ContentPart,
    CustomCall,
    Function,
    ToolCall,
    check_count,
    text_of_part,
)
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import parse_value

_ROLES = ("user", "assistant", "system", "developer")


class _Item(Struct, gc=False):
    type: str | None = None  # A message may leave it out, and so may a reference.
    id: Raw | UnsetType = UNSET
    role: Raw | UnsetType = UNSET
    content: Raw | UnsetType = UNSET
    encryption: Raw | UnsetType = field(default=UNSET, name="__enc__")  # The Agents SDK's `EncryptedSession`.


class _Message(Struct, gc=False):
    role: str
    content: str | list[Raw]


class _FunctionCall(Struct, gc=False):
    call_id: str
    name: str
    arguments: str


class _CustomCall(Struct, gc=False):
    call_id: str
    name: str
    input: str


class _Output(Struct, gc=False):
    output: str | list[Raw]
    call_id: str | None = None


class Part(ContentPart):
    image_url: Any = None
    detail: Any = None
    file_id: Any = None
    file_data: Any = None
    filename: Any = None


def type_of(item: Raw, where: str = "item") -> str:
    shape = parse_value(item, _Item, where)
    if shape.type is not None:
        return shape.type
    if shape.encryption is not UNSET and shape.role is UNSET:
        return "encrypted"
    is_reference = shape.id is not UNSET and shape.role is UNSET and shape.content is UNSET
    return "item_reference" if is_reference else "message"


def as_chat(item: Raw, where: str) -> ChatMessage | None:
    """None for reasoning, hosted tools and every other kind that a chat message cannot express."""
    match type_of(item, where):
        case "message":
            message = parse_value(item, _Message, where)
            if message.role not in _ROLES:
                raise InvalidRequest(f"{where}.role must be one of: {', '.join(_ROLES)}.", f"{where}.role")
            return ChatMessage(message.role, _as_content(message.content, where, "content"))
        case "function_call":
            call = parse_value(item, _FunctionCall, where)
            return ChatMessage("assistant", None, [ToolCall(call.call_id, Function(call.name, call.arguments))])
        case "custom_tool_call":
            custom = parse_value(item, _CustomCall, where)
            return ChatMessage(
                "assistant", None, [ToolCall(custom.call_id, None, CustomCall(custom.name, custom.input))]
            )
        case "function_call_output" | "custom_tool_call_output":
            result = parse_value(item, _Output, where)
            return ChatMessage("tool", _as_content(result.output, where, "output"), tool_call_id=result.call_id)
    return None


def _as_content(content: str | list[Raw], item: str, field: str) -> Content:
    if isinstance(content, str):
        return content
    check_count(content, where := f"{item}.{field}")
    shown, texts = [], []
    for index, raw in enumerate(content):
        part = parse_value(raw, Part, f"{where}[{index}]")
        if not part.is_thinking:
            shown.append((part, raw))
            if part.type in TEXT_PARTS:
                texts.append(text_of_part(part))
    return "".join(texts) if len(texts) == len(shown) else [as_chat_part(part) or raw for part, raw in shown]


def as_chat_part(part: Part) -> Raw | None:
    converted: dict[str, Any]
    if part.type in ("input_text", "output_text"):
        converted = {"type": "text", "text": part.text}
    elif part.type == "input_image" and part.image_url:
        converted = {"type": "image_url", "image_url": _set_only(url=part.image_url, detail=part.detail)}
    elif part.type == "input_file" and (part.file_id or part.file_data):
        file = _set_only(file_id=part.file_id, file_data=part.file_data, filename=part.filename)
        converted = {"type": "file", "file": file}
    else:
        return None
    return Raw(msgspec.json.encode(converted))


def _set_only(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
