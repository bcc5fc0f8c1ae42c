"""ChatGPT's export: a `mapping` of nodes. A call is a message to a tool, and has no id."""

from typing import Any

from chatkeep.model.errors import InvalidRequest
from chatkeep.transfer.conversation import (
    Conversation,
    Json,
    MessageBuilder,
    Node,
    as_id,
    as_object,
    as_text,
    first_of,
    joined,
    mention,
    object_at,
    objects_at,
    role_of,
    time_at,
)

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "developer", "tool": "tool"}
_THINKING = ("thoughts", "reasoning_recap")
_CONTEXT_KEYS = ("user_profile", "user_instructions", "model_set_context")


def recognises(record: Json) -> bool:
    return "mapping" in record


def read(record: Json) -> Conversation:
    if not isinstance(record["mapping"], dict):
        raise InvalidRequest("mapping must be an object.")
    mapping = {key: as_object(node, "A node") for key, node in record["mapping"].items()}
    parents = {as_id(child): key for key, node in mapping.items() for child in node.get("children") or ()}
    nodes = []
    for key, node in mapping.items():
        message = object_at(node, "message")
        parent = as_id(node.get("parent")) or parents.get(key)
        metadata = object_at(message, "metadata")
        messages = _messages(message, metadata) if message else []
        nodes.append(Node(key, parent, messages, time_at(message, "create_time"), metadata.get("model_slug")))
    return Conversation(
        "chatgpt",
        nodes,
        id=first_of(record, "conversation_id", "id"),
        title=record.get("title"),
        created_at=time_at(record, "create_time"),
        is_linear=not any("parent" in node or "children" in node for node in mapping.values()),
        listed=parents,
        current=record.get("current_node"),
        pinned=bool(record.get("pinned_time") or record.get("is_starred")),
        archived=record.get("is_archived") is True,
    )


def _messages(message: Json, metadata: Json) -> list[Json]:
    author, content = object_at(message, "author"), object_at(message, "content")
    if metadata.get("is_visually_hidden_from_conversation"):
        return []
    role = role_of(author.get("role"), _ROLES, "author.role")
    kind, text = as_text(content.get("content_type")), _text(content)
    builder = MessageBuilder("system" if kind.endswith("_editable_context") else role)
    if role == "tool":
        builder.result(text, name=author.get("name"))
    elif kind in _THINKING:
        builder.thinking(text)
    elif role == "assistant" and message.get("recipient") not in (None, "", "all"):
        builder.call(message["recipient"], text)
    else:
        builder.text(text)
        for upload in objects_at(metadata, "attachments"):
            if not as_text(upload.get("mime_type")).startswith("image/"):  # Those are among the parts.
                builder.attachment(upload.get("name"))
    return builder.done()


def _text(content: Json) -> str:
    if parts := content.get("parts"):
        return joined(map(_part_text, parts if isinstance(parts, list) else [parts]))
    if thoughts := objects_at(content, "thoughts"):
        return joined(thought.get(key) for thought in thoughts for key in ("summary", "content"))
    return as_text(first_of(content, "text", "result", "content", "summary")) or joined(map(content.get, _CONTEXT_KEYS))


def _part_text(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if part.get("content_type") == "image_asset_pointer":
        return mention("Image", part.get("asset_pointer"))
    return part.get("text")  # Speech has its transcript here, beside pointers to the sound.
