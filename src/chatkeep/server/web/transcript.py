"""A window of entries laid out for reading, with each tool call beside its result."""

import contextlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from markupsafe import Markup

from chatkeep.formats.chat import ChatMessage, Content, answered_call_id, as_function, text_of
from chatkeep.formats.transcript import check_as_chat
from chatkeep.history.messages.browsing import Window
from chatkeep.model.entries import Entry
from chatkeep.server.web.markup import Typesetter, image

_MOST_PARTS = 100
_MOST_PART_VALUES = 10_000
_RESULT_ROLES = ("tool", "function")


@dataclass
class ToolUse:
    name: str
    summary: str
    arguments: Markup
    result: "Message | None" = None


@dataclass
class Message:
    entry: Entry
    role: str
    body: Markup
    calls: list[ToolUse] = field(default_factory=list)
    hidden_calls: int = 0
    is_editable: bool = False

    @property
    def ending(self) -> str:
        """Why an incomplete message is so."""
        match _decoded(bytes(self.entry.response_metadata or b"{}")):
            case {"finish_reason": "cancelled"}:
                return "Stopped."
            case {"finish_reason": "error"}:
                return "The model failed before it finished."
            case _:
                return "This message was not finished."


class Layout(NamedTuple):
    messages: list[Message]
    before: int | None  # The `seq` that older messages come before, if there are any.
    after: int | None


def lay_out(window: Window, at: str | None) -> Layout:
    parsed = [(entry, _as_chat(entry)) for entry in window.entries]
    parsed = _without_split_calls(parsed, window, at)
    typesetter = Typesetter()
    messages: list[Message] = []
    waiting: dict[str | None, ToolUse] = {}
    for entry, chat in parsed:
        if chat is None:
            messages.append(Message(entry, "item", typesetter.data(bytes(entry.message).decode())))
            continue
        is_result = chat.role in _RESULT_ROLES
        message = Message(entry, "tool" if is_result else chat.role, _body(typesetter, chat.content, is_result))
        message.is_editable = entry.format == "chat" and chat.role == "user" and isinstance(chat.content, str)
        # A result where the tree forks stands alone, so that its switcher shows.
        if is_result and entry.id not in window.siblings and (use := waiting.pop(answered_call_id(chat), None)):
            use.result = message
            continue
        calls = chat.tool_calls or []
        functions = [(call.id, as_function(call)) for call in calls[:_MOST_PARTS]]
        for call_id, function in [*functions, *([(None, chat.function_call)] if chat.function_call else [])]:
            waiting[call_id] = ToolUse(
                function.name[:200], function.arguments[:200], typesetter.data(function.arguments)
            )
            message.calls.append(waiting[call_id])
        message.hidden_calls = len(calls) - len(functions)
        messages.append(message)
    before = parsed[0][0].seq if window.has_older else None
    return Layout(messages, before, parsed[-1][0].seq if window.has_newer else None)


def _as_chat(entry: Entry) -> ChatMessage | None:
    if entry.format == "chat":  # Checked when it was stored, which takes long for a message of many parts.
        return msgspec.json.decode(entry.message, type=ChatMessage)
    return check_as_chat(entry.format, entry.message, "message")


def _without_split_calls(
    parsed: list[tuple[Entry, ChatMessage | None]], window: Window, at: str | None
) -> list[tuple[Entry, ChatMessage | None]]:
    """Leave the calls and results at an open edge to the next window, which holds the rest of them."""
    others = [index for index, (_, chat) in enumerate(parsed) if chat is None or chat.role not in _RESULT_ROLES]
    if not others:
        return parsed
    first = others[0] if window.has_older else 0
    last_chat = parsed[others[-1]][1]
    end = others[-1] if window.has_newer and last_chat and last_chat.tool_calls else len(parsed)
    loses_target = any(entry.id == at for entry, _ in parsed[:first] + parsed[end:])
    return parsed if loses_target or first >= end else parsed[first:end]


def _body(typesetter: Typesetter, content: Content, is_result: bool) -> Markup:
    def words(text: str) -> Markup:
        if not text:
            return Markup()
        return typesetter.data(text) if is_result else typesetter.prose(text)

    if not isinstance(content, list):
        return words(content or "")
    pieces = []
    for part in content[:_MOST_PARTS]:
        if text := text_of([part]):
            pieces.append(words(text))
        else:
            pieces.append(_other_part(typesetter, bytes(part)))
    if len(content) > _MOST_PARTS:
        pieces.append(Markup('<p class="note">{:,} more parts are in the JSON.</p>').format(len(content) - _MOST_PARTS))
    return Markup().join(pieces)


def _decoded(raw: bytes) -> Any:
    if raw.count(b",") < _MOST_PART_VALUES:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):  # Valid JSON can be too much for Python.
            return msgspec.json.decode(raw)
    return None


def _other_part(typesetter: Typesetter, raw: bytes) -> Markup:
    match _decoded(raw):
        case "" | {"text": ""}:
            return Markup()
        case {"image_url": {"url": str(url)} | str(url)} | {"type": "image", "url": str(url)}:
            return image(url)
        case {"type": "image", "source": {"url": str(url)}}:
            return image(url)
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return image(f"data:{kind};base64,{data}")
        case {"type": "image", "mime_type": str(kind), "base64": str(data)}:
            return image(f"data:{kind};base64,{data}")
        case {"thinking": str(text)} | {"reasoning": str(text)} | {"text": str(text)}:
            label, html = "Thinking", typesetter.prose(text)
        case {"type": str(label)}:
            html = typesetter.data(raw.decode())
        case _:
            label, html = "Part", typesetter.data(raw.decode())
    return Markup('<details class="fold"><summary><b>{}</b></summary><div>{}</div></details>').format(label[:50], html)
