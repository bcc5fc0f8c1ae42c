"""The neutral conversation that every source yields, and the helpers that sources build it with."""

import contextlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec
from msgspec import Struct

from chatkeep.model.errors import InvalidRequest
from chatkeep.model.times import to_stamp

Json = dict[str, Any]

# What a training example has beside its messages. It is kept in the `custom_data` of the first entry.
TOOL_KEYS = ("tools", "functions", "parallel_tool_calls")

encode = msgspec.json.Encoder(decimal_format="number").encode

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_SECONDS = 10**11  # The year 5138. As milliseconds it is 1973, before any chat.
_LATEST_NANOSECONDS = _LATEST_SECONDS * 10**9
_MICROSECOND = timedelta(microseconds=1)


class Node(Struct):
    """One message of the source, as Chat Completions messages: none if it is hidden, several if it used tools."""

    id: str | None
    parent: str | None
    messages: list[Json]
    time: str | None = None
    model: Any = None


class Conversation(Struct):
    source: str
    nodes: list[Node]
    id: Any = None
    title: Any = None
    created_at: str | None = None
    is_linear: bool = False  # Each node follows the one before it.
    # If the nodes were an object's, whose keys may have been sorted: the ids in its lists of children.
    listed: Iterable[str | None] | None = None
    current: Any = None  # Without it, the newest leaf is current,
    last_is_current: bool = False  # or with this, the last child at each level.
    has_message_ids: bool = True  # False: its nodes' ids are only positions.
    system_prompt: Any = None
    pinned: bool = False
    archived: bool = False
    custom_data: Json | None = None  # For the first entry.


class MessageBuilder:
    """Builds one node's messages from its blocks, in order. A result ends the message that holds its call."""

    def __init__(self, role: str) -> None:
        self._role = role
        self._messages: list[Json] = []
        self._open: Json | None = None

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
        self.text(f"{mention('Attachment', name)}\n{as_text(text)}".rstrip())

    def call(self, name: Any, arguments: Any, call_id: Any = None) -> None:
        self._message().setdefault("tool_calls", []).append(tool_call(name, arguments, call_id))

    def result(self, content: Any, call_id: Any = None, name: Any = None) -> None:
        self._open = None
        result = {"role": "tool", "tool_call_id": as_id(call_id), "content": as_text(content)}
        self._messages.append(result | ({"name": name} if name and isinstance(name, str) else {}))

    def done(self) -> list[Json]:
        for message in self._messages:
            parts = message["content"]
            if isinstance(parts, list) and (not parts or (len(parts) == 1 and parts[0]["type"] == "text")):
                message["content"] = parts[0]["text"] if parts else None
        return self._messages

    def _parts(self) -> list[Json]:
        if self._open is not None and "tool_calls" in self._open:
            self._open = None
        parts: list[Json] = self._message()["content"]
        return parts

    def _message(self) -> Json:
        if self._open is None:
            self._open = {"role": self._role, "content": []}
            self._messages.append(self._open)
        return self._open


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> Json:
    function = {"name": as_text(name) or "tool", "arguments": "{}" if arguments is None else as_text(arguments)}
    return {"id": as_id(call_id), "type": "function", "function": function}


def mention(kind: str, name: Any = None) -> str:
    """Stands for a file whose bytes are not in the export."""
    return f"[{kind}: {name}]" if name and isinstance(name, str) else f"[{kind}]"


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return encode(value).decode()


def as_id(value: Any) -> str | None:
    return as_text(value) or None


def joined(texts: Iterable[Any]) -> str:
    return "\n\n".join(filter(None, map(as_text, texts)))


def first_of(record: Json, *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) not in (None, "")), None)


def as_object(value: Any, name: str) -> Json:
    """Null is empty; anything else that is not an object is an error."""
    if value and not isinstance(value, dict):
        raise InvalidRequest(f"{name} must be an object.")
    return value or {}


def object_at(record: Json, key: str) -> Json:
    return value if isinstance(value := record.get(key), dict) else as_object(value, key)


def objects_at(record: Json, key: str) -> list[Json]:
    if not (values := record.get(key)):
        return []
    if not isinstance(values, list) or not all(isinstance(value, dict | None) for value in values):
        raise InvalidRequest(f"{key} must be a list of objects.")
    return [value for value in values if value is not None]


def role_of(name: Any, roles: dict[str, str], key: str) -> str:
    if (role := roles.get(as_text(name).strip().lower())) is None:
        raise InvalidRequest(f"A message's {key} must be one of: {', '.join(roles)}.")
    return role


def time_at(record: Json, *keys: str) -> str | None:
    """The first of these times that is set. One without a zone is UTC."""
    for key in keys:
        if value := record.get(key):
            try:
                moment = _parse_time(value)
            except (ValueError, TypeError, ArithmeticError):
                raise InvalidRequest(f"{key} is not a time. Use ISO 8601, or Unix seconds or milliseconds.") from None
            if moment != _EPOCH:
                return to_stamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC), key)
    return None


def _parse_time(value: Any) -> datetime:
    if isinstance(value, dict):  # MongoDB's spelling.
        return _parse_time(first_of(value, "$date", "$numberLong"))
    if isinstance(value, str):
        text = value.strip()
        if not text.replace(".", "", 1).isdecimal():
            with contextlib.suppress(ValueError):
                return datetime.fromisoformat(text.upper().removesuffix("UTC").rstrip())
            return parsedate_to_datetime(text)
        value = Decimal(text)
    if isinstance(value, bool) or not 0 <= value < _LATEST_NANOSECONDS:
        raise ValueError
    while value >= _LATEST_SECONDS:
        value = Decimal(value) / 1000
    microseconds: int = round(value * 10**6)
    return _EPOCH + _MICROSECOND * microseconds
