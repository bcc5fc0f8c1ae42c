"""The neutral conversation that every source yields, and the helpers that sources read fields with."""

import contextlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from chatkeep.model.entries import Format
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.times import to_stamp

Json = dict[str, Any]

# What a training example has beside its messages. It is kept in the `custom_data` of the first entry.
TOOL_KEYS = ("tools", "functions", "parallel_tool_calls")

encode = msgspec.json.Encoder(decimal_format="number").encode

_OTHER_CONTENT = ("tool_calls", "function_call", "refusal", "audio")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_SECONDS = 10**11  # The year 5138. As milliseconds it is 1973, before any chat.
_LATEST_NANOSECONDS = _LATEST_SECONDS * 10**9
_MICROSECOND = timedelta(microseconds=1)


class Written(NamedTuple):
    """What the message model says of a message that is stored as it is."""

    format: Format
    role: str
    call_ids: tuple[str, ...]


class MentionedFile(NamedTuple):
    """A file that may lie beside the conversations."""

    keys: list[str]  # To find it by among an export's `Members`.
    name: str | None
    mention: str | None  # The paragraph that it replaces.
    is_image: bool = False


class Node(Struct):
    """One message of the source, as Chat Completions messages: none if it is hidden, several if it used tools."""

    id: str | None
    parent: str | None
    messages: list[Json]
    time: str | None = None
    model: Any = None
    written: Written | None = None  # Its one message may have any format, and is not to be changed.
    # What each entry's id is made from, if not its index. Stored chats depend on these, so messages that were cut
    # from one share its number, and one that was put between others has none.
    numbers: list[int | None] | None = None
    unread: str | None = None  # The place of text that is in none of its messages.
    files: list[MentionedFile] | None = None  # Of its last message.

    def placed(self, id_: str | None, parent: str | None, time: str | None = None, model: Any = None) -> "Node":
        self.id, self.parent, self.time, self.model = id_, parent, time, model
        return self


class Conversation(Struct):
    source: str
    nodes: list[Node]
    id: Any = None
    title: Any = None
    created_at: str | None = None
    updated_at: str | None = None
    is_linear: bool = False  # Each node follows the one before it.
    # If the nodes were an object's, whose keys may have been sorted: the ids in its lists of children.
    listed: Iterable[str | None] | None = None
    current: Any = None  # Without it, the newest leaf is current,
    last_is_current: bool = False  # or with this, the last child at each level.
    has_message_ids: bool = True  # False: its nodes' ids are only positions.
    system_prompt: Node | None = None
    pinned: bool = False
    archived: bool = False
    custom_data: Json | None = None  # For the first entry.
    unread: str | None = None  # The place of a reply that is in none of its nodes.
    # The same chat as Chat Completions messages. Session ids are digests of that form, whatever is stored.
    as_chat: "Conversation | None" = None

    def read_as(self, source: str, nodes: list[Node], system_prompt: Node | None = None) -> "Conversation":
        return msgspec.structs.replace(self, source=source, nodes=nodes, system_prompt=system_prompt)


def system_node(prompt: Any) -> Node | None:
    return Node(None, None, [{"role": "system", "content": text}]) if (text := as_text(prompt)).strip() else None


def is_blank_chat_message(message: Json) -> bool:
    """Session ids depend on what this leaves out, so it does not follow the message model as that learns more."""
    return is_blank(message.get("content")) and not any(map(message.get, _OTHER_CONTENT))


def is_blank(content: Any) -> bool:
    if isinstance(content, str):
        return not content.strip()
    if isinstance(content, list):
        return all(map(is_blank, content))
    if isinstance(content, dict):
        return is_thinking(content) or (content.get("type") == "text" and is_blank(content.get("text")))
    return content is None


def is_thinking(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("thinking", "redacted_thinking", "reasoning")


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return encode(value).decode()


def as_name(value: Any) -> str | None:
    return value if value and isinstance(value, str) else None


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


def role_of(name: Any, roles: dict[str, str]) -> str:
    return roles.get(as_text(name).strip().lower(), "custom")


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


def optional_time_at(record: Json, key: str) -> str | None:
    """For a time that a chat can do without, if it cannot be read."""
    with contextlib.suppress(InvalidRequest):
        return time_at(record, key)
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
