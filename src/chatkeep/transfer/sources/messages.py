"""Messages in any of our formats: a bare array, a fine-tuning example or a request. They are kept as written."""

import copy
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from chatkeep.formats.chat import REASONING_FIELDS, ROLES
from chatkeep.formats.codec import Codec
from chatkeep.formats.message import Message, Opaque, Text
from chatkeep.formats.registry import CHAT, CODECS, decode, recognise
from chatkeep.formats.traits import role_of as role_of_entry
from chatkeep.model.entries import Entry
from chatkeep.model.errors import InvalidRequest
from chatkeep.transfer.conversation import (
    TOOL_KEYS,
    Conversation,
    Json,
    Node,
    Written,
    as_text,
    encode,
    first_of,
    is_blank_chat_message,
    joined,
    object_at,
    objects_at,
    role_of,
    system_node,
    time_at,
)
from chatkeep.transfer.unread import place_of_text

_ROLES = {role: role for role in ROLES} | {"human": "user", "ai": "assistant", "model": "assistant"}
_ROLES |= {"observation": "tool"}
_KEYS = ("messages", "conversations", "conversation", "contents", "input")
# Where logs and training sets put a reply that is not among the messages.
_REPLY_KEYS = ("output", "response", "completion", "choices", "candidates", "answer", "chosen", "rejected")
_BESIDE_CONTENT = (*REASONING_FIELDS, "response_metadata", "instructions")


def is_message(value: Json) -> bool:
    if "role" in value and ("content" in value or value["role"] in ROLES):
        return True
    codec = recognise(value)
    try:  # Other JSON has `parts` or a `type` too, so it must also read as something that was said.
        messages = _decoded(value, codec, "") if codec else []
    except (InvalidRequest, RecursionError):
        return False
    return any(type(part) is not Opaque for one in messages if one.role != "custom" for part in one.parts)


def key_of_messages(record: Json, is_one: Callable[[Json], bool], keys: tuple[str, ...]) -> str | None:
    for key in keys:
        values = record.get(key)
        if isinstance(values, list) and any(isinstance(value, dict) and is_one(value) for value in values[:3]):
            return key
    return None


def recognises(record: Json) -> bool:
    return record.get("messages") == [] or key_of_messages(record, is_message, _KEYS) is not None


def read(record: Json) -> Conversation:
    key = key_of_messages(record, is_message, _KEYS) or "messages"
    messages, replies = objects_at(record, key), {name: record.get(name) for name in _REPLY_KEYS}
    if key == "input" and isinstance(replies["output"], list):
        messages += objects_at({"output": replies.pop("output")}, "output")
    codecs = [recognise(message) or CHAT for message in messages]
    other = next((codec for codec in codecs if codec is not CHAT), None)
    conversation = Conversation(
        other.name if other else "openai",
        [],
        id=first_of(record, "id", "conversation_id"),
        title=record.get("title"),
        created_at=time_at(record, "created_at"),
        is_linear=True,
        system_prompt=_system_prompt(record, key),
        custom_data={name: record[name] for name in TOOL_KEYS if record.get(name) is not None} or None,
        unread=next(filter(None, (place_of_text(reply, name) for name, reply in replies.items())), None),
    )
    if (other or isinstance(record.get("system"), list)) and all("role" in message for message in messages):
        plain = [_timed(chat_node(message), message) for message in copy.deepcopy(messages)]
        conversation.as_chat = conversation.read_as("openai", plain, system_node(record.get("system")))
    for at, (message, codec) in enumerate(zip(messages, codecs, strict=True)):
        # Thinking on its own cannot join a next reply that has another format.
        has_parts = other and message.get("role") == "assistant" and isinstance(message.get("content"), list)
        node = written_node(message, codec, f"{key}[{at}]") if codec is not CHAT or has_parts else chat_node(message)
        conversation.nodes.append(_timed(node, message))
    return conversation


def written_node(message: Json, codec: Codec, where: str) -> Node:
    try:
        decoded = _decoded(message, codec, where)
    except InvalidRequest as error:
        if error.param != f"{where}.role":
            raise
        said = joined(one.text for one in _decoded(message | {"role": "user"}, codec, where))
        return chat_node({"role": message.get("role"), "content": said})
    if all(type(part) is Text and not part.text.strip() for one in decoded for part in one.parts):
        return Node(None, None, [], unread=place_of_text(message, known=_BESIDE_CONTENT))
    calls = tuple(call.id for one in decoded for call in one.calls if call.has_id)
    return Node(None, None, [message], written=Written(codec.name, role_of_entry(decoded), calls))


def chat_node(message: Json) -> Node:
    """Change only what the store would refuse."""
    name, message["role"] = message.get("role"), role_of(message.get("role"), _ROLES)
    if message["role"] == "custom" and name not in (None, "custom"):
        message.setdefault("name", as_text(name))
    if isinstance(message.get("content"), dict):
        message["content"] = as_text(message["content"])
    functions = [object_at(call, "function") for call in objects_at(message, "tool_calls")]
    for function in (*functions, object_at(message, "function_call")):
        if "arguments" in function:
            function["arguments"] = as_text(function["arguments"])
    is_blank = is_blank_chat_message(message) and not message.get("tool_call_id")
    unread = place_of_text(message | {"content": None}, known=_BESIDE_CONTENT) if is_blank else None
    return Node(None, None, [message], unread=unread)


def _decoded(message: Json, codec: Codec, where: str) -> list[Message]:
    raw = Raw(encode(message))
    codec.check(raw, where)
    return decode(Entry("", 0, None, "", message=raw, format=codec.name))


def _timed(node: Node, message: Json) -> Node:
    node.time = time_at(message, "created_at", "timestamp")
    return node


def _system_prompt(record: Json, key: str) -> Node | None:
    prompt: Any = first_of(record, "system", "systemInstruction", "system_instruction")
    if key == "input":
        prompt = prompt or record.get("instructions")
    if isinstance(prompt, dict) and (codec := recognise(message := prompt | {"role": "system"})) not in (None, CHAT):
        return written_node(message, codec or CHAT, "systemInstruction")
    if prompt and isinstance(prompt, list) and all(isinstance(block, dict) and "type" in block for block in prompt):
        return written_node({"role": "system", "content": prompt}, CODECS["anthropic"], "system")
    return system_node(prompt)
