"""Claude.ai's export: `chat_messages`, where one message holds thinking, calls and their results as blocks."""

import re
from typing import Any

from chatkeep.formats.imports import mention
from chatkeep.model.errors import InvalidRequest
from chatkeep.transfer.builder import MessageBuilder
from chatkeep.transfer.conversation import (
    Conversation,
    Json,
    MentionedFile,
    Node,
    as_id,
    as_name,
    as_text,
    first_of,
    joined,
    objects_at,
    optional_time_at,
    role_of,
    time_at,
)
from chatkeep.transfer.members import name_key

_ROLES = {"human": "user", "user": "user", "assistant": "assistant", "system": "system"}
_BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use", "tool_result", "image", "flag")
_INLINE_THINKING = re.compile(r"<antThinking>(.*?)(?:</antThinking>|\Z)", re.DOTALL | re.IGNORECASE)


def recognises(record: Json) -> bool:
    return "chat_messages" in record


def read(record: Json) -> Conversation:
    if record["chat_messages"] is None:
        raise InvalidRequest("chat_messages must be a list of objects.")
    nodes: list[Node] = []
    for message in objects_at(record, "chat_messages"):
        parent = as_id(message.get("parent_message_uuid", nodes[-1].id if nodes else None))
        nodes.append(_node(message).placed(as_id(message.get("uuid")), parent, time_at(message, "created_at")))
    return Conversation(
        "claude",
        nodes,
        id=record.get("uuid"),
        title=first_of(record, "name", "title"),
        created_at=time_at(record, "created_at"),
        updated_at=optional_time_at(record, "updated_at"),
        is_linear=not any(message.get("parent_message_uuid") for message in objects_at(record, "chat_messages")),
        current=record.get("current_leaf_message_uuid"),
        pinned=record.get("is_starred") is True,
    )


def _node(message: Json) -> Node:
    sender = first_of(message, "sender", "role")
    builder = MessageBuilder(role := role_of(sender, _ROLES), sender)
    if isinstance(message.get("content"), str):
        blocks = [{"type": "text", "text": message["content"]}]
    else:
        blocks = objects_at(message, "content")
    for at, block in enumerate(blocks):
        if block.get("type") not in _BLOCKS and not block.get("text"):
            builder.unknown(block, f"content[{at}]")
    # `text` repeats the blocks, thinking included, so it counts only when they hold nothing.
    if not any(first_of(block, "text", "thinking", "name", "content") for block in blocks):
        blocks = [{"type": "text", "text": message.get("text")}]
    for block in blocks:
        match block.get("type"):
            case "thinking":
                builder.thinking(first_of(block, "thinking", "text"))
            case "tool_use":
                builder.call(block.get("name"), block.get("input"), block.get("id"))
            case "tool_result":
                builder.result(_result_text(block.get("content")), block.get("tool_use_id"), block.get("name"))
            case _ if role == "assistant":
                segments = _INLINE_THINKING.split(as_text(block.get("text")))
                for index, segment in enumerate(segments):
                    (builder.thinking if index % 2 else builder.text)(segment)
            case _:
                builder.text(block.get("text"))
    attachments = objects_at(message, "attachments")
    for attachment in attachments:
        builder.attachment(attachment.get("file_name"), attachment.get("extracted_content"))
    files = objects_at(message, "files") or objects_at(message, "files_v2")
    for file in files:
        if all(file.get("file_name") != attachment.get("file_name") for attachment in attachments):
            builder.attachment(file.get("file_name"))
    node = builder.node(message, ("summaries", "citations", "data", "source", "flag", "helpline"))
    # A mention that heads extracted text stays, so that the text is not taken for the user's own words.
    extracted = [one.get("file_name") for one in attachments if as_text(one.get("extracted_content")).strip()]
    node.files = [_file(one, one.get("file_name") in extracted) for one in attachments + files]
    return node


def _file(upload: Json, keeps_mention: bool) -> MentionedFile:
    name = as_name(upload.get("file_name"))
    keys = [as_text(first_of(upload, "file_uuid", "uuid", "id")), name_key(name or "")]
    return MentionedFile(keys, name, None if keeps_mention else mention("Attachment", name))


def _result_text(content: Any) -> Any:
    return joined(map(_block_text, content)) if isinstance(content, list) else content


def _block_text(block: Any) -> Any:
    if isinstance(block, dict) and block.get("type") in ("text", "image"):
        return block.get("text") if block["type"] == "text" else mention("Image")
    return block  # A search hit, say, with its title and address.
