"""From a source's conversation to a session's entries, with ids that come out the same on every run."""

import hashlib
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import apsw
import msgspec
from msgspec import Raw

from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import check_depth
from chatkeep.model.transfer import DERIVED_ID_PREFIX
from chatkeep.transfer.conversation import Conversation, Json, Node, as_id, as_text, encode

_OTHER_CONTENT = ("tool_calls", "function_call", "refusal", "audio")
_encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class Flattened(NamedTuple):
    labels: Json
    entries: list[Raw]
    head_id: str | None


class Sightings:
    """The conversations that one file has shown. Their digests wait in a temporary file, as there can be millions."""

    def __init__(self) -> None:
        self._db = apsw.Connection("")
        self._db.execute("CREATE TABLE seen (key TEXT PRIMARY KEY, content TEXT, times INTEGER) WITHOUT ROWID; BEGIN")

    def note(self, key: str, content: str) -> tuple[int, str]:
        """Return how often the key has now been seen, and the content that it first came with."""
        sql = "INSERT INTO seen VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times, content"
        [(count, first_content)] = self._db.execute(sql, (key, content))
        return count, first_content

    def close(self) -> None:
        self._db.close()


class _Place(NamedTuple):
    """What a node hands down to its children."""

    tip: str | None = None
    time: str | None = None
    thinking: tuple[Json, ...] = ()  # It had no words of its own, and joins the next reply.
    unanswered: tuple[str, ...] = ()
    last_call: str | None = None
    has_begun: bool = False  # Something other than a system prompt has been said.


def flatten(conversation: Conversation, sightings: Sightings) -> Flattened | None:
    """None if nothing in the conversation can be shown."""
    nodes = conversation.nodes
    has_message_ids = conversation.has_message_ids and all(node.id for node in nodes)
    _link(conversation)
    entries: list[Json] = []
    openings: list[tuple[str, int, Node, Json]] = []
    places: dict[str | None, _Place] = {}
    top = _Place(time=conversation.created_at or min((node.time for node in nodes if node.time), default=None))
    if as_text(conversation.system_prompt).strip():
        prompt = Node("system prompt", None, [{"role": "system", "content": as_text(conversation.system_prompt)}])
        top = _add_node(prompt, top, entries)
    for node in _parents_first(nodes):
        above, count = places.get(node.parent, top), len(entries)
        place = places[node.id] = _add_node(node, above, entries)
        if place.has_begun and not above.has_begun:
            openings.append((node.time or "", count, node, entries[count]))
    if not entries:
        return None
    if conversation.custom_data:
        entries[0]["custom_data"] = conversation.custom_data

    *_, node, entry = min(openings) if openings else (Node(None, None, []), entries[0])
    opening = (node.id, entry["message"], (node.time or "")[:19])
    labels = _labels(conversation, top.time) | _identity(conversation, has_message_ids, opening, entries, sightings)
    encoded = [encode(entry) for entry in entries]
    for one in encoded:
        check_depth(one, limits.JSON_DEPTH - 1)  # As its own line of an export, it gains a level.
    return Flattened(labels, list(map(Raw, encoded)), _head(conversation, places) or entries[-1]["id"])


def _identity(
    conversation: Conversation, has_message_ids: bool, opening: object, entries: list[Json], sightings: Sightings
) -> Json:
    content = _digest(conversation.custom_data, [(entry["parent_id"], entry["message"]) for entry in entries])
    source_id = as_id(conversation.id)
    if source_id is None and not has_message_ids:
        # A longer chat with the same start may be another chat, so only all of it can stand for it.
        key = _digest(content, as_text(conversation.title))
        return {"id": f"{conversation.source}-{_digest(key, sightings.note(key, content)[0])}", "match": "id"}
    key = _digest(source_id or [as_text(conversation.title)], opening)
    if sightings.note(key, content)[1] != content:  # One export does not list one chat in two states.
        key = _digest(key, content)
    return {"id": f"{conversation.source}-{key}", "match": "id" if has_message_ids else "messages"}


def _labels(conversation: Conversation, created_at: str | None) -> Json:
    metadata = {"imported_from": conversation.source}
    if source_id := _label(conversation.id, limits.METADATA_VALUE_CHARACTERS):
        metadata["source_id"] = source_id
    return {
        "title": _label(conversation.title, limits.TITLE_CHARACTERS),
        "metadata": metadata,
        "pinned": conversation.pinned,
        "archived": conversation.archived,
        "created_at": created_at,
    }


def _label(value: Any, longest: int) -> str | None:
    return as_text(value).replace("\0", "\ufffd").strip()[:longest] or None


def _link(conversation: Conversation) -> None:
    """Give nodes without an id their position, chain those that have no links, and put siblings in order."""
    nodes = conversation.nodes
    is_chain = conversation.is_linear or not all(node.id for node in nodes)
    for at, node in enumerate(nodes):
        node.id = node.id or f"#{at}"
        if is_chain:
            node.parent = nodes[at - 1].id if at else None
    if conversation.listed is not None and not is_chain:
        ranks = {node_id: rank for rank, node_id in enumerate(conversation.listed)}
        nodes.sort(key=lambda node: (ranks.get(node.id, len(ranks)), node.time or ""))


def _parents_first(nodes: list[Node]) -> Iterator[Node]:
    """Depth first, with siblings in the source's order. A node whose parent is missing is a root."""
    children: dict[str | None, list[Node]] = {node.id: [] for node in nodes}
    if len(children) < len(nodes):
        raise InvalidRequest("Two of its messages have the same id.")
    waiting: list[Node] = []
    for node in reversed(nodes):
        children.get(node.parent, waiting).append(node)
    while waiting:
        yield (node := waiting.pop())
        waiting += children.pop(node.id)
    if children:
        raise InvalidRequest("Its messages' parents form a loop.")


def _add_node(node: Node, above: _Place, entries: list[Json]) -> _Place:
    tip, time, thinking, unanswered, last_call, has_begun = above
    time = node.time or time
    for index, message in enumerate(node.messages):
        entry_id = DERIVED_ID_PREFIX + _digest(node.id, index)
        role, content = message["role"], message.get("content")
        if role == "tool":
            if not (message.get("tool_call_id") or message.get("tool_call_ids")):
                if not unanswered and _is_blank(content):
                    continue
                message["tool_call_id"] = unanswered[0] if unanswered else last_call or _call_id(entry_id, 0)
            unanswered = tuple(call for call in unanswered if call != message.get("tool_call_id"))
        elif role != "function" and _is_blank(content) and not any(map(message.get, _OTHER_CONTENT)):
            if isinstance(content, list):
                thinking += tuple(filter(_is_thinking, content))
            continue
        else:
            if thinking and role == "assistant":
                parts = [{"type": "text", "text": content}] if content and isinstance(content, str) else content
                message["content"] = [*thinking, *(parts or ())]
            calls = message.get("tool_calls") or ()
            for number, call in enumerate(calls):
                call["id"] = call.get("id") or _call_id(entry_id, number)
            thinking, unanswered = (), tuple(map(itemgetter("id"), calls))
            last_call = unanswered[-1] if unanswered else None
        entry: Json = {"id": entry_id, "parent_id": tip, "message": message}
        if time:
            entry["created_at"] = time
        if not node.time:
            entry["time_is_estimated"] = True
        if role == "assistant" and (model := _label(node.model, limits.METADATA_VALUE_CHARACTERS)):
            entry["metadata"] = {"model": model}
        entries.append(entry)
        tip, has_begun = entry_id, has_begun or role not in ("system", "developer")
    return _Place(tip, time, thinking, unanswered, last_call, has_begun)


def _head(conversation: Conversation, places: dict[str | None, _Place]) -> str | None:
    if (current := as_id(conversation.current)) in places:
        return places[current].tip
    parents = {node.parent for node in conversation.nodes}
    leaves = [place for node_id, place in reversed(places.items()) if node_id not in parents and place.tip]
    if not leaves:
        return None
    return (leaves[0] if conversation.last_is_current else max(leaves, key=lambda leaf: leaf.time or "")).tip


def _is_blank(content: Any) -> bool:
    if isinstance(content, str):
        return not content.strip()
    if isinstance(content, list):
        return all(map(_is_blank, content))
    if isinstance(content, dict):
        return _is_thinking(content) or (content.get("type") == "text" and _is_blank(content.get("text")))
    return content is None


def _is_thinking(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("thinking", "redacted_thinking", "reasoning")


def _call_id(entry_id: str, number: int) -> str:
    return f"call_{entry_id.removeprefix(DERIVED_ID_PREFIX)}_{number}"


def _digest(*values: object) -> str:
    return hashlib.sha256(_encode_sorted(values)).hexdigest()[:24]
