"""Chat Completions messages: a bare array, or a fine-tuning example. They are kept as they are written."""

from collections.abc import Callable

from chatkeep.formats.chat import ROLES
from chatkeep.transfer.conversation import (
    TOOL_KEYS,
    Conversation,
    Json,
    Node,
    as_text,
    first_of,
    object_at,
    objects_at,
    role_of,
    time_at,
)

_ROLES = {role: role for role in ROLES} | {"human": "user", "ai": "assistant", "model": "assistant"}
_ROLES |= {"observation": "tool"}
_KEYS = ("messages", "conversations", "conversation")


def is_message(value: Json) -> bool:
    return "role" in value and ("content" in value or value["role"] in ROLES)


def key_of_messages(record: Json, is_one: Callable[[Json], bool], keys: tuple[str, ...]) -> str | None:
    for key in keys:
        values = record.get(key)
        if isinstance(values, list) and any(isinstance(value, dict) and is_one(value) for value in values[:3]):
            return key
    return None


def recognises(record: Json) -> bool:
    return record.get("messages") == [] or key_of_messages(record, is_message, _KEYS) is not None


def read(record: Json) -> Conversation:
    messages = objects_at(record, key_of_messages(record, is_message, _KEYS) or "messages")
    return Conversation(
        "openai",
        [Node(None, None, [as_stored(message)], time_at(message, "created_at", "timestamp")) for message in messages],
        id=first_of(record, "id", "conversation_id"),
        title=record.get("title"),
        created_at=time_at(record, "created_at"),
        is_linear=True,
        system_prompt=record.get("system"),
        custom_data={key: record[key] for key in TOOL_KEYS if record.get(key) is not None} or None,
    )


def as_stored(message: Json) -> Json:
    """Change only what the store would refuse."""
    message["role"] = role_of(message.get("role"), _ROLES, "role")
    if isinstance(message.get("content"), dict):
        message["content"] = as_text(message["content"])
    functions = [object_at(call, "function") for call in objects_at(message, "tool_calls")]
    for function in (*functions, object_at(message, "function_call")):
        if "arguments" in function:
            function["arguments"] = as_text(function["arguments"])
    return message
