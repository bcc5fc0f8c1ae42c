"""The parts of an OpenAI Chat Completions message that Chatkeep reads. The rest is stored unread."""

from collections.abc import Sized
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Raw, Struct

from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, LimitExceeded
from chatkeep.model.json_input import parse_value

Role = Literal["system", "developer", "user", "assistant", "tool", "function", "custom"]
ROLES = get_args(Role)
Content = str | list[Raw] | None

TEXT_PARTS = frozenset({"text", "input_text", "output_text"})
_THINKING_PARTS = frozenset(
    {"thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoning_text", "summary_text"}
)


class Function(Struct, gc=False):
    name: str
    arguments: Annotated[str, Meta(description="JSON text, kept as sent even when it is cut off.")] = ""


class CustomCall(Struct, gc=False):
    name: str
    input: str = ""


class ToolCall(Struct, gc=False):
    id: str
    function: Function | None = None
    custom: CustomCall | None = None


class ChatMessage(Struct, gc=False):
    """An OpenAI Chat Completions message. Fields that are not listed here are kept too."""

    role: Annotated[str, Meta(extra_json_schema={"enum": list(ROLES)})]
    content: Content = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    tool_call_ids: Annotated[
        list[str] | None, Meta(description="Some agents' spelling of `tool_call_id`; the first id counts.")
    ] = None
    function_call: Function | None = None


class ContentPart(Struct, gc=False):
    type: str = ""
    text: Any = None
    thought: Any = False  # Gemini flags thinking on an ordinary text part.

    @property
    def is_thinking(self) -> bool:
        return self.type in _THINKING_PARTS or self.thought is True


_PartOrText: Any = ContentPart | str
_decode_part = msgspec.json.Decoder(_PartOrText).decode


def parse_message(raw: Raw, where: str) -> ChatMessage:
    """Check a caller's message, so that no view of it can fail later."""
    message = parse_value(raw, ChatMessage, where)
    if message.role not in ROLES:
        raise InvalidRequest(f"{where}.role must be one of: {', '.join(ROLES)}.", f"{where}.role")
    if message.role == "tool" and answered_call_id(message) is None:
        raise InvalidRequest(
            f'{where} has role "tool" but no tool_call_id. Set it to the id of the call it answers.',
            f"{where}.tool_call_id",
        )
    if message.tool_calls:
        check_count(message.tool_calls, f"{where}.tool_calls")
    for index, call in enumerate(message.tool_calls or ()):
        if call.function is None and call.custom is None:
            param = f"{where}.tool_calls[{index}].function"
            raise InvalidRequest(f'{param} is required: {{"name": ..., "arguments": ...}}.', param)
    check_parts(message.content, f"{where}.content")
    return message


def check_count(parts: Sized, where: str) -> None:
    """Each view of a message takes a step in Python for each of its parts and calls."""
    if len(parts) > limits.MESSAGE_PARTS:
        raise LimitExceeded(f"{where} has too many items; the limit is {limits.MESSAGE_PARTS}.", where)


def check_parts(content: Content, where: str) -> None:
    if isinstance(content, list):
        check_count(content, where)
        for index, part in enumerate(content):
            parse_value(part, _PartOrText, f"{where}[{index}]")


def answered_call_id(message: ChatMessage) -> str | None:
    if message.tool_call_id is None and message.tool_call_ids:
        return message.tool_call_ids[0]
    return message.tool_call_id


def as_function(call: ToolCall) -> Function:
    if call.custom is not None and call.function is None:
        return Function(call.custom.name, call.custom.input)
    assert call.function is not None  # parse_message saw to it.
    return call.function


def text_of(content: Content) -> str:
    """The words of a message: no media and no thinking."""
    if not isinstance(content, list):
        return content or ""
    return "".join(text_of_part(_decode_part(part)) for part in content)


def without_thinking(parts: list[Raw]) -> list[Raw] | None:
    kept = [raw for raw in parts if isinstance(part := _decode_part(raw), str) or not part.is_thinking]
    return kept if kept or not parts else None


def text_of_part(part: ContentPart | str) -> str:
    if isinstance(part, str):
        return part
    is_text = part.type in TEXT_PARTS and isinstance(part.text, str) and not part.is_thinking
    return part.text if is_text else ""


def part_types(message: ChatMessage) -> list[str]:
    parts = map(_decode_part, message.content) if isinstance(message.content, list) else ()
    return [part.type for part in parts if isinstance(part, ContentPart)]
