"""Open WebUI's export: `history.messages`. Thinking and tools are items of `output`, or else HTML in `content`."""

import contextlib
import html
import json
import re
from typing import Any

from chatkeep.transfer.builder import MessageBuilder
from chatkeep.transfer.conversation import (
    Conversation,
    Json,
    Node,
    as_id,
    as_object,
    as_text,
    first_of,
    joined,
    object_at,
    objects_at,
    optional_time_at,
    role_of,
    system_node,
    time_at,
)

_ROLES = {"user": "user", "assistant": "assistant", "system": "system"}
_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls|code_interpreter)"((?:\s+[\w-]+="[^"]*")*)\s*>'
    r"\s*(?:<summary>[^<]*</summary>)?(.*?)(?:</details>|\Z)",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r'([\w-]+)="([^"]*)"')
_BESIDE_CONTENT = ("statusHistory", "sources", "citations", "followUps", "annotation", "usage", "info")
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
        _node(one).placed(as_id(key), as_id(one.get("parentId")), time_at(one, "timestamp"), one.get("model"))
        for key, one in messages
    ]
    return Conversation(
        "openwebui",
        nodes,
        id=first_of(record, "id") or chat.get("id"),
        title=first_of(record, "title") or chat.get("title"),
        created_at=time_at(record, "created_at") or time_at(chat, "timestamp"),
        updated_at=optional_time_at(record, "updated_at"),
        is_linear=not tree,
        listed=[as_id(child) for _, one in messages for child in one.get("childrenIds") or ()],
        current=history.get("currentId"),
        system_prompt=system_node(object_at(chat, "params").get("system") or chat.get("system")),
        pinned=record.get("pinned") is True,
        archived=record.get("archived") is True,
    )


def _node(message: Json) -> Node:
    builder = MessageBuilder(role := role_of(message.get("role"), _ROLES), message.get("role"))
    output = objects_at(message, "output")
    for at, item in enumerate(output):
        _add_item(builder, item, f"output[{at}]")
    if isinstance(message.get("content"), list):
        for at, part in enumerate(message["content"]):
            if isinstance(part, dict) and not part.get("text"):
                builder.unknown(part, f"content[{at}]")
    if isinstance(error := message.get("error"), dict) and not output and not message.get("content"):
        builder.text(error.get("content"))  # The page shows it in place of the reply.
    if not output and role == "assistant":
        _add_html(builder, _text(message.get("content")))
    elif not output:
        builder.text(_text(message.get("content")))
    elif not any(item.get("type") == "message" for item in output):
        builder.text(_DETAILS.sub("", _text(message.get("content"))).strip())
    if isinstance(merged := message.get("merged"), dict):  # Several models' replies as one.
        builder.text(merged.get("content"))
    for file in objects_at(message, "files"):
        if (url := as_text(file.get("url"))).startswith("data:image/"):
            builder.image(url)
        else:
            stored = file["file"] if isinstance(file.get("file"), dict) else {}
            builder.attachment(
                first_of(file, "name") or stored.get("filename"), object_at(stored, "data").get("content")
            )
    return builder.node(message, _BESIDE_CONTENT)


def _add_item(builder: MessageBuilder, item: Json, place: str) -> None:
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
        case _ if text := _text(item.get("content")):
            builder.text(text)
        case kind if not as_text(kind).endswith("_call"):  # A provider's own tool, which has only a query.
            builder.unknown(item, place)


def _add_html(builder: MessageBuilder, content: str) -> None:
    position = 0
    for block in _DETAILS.finditer(content):
        builder.text(content[position : block.start()].strip())
        position, body = block.end(), html.unescape(block[3]).strip()
        if block[1] == "reasoning":
            builder.thinking(_QUOTE_MARK.sub("", body))
            continue
        values = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(block[2])}
        if block[1] == "code_interpreter":
            code, printed = _unfenced(block[3].strip())
            output = _unquoted(values.get("output", printed))
            has_run = output or values.get("done") != "false"
            builder.call_within_text("code_interpreter", {"code": code}, output if has_run else None)
            continue
        builder.call(values.get("name"), _unquoted(values.get("arguments", "")) or None, values.get("id"))
        if values.get("done") != "false":
            builder.result(_unquoted(values.get("result", body)), values.get("id"))
    builder.text(content[position:].strip() if position else content)


def _unfenced(body: str) -> tuple[str, str]:
    """The code, which is not escaped, and what follows its fence."""
    if not body.startswith("```"):
        return body, ""
    inside = body.partition("\n")[2]
    code, fence, rest = f"\n{inside}".rpartition("\n```")
    return (code[1:], rest.strip()) if fence else (inside, "")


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
