"""LibreChat's export: one conversation, flat or nested. A reply's `content` parts hold each call with its result."""

from typing import Any

from chatkeep.formats.imports import mention
from chatkeep.model.errors import InvalidRequest
from chatkeep.transfer.builder import MessageBuilder, attachment_text
from chatkeep.transfer.conversation import (
    Conversation,
    Json,
    Node,
    as_id,
    first_of,
    joined,
    object_at,
    objects_at,
    system_node,
    time_at,
)

_CAPTIONS = ("activity_label", "agent_update")


def recognises(record: Json) -> bool:
    messages = record.get("messages")
    first = messages[0] if messages and isinstance(messages, list) else {}
    is_flat = isinstance(first, dict) and "isCreatedByUser" in first
    return is_flat or "messagesTree" in record or {"conversationId", "exportAt"} <= record.keys()


def read(record: Json) -> Conversation:
    key = "messagesTree" if record.get("messagesTree") else "messages"
    waiting: list[tuple[Json, str | None]] = [(message, None) for message in reversed(objects_at(record, key))]
    nodes = []
    while waiting:
        message, nested_in = waiting.pop()
        node_id = as_id(message.get("messageId"))
        parent = nested_in or as_id(message.get("parentMessageId"))
        nodes.append(_node(message).placed(node_id, parent, time_at(message, "createdAt"), message.get("model")))
        waiting += [(child, node_id) for child in reversed(objects_at(message, "children"))]
    options = object_at(record, "options")
    return Conversation(
        "librechat",
        nodes,
        id=record.get("conversationId"),
        title=first_of(record, "title") or options.get("title"),
        is_linear=record.get("branches") is False and not record.get("recursive"),
        last_is_current=True,
        system_prompt=system_node(options.get("promptPrefix")),
    )


def _node(message: Json) -> Node:
    if "isCreatedByUser" not in message:
        raise InvalidRequest("A message has no isCreatedByUser.")
    builder = MessageBuilder("user" if message["isCreatedByUser"] else "assistant")
    parts = objects_at(message, "content")
    for at, part in enumerate(parts):
        match part.get("type"):
            case "think":
                builder.thinking(_value(part.get("think")))
            case "tool_call":
                _add_call(builder, object_at(part, "tool_call"))
            case "image_file" | "image_url":
                builder.text(mention("Image", object_at(part, "image_file").get("filename")))
            case "steer":
                files = [attachment_text(file.get("filename"), file.get("text")) for file in objects_at(part, "files")]
                builder.interruption(joined([_value(part.get("steer")), *files]))
            case _ if text := first_of(part, "text", "error"):
                builder.text(_value(text))
            case "summary":  # Of the earlier messages, for the model.
                builder.thinking(joined(block.get("text") for block in objects_at(part, "content")))
            case kind if kind not in _CAPTIONS:
                builder.unknown(part, f"content[{at}]")
    if not any(part.get("text") for part in parts):
        builder.text(message.get("text"))
    for file in objects_at(message, "files"):
        builder.attachment(file.get("filename"), file.get("text"))
    return builder.node(message, ("children", *_CAPTIONS))


def _add_call(builder: MessageBuilder, call: Json) -> None:
    """Agents put a call's fields on it, and assistants under the name of its type."""
    inner = object_at(call, "function") or object_at(call, "code_interpreter") or call
    builder.call(
        first_of(inner, "name") or call.get("type"), first_of(inner, "args", "arguments", "input"), call.get("id")
    )
    if (output := inner.get("output", inner.get("outputs"))) is not None:
        builder.result(output, call.get("id"))


def _value(text: Any) -> Any:
    return text.get("value") if isinstance(text, dict) else text
