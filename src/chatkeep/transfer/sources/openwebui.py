"""Open WebUI's export: `history.messages`. Thinking and tools are items of `output`, or else HTML in `content`."""

import contextlib
import html
import json
import re
from typing import Any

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
    object_at,
    objects_at,
    role_of,
    time_at,
)

_ROLES = {"user": "user", "assistant": "assistant", "system": "system"}
_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls)"((?:\s+[\w-]+="[^"]*")*)\s*>\s*(?:<summary>[^<]*</summary>)?'
    r"(.*?)(?:</details>|\Z)",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r'([\w-]+)="([^"]*)"')
_QUOTE_MARK = re.compile(r"^> ?", re.MULTILINE)


def recognises(record: Json) -> bool:
    chat = record.get("chat", record)
    if not isinstance(chat, dict):
        return False
    history = chat.get("history")
    return (isinstance(history, dict) and "messages" in history) or (chat is not record and "messages" in chat)


def read(record: Json) -> Conversation:
    chat = record.get("chat", record)
    history = object_at(chat, "history")
    tree = object_at(history, "messages")
    messages: list[tuple[Any, Json]] = [(key, as_object(value, "A message")) for key, value in tree.items()]
    if not tree:  # `chat.messages` repeats the current branch, and is all that chats made through the API have.
        messages = [(message.get("id"), message) for message in objects_at(chat, "messages")]
    nodes = [
        Node(as_id(key), as_id(one.get("parentId")), _messages(one), time_at(one, "timestamp"), one.get("model"))
        for key, one in messages
    ]
    return Conversation(
        "openwebui",
        nodes,
        id=first_of(record, "id") or chat.get("id"),
        title=first_of(record, "title") or chat.get("title"),
        created_at=time_at(record, "created_at") or time_at(chat, "timestamp"),
        is_linear=not tree,
        listed=[as_id(child) for _, one in messages for child in one.get("childrenIds") or ()],
        current=history.get("currentId"),
        system_prompt=object_at(chat, "params").get("system") or chat.get("system"),
        pinned=record.get("pinned") is True,
        archived=record.get("archived") is True,
    )


def _messages(message: Json) -> list[Json]:
    if not first_of(message, "role", "content"):  # A late status event leaves such a stub.
        return []
    role = role_of(message.get("role"), _ROLES, "role")
    builder = MessageBuilder(role)
    output = objects_at(message, "output")
    for item in output:
        _add_item(builder, item)
    if not output and role == "assistant":
        _add_html(builder, _text(message.get("content")))
    elif not output:
        builder.text(_text(message.get("content")))
    elif not any(item.get("type") == "message" for item in output):
        builder.text(_DETAILS.sub("", _text(message.get("content"))).strip())
    for file in objects_at(message, "files"):
        if (url := as_text(file.get("url"))).startswith("data:image/"):
            builder.image(url)
        else:
            stored = file["file"] if isinstance(file.get("file"), dict) else {}
            builder.attachment(
                first_of(file, "name") or stored.get("filename"), object_at(stored, "data").get("content")
            )
    return builder.done()


def _add_item(builder: MessageBuilder, item: Json) -> None:
    match item.get("type"):
        case "reasoning":
            builder.thinking(_text(item.get("content") or item.get("summary")))
        case "function_call":
            builder.call(item.get("name"), item.get("arguments"), first_of(item, "call_id", "id"))
        case "function_call_output":
            builder.result(_text(item.get("output")), item.get("call_id"))
        case "open_webui:code_interpreter":
            builder.call("code_interpreter", {"code": item.get("code")})
            builder.result(item.get("output"))
        case _:
            builder.text(_text(item.get("content")))


def _add_html(builder: MessageBuilder, content: str) -> None:
    position = 0
    for block in _DETAILS.finditer(content):
        builder.text(content[position : block.start()].strip())
        position, body = block.end(), html.unescape(block[3]).strip()
        if block[1] == "reasoning":
            builder.thinking(_QUOTE_MARK.sub("", body))
            continue
        values = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(block[2])}
        builder.call(values.get("name"), _unquoted(values.get("arguments", "")) or None, values.get("id"))
        if values.get("done") != "false":
            builder.result(_unquoted(values.get("result", body)), values.get("id"))
    builder.text(content[position:].strip() if position else content)


def _unquoted(text: str) -> str:
    """Arguments and results are written as JSON, even when they are JSON text already."""
    if text.startswith('"'):
        with contextlib.suppress(ValueError):
            inner: str = json.loads(text)
            return inner.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def _text(content: Any) -> str:
    if isinstance(content, list):
        return joined(part.get("text") if isinstance(part, dict) else part for part in content)
    return as_text(content)
