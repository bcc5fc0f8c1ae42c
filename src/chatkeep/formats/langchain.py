"""LangChain messages, in the `{"type", "data"}` form of its `messages_to_dict`, as chat messages.

They are read as plain data. Nothing here imports LangChain, or anything that a message names.
"""

from typing import NamedTuple

from msgspec import Raw, Struct

from chatkeep.formats.chat import ROLES, ChatMessage, Content, Function, ToolCall, check_count, check_parts
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import parse_value

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function"}
_EMPTY_OBJECT = Raw(b"{}")


class _Call(Struct, gc=False):
    name: str | None = None
    args: Raw = _EMPTY_OBJECT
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
    response_metadata: Raw = _EMPTY_OBJECT


class _Message(Struct, gc=False):
    type: str
    data: _Data


class Extras(NamedTuple):
    response_metadata: Raw | None
    custom_data: Raw | None


def as_chat(raw: Raw, where: str) -> ChatMessage | None:
    message = parse_value(raw, _Message, where)
    data = message.data
    if message.type == "remove":
        raise InvalidRequest(f"{where} is a RemoveMessage, which is an instruction and not a message.", where)
    check_parts(data.content, f"{where}.data.content")
    calls = None
    if data.tool_calls or data.invalid_tool_calls:
        check_count(data.tool_calls + data.invalid_tool_calls, f"{where}.data.tool_calls")
        calls = [
            ToolCall(call.id or "", Function(call.name or "", bytes(call.args).decode())) for call in data.tool_calls
        ]
        calls += [
            ToolCall(call.id or "", Function(call.name or "", call.args or "")) for call in data.invalid_tool_calls
        ]
    return ChatMessage(_role_of(message), data.content, calls, data.tool_call_id)


def extras_of(raw: Raw) -> Extras:
    """What `POST /history` shows beside the chat form. A custom message carries its payload as its first part."""
    message = parse_value(raw, _Message)
    content = message.data.content
    payload = content[0] if content and isinstance(content, list) and _role_of(message) == "custom" else None
    return Extras(_if_object(message.data.response_metadata), _if_object(payload))


def _role_of(message: _Message) -> str:
    kind = message.type.removesuffix("MessageChunk").lower()
    if kind == "chat":
        return _ROLES.get(message.data.role) or (message.data.role if message.data.role in ROLES else "custom")
    return _ROLES.get(kind, "custom")


def _if_object(value: Raw | None) -> Raw | None:
    return value if value and memoryview(value)[0] == ord("{") else None
