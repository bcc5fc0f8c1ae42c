"""Building the Chat Completions messages that one message of a source becomes."""

from collections.abc import Collection
from typing import Any

from chatkeep.formats.imports import mention
from chatkeep.transfer.conversation import Json, Node, as_id, as_text
from chatkeep.transfer.unread import place_of_text


class MessageBuilder:
    """Takes a message's blocks in order. A result ends the message that holds its call."""

    def __init__(self, role: str, name: Any = None) -> None:
        """`name` is the source's word for the role, which a `custom` message keeps."""
        self._speaker = {"role": role, "name": as_text(name)} if name and role == "custom" else {"role": role}
        self._messages: list[Json] = []
        self._numbers: list[int | None] = []
        self._number = -1
        self._open: Json | None = None
        self._is_split = False  # The next message is the rest of the last one, and shares its number.
        self._unread: str | None = None

    def text(self, text: Any) -> None:
        if (words := as_text(text)).strip():
            parts = self._parts()
            if parts and parts[-1]["type"] == "text":
                parts[-1]["text"] += f"\n\n{words}"
            else:
                parts.append({"type": "text", "text": words})

    def thinking(self, text: Any) -> None:
        if (words := as_text(text)).strip():
            self._parts().append({"type": "thinking", "thinking": words})

    def image(self, url: str) -> None:
        self._parts().append({"type": "image_url", "image_url": {"url": url}})

    def attachment(self, name: Any, text: Any = None) -> None:
        self.text(attachment_text(name, text))

    def call(self, name: Any, arguments: Any, call_id: Any = None) -> None:
        self._message().setdefault("tool_calls", []).append(tool_call(name, arguments, call_id))

    def result(self, content: Any, call_id: Any = None, name: Any = None) -> None:
        self._open = None
        result = {"role": "tool", "tool_call_id": as_id(call_id), "content": as_text(content)}
        self._add(result | ({"name": name} if name and isinstance(name, str) else {}))

    def call_within_text(self, name: str, arguments: Any, output: Any) -> None:
        """A call that splits a text in two. Without `output` it has no result."""
        self._parts()
        self.call(name, arguments)
        if output is not None:
            self._is_split = True
            self.result(output)
        self._is_split = True

    def interruption(self, text: str) -> None:
        """What the user said while the reply was being written."""
        if text.strip():
            self._is_split = self._is_split or (self._open is not None and "tool_calls" not in self._open)
            self._open = None
            self._messages.append({"role": "user", "content": text})
            self._numbers.append(None)

    def unknown(self, block: Any, place: str) -> None:
        """A block that is left out. The report names it if it holds text."""
        self._unread = self._unread or place_of_text(block, place)

    def node(self, source: Json, known: Collection[str] = ()) -> Node:
        """If nothing came of `source`, it is searched for text, except under the `known` keys."""
        messages = self._messages
        for message in messages:
            parts = message["content"]
            if isinstance(parts, list) and (not parts or (len(parts) == 1 and parts[0]["type"] == "text")):
                message["content"] = parts[0]["text"] if parts else None
        if not messages or (len(messages) == 1 and messages[0]["content"] == ""):
            self._unread = self._unread or place_of_text(source, known=known)
        numbers = None if self._number + 1 == len(messages) else self._numbers
        return Node(None, None, messages, numbers=numbers, unread=self._unread)

    def _parts(self) -> list[Json]:
        if self._open is not None and "tool_calls" in self._open:
            self._open = None
        parts: list[Json] = self._message()["content"]
        return parts

    def _message(self) -> Json:
        if self._open is None:
            self._open = {**self._speaker, "content": []}
            self._add(self._open)
        self._is_split = False
        return self._open

    def _add(self, message: Json) -> None:
        self._number += not self._is_split
        self._is_split = False
        self._messages.append(message)
        self._numbers.append(self._number)


def attachment_text(name: Any, text: Any) -> str:
    return f"{mention('Attachment', name)}\n{as_text(text)}".rstrip()


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> Json:
    function = {"name": as_text(name) or "tool", "arguments": "{}" if arguments is None else as_text(arguments)}
    return {"id": as_id(call_id), "type": "function", "function": function}
