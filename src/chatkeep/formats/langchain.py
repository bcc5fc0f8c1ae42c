"""LangChain messages, in the `{"type", "data"}` form of its `messages_to_dict`, as chat messages.

They are read as plain data. Nothing here imports LangChain, or anything that a message names.
"""

from msgspec import Raw, Struct

from chatkeep.formats.chat import ROLES, ChatMessage, Content, Function, ToolCall, check_count, check_parts
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import EMPTY_OBJECT, parse_value

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function"}


class _Call(Struct, gc=False):
    name: str | None = None
    args: Raw = EMPTY_OBJECT
    id: str | None = None


class _InvalidCall(Struct, gc=False):
    name: str | None = None
    args: str | None = None
    id: str | None = None


class _Data(Struct, gc=False):
    content: Content = None
    role: str = ""
    tool_calls: tuple[_Call, ...] = ()
    invalid_tool_calls: tuple[_InvalidCall, ...] = ()
    tool_call_id: str | None = None
    response_metadata: Raw = EMPTY_OBJECT


class Message(Struct, gc=False):
    type: str
    data: _Data


def as_chat(raw: Raw, where: str) -> ChatMessage | None:
    """Check a caller's message, so that `to_chat` cannot fail on it later."""
    message = parse_value(raw, Message, where)
    data = message.data
    if message.type == "remove":
        raise InvalidRequest(f"{where} is a RemoveMessage, which is an instruction and not a message.", where)
    check_parts(data.content, f"{where}.data.content")
    check_count(data.tool_calls + data.invalid_tool_calls, f"{where}.data.tool_calls")
    return to_chat(message)


def to_chat(message: Message) -> ChatMessage:
    data = message.data
    calls = None
    if data.tool_calls or data.invalid_tool_calls:
        calls = [
            ToolCall(call.id or "", Function(call.name or "", bytes(call.args).decode())) for call in data.tool_calls
        ]
        calls += [
            ToolCall(call.id or "", Function(call.name or "", call.args or "")) for call in data.invalid_tool_calls
        ]
    return ChatMessage(_ROLES.get(message.type) or _other_role(message), data.content, calls, data.tool_call_id)


def response_metadata_of(message: Message) -> Raw:
    return _if_object(message.data.response_metadata)


def payload_of(custom: Message) -> Raw:
    """A custom message carries it as its first part."""
    content = custom.data.content
    return _if_object(content[0]) if content and isinstance(content, list) else EMPTY_OBJECT


def _other_role(message: Message) -> str:
    kind = message.type.removesuffix("MessageChunk").lower()
    if kind == "chat":
        return _ROLES.get(message.data.role) or (message.data.role if message.data.role in ROLES else "custom")
    return _ROLES.get(kind, "custom")


def _if_object(value: Raw) -> Raw:
    return value if value == EMPTY_OBJECT or memoryview(value)[0] == ord("{") else EMPTY_OBJECT
