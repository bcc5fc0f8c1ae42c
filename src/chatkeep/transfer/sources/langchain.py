"""LangChain messages, as `messages_to_dict`, `dumpd` or a message's own `model_dump` writes them."""

import copy

from chatkeep.formats.registry import CODECS
from chatkeep.transfer.builder import tool_call
from chatkeep.transfer.conversation import (
    Conversation,
    Json,
    Node,
    as_text,
    first_of,
    object_at,
    objects_at,
    role_of,
)
from chatkeep.transfer.sources import messages

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function", "chat": ""}
_NEVER_NULL = ("tool_calls", "invalid_tool_calls", "role")
_CALL_PARTS = ("tool_use", "tool_call", "function_call")  # They repeat `tool_calls`.


def is_message(value: Json) -> bool:
    return _kind(value) in _ROLES and not {"data", "kwargs", "content"}.isdisjoint(value)


def recognises(record: Json) -> bool:
    return messages.key_of_messages(record, is_message, ("messages",)) is not None


def read(record: Json) -> Conversation:
    given = objects_at(record, "messages")
    nodes = [
        messages.written_node(_as_dict(one), CODECS["langchain"], f"messages[{at}]") for at, one in enumerate(given)
    ]
    conversation = Conversation(
        "langchain", nodes, id=first_of(record, "id", "session_id", "thread_id"), is_linear=True
    )
    conversation.as_chat = conversation.read_as("langchain", [_as_chat(one) for one in copy.deepcopy(given)])
    return conversation


def _kind(message: Json) -> str:
    path = message.get("id")
    name = path[-1] if message.get("type") == "constructor" and path and isinstance(path, list) else message.get("type")
    return name.removesuffix("Chunk").removesuffix("Message").lower() if isinstance(name, str) else ""


def _data(given: Json) -> Json:
    return object_at(given, "data") or object_at(given, "kwargs") or given


def _as_dict(given: Json) -> Json:
    """The form of `messages_to_dict`, changed only where the store would refuse it."""
    data = {key: value for key, value in _data(given).items() if value is not None or key not in _NEVER_NULL}
    if isinstance(data.get("content"), dict):
        data["content"] = as_text(data["content"])
    return given | {"data": data} if "data" in given else {"type": _kind(given), "data": data}


def _as_chat(given: Json) -> Node:
    data = _data(given)
    extras, content = object_at(data, "additional_kwargs"), data.get("content")
    calls = [
        tool_call(call.get("name"), call.get("args"), call.get("id"))
        for call in objects_at(data, "tool_calls") + objects_at(data, "invalid_tool_calls")
    ] or objects_at(extras, "tool_calls")
    if calls and isinstance(content, list):
        content = [part for part in content if not (isinstance(part, dict) and part.get("type") in _CALL_PARTS)] or None
    optional = {
        "name": data.get("name"),
        "tool_calls": calls,
        "function_call": None if calls else extras.get("function_call"),
        "tool_call_id": data.get("tool_call_id"),
    }
    message = {"role": role_of(_kind(given), _ROLES) or data.get("role"), "content": content}
    return messages.chat_node(message | {key: value for key, value in optional.items() if value})
