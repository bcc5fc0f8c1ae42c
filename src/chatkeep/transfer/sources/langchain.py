"""LangChain messages, as `messages_to_dict`, `dumpd` or a message's own `model_dump` writes them."""

from chatkeep.transfer.conversation import (
    Conversation,
    Json,
    Node,
    first_of,
    object_at,
    objects_at,
    role_of,
    tool_call,
)
from chatkeep.transfer.sources import openai

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function", "chat": ""}
_CALL_PARTS = ("tool_use", "tool_call", "function_call")  # They repeat `tool_calls`.


def is_message(value: Json) -> bool:
    return _kind(value) in _ROLES and not {"data", "kwargs", "content"}.isdisjoint(value)


def recognises(record: Json) -> bool:
    return openai.key_of_messages(record, is_message, ("messages",)) is not None


def read(record: Json) -> Conversation:
    nodes = [Node(None, None, [_message(message)]) for message in objects_at(record, "messages")]
    return Conversation("langchain", nodes, id=first_of(record, "id", "session_id", "thread_id"), is_linear=True)


def _kind(message: Json) -> str:
    path = message.get("id")
    name = path[-1] if message.get("type") == "constructor" and path and isinstance(path, list) else message.get("type")
    return name.removesuffix("Chunk").removesuffix("Message").lower() if isinstance(name, str) else ""


def _message(given: Json) -> Json:
    data = object_at(given, "data") or object_at(given, "kwargs") or given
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
    message = {"role": role_of(_kind(given), _ROLES, "type") or data.get("role"), "content": content}
    return openai.as_stored(message | {key: value for key, value in optional.items() if value})
