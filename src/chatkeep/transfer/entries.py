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
from chatkeep.model.transfer import DERIVED_ID_PREFIX, SOURCE_ID_KEY, SOURCE_KEY, SOURCE_TIME_KEY
from chatkeep.transfer.conversation import (
    Conversation,
    Json,
    MentionedFile,
    Node,
    as_id,
    as_text,
    encode,
    is_blank,
    is_blank_chat_message,
    is_thinking,
)

_MOST_FILES = 200  # Of one message, whose text is searched for each.
_encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class Flattened(NamedTuple):
    labels: Json
    entries: list[Json]
    head_id: str | None
    mentions: list[tuple[Json, MentionedFile]]  # Each with its message. The ids stand for messages without files.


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


class _Tree(NamedTuple):
    conversation: Conversation
    entries: list[Json]
    places: dict[str | None, _Place]
    created_at: str | None
    has_message_ids: bool
    opening: tuple[Node, Json] | None  # The earliest message that is not a system prompt.


def flatten(conversation: Conversation, sightings: Sightings) -> Flattened | None:
    """None if nothing in the conversation can be shown."""
    tree = _grow(conversation)
    if not (entries := tree.entries):
        return None
    if conversation.custom_data:
        entries[0]["custom_data"] = conversation.custom_data
    as_chat = _grow(conversation.as_chat) if conversation.as_chat else tree
    identity = _identity(as_chat if as_chat.opening else tree, sightings)
    if as_chat.opening and len(as_chat.entries) < len(entries):  # The id does not stand for all of it.
        identity["match"] = "messages"
    head_id = _head(conversation, tree.places) or entries[-1]["id"]
    mentions = [
        (node.messages[-1], file)
        for node in conversation.nodes
        if node.messages
        for file in (node.files or [])[:_MOST_FILES]
    ]
    shown = {id(entry["message"]) for entry in entries} if mentions else set()
    return Flattened(_labels(tree) | identity, entries, head_id, [one for one in mentions if id(one[0]) in shown])


def encode_entries(entries: list[Json]) -> list[Raw]:
    encoded = [encode(entry) for entry in entries]
    for one in encoded:
        check_depth(one, limits.JSON_DEPTH - 1)  # As its own line of an export, it gains a level.
    return list(map(Raw, encoded))


def _grow(conversation: Conversation) -> _Tree:
    nodes = conversation.nodes
    has_message_ids = conversation.has_message_ids and all(node.id for node in nodes)
    _link(conversation)
    entries: list[Json] = []
    openings: list[tuple[str, int, Node, Json]] = []
    places: dict[str | None, _Place] = {}
    top = _Place(time=conversation.created_at or min((node.time for node in nodes if node.time), default=None))
    if conversation.system_prompt:
        top = _add_node(conversation.system_prompt.placed("system prompt", None), top, entries)
    for node in _parents_first(nodes):
        above, count = places.get(node.parent, top), len(entries)
        place = places[node.id] = _add_node(node, above, entries)
        if place.has_begun and not above.has_begun:
            openings.append((node.time or "", count, node, entries[count]))
    return _Tree(conversation, entries, places, top.time, has_message_ids, min(openings)[2:] if openings else None)


def _identity(tree: _Tree, sightings: Sightings) -> Json:
    conversation, source = tree.conversation, tree.conversation.source
    content = _digest(conversation.custom_data, [(entry["parent_id"], entry["message"]) for entry in tree.entries])
    source_id = as_id(conversation.id)
    if source_id is None and not tree.has_message_ids:
        # A longer chat with the same start may be another chat, so only all of it can stand for it.
        key = _digest(content, as_text(conversation.title))
        return {"id": f"{source}-{_digest(key, sightings.note(key, content)[0])}", "match": "id"}
    node, entry = tree.opening or (Node(None, None, []), tree.entries[0])
    chat = source_id or [as_text(conversation.title)]
    key = _digest(chat, (node.id, entry["message"], (node.time or "")[:19]))
    # One export does not list one chat in two states.
    is_namesake = sightings.note(_digest(chat), content)[1] != content
    if sightings.note(key, content)[1] != content:
        key = _digest(key, content)
    match = "messages" if not tree.has_message_ids else "id" if is_namesake else "source"
    return {"id": f"{source}-{key}", "match": match}


def _labels(tree: _Tree) -> Json:
    conversation = tree.conversation
    title = _label(conversation.title, limits.TITLE_CHARACTERS)
    metadata = {SOURCE_KEY: conversation.source}
    if source_id := _label(conversation.id, limits.METADATA_VALUE_CHARACTERS):
        metadata[SOURCE_ID_KEY] = source_id
    if tree.has_message_ids or (source_id and title):
        times = (conversation.updated_at, tree.created_at, *(node.time for node in conversation.nodes))
        metadata[SOURCE_TIME_KEY] = max(filter(None, times), default="")
    return {
        "title": title,
        "metadata": metadata,
        "pinned": conversation.pinned,
        "archived": conversation.archived,
        "created_at": tree.created_at,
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
    ids = _entry_ids(node.id, node.numbers) if node.numbers else None
    for index, message in enumerate(node.messages):
        entry_id, part_of = ids[index] if ids else (DERIVED_ID_PREFIX + _digest(node.id, index), None)
        role, content = node.written.role if node.written else message["role"], message.get("content")
        if node.written:
            thinking, unanswered = (), node.written.call_ids
        elif role == "tool":
            if not (message.get("tool_call_id") or message.get("tool_call_ids")):
                if not unanswered and is_blank(content):
                    continue
                message["tool_call_id"] = unanswered[0] if unanswered else last_call or _call_id(entry_id, 0)
            unanswered = tuple(call for call in unanswered if call != message.get("tool_call_id"))
        elif role != "function" and is_blank_chat_message(message):
            if isinstance(content, list):
                thinking += tuple(filter(is_thinking, content))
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
        if node.written:
            entry["format"] = node.written.format
        if part_of:
            entry["part_of"] = part_of
        if time:
            entry["created_at"] = time
        if not node.time:
            entry["time_is_estimated"] = True
        if role == "assistant" and (model := _label(node.model, limits.METADATA_VALUE_CHARACTERS)):
            entry["metadata"] = {"model": model}
        entries.append(entry)
        tip, has_begun = entry_id, has_begun or role not in ("system", "developer")
    return _Place(tip, time, thinking, unanswered, last_call, has_begun)


def _entry_ids(node_id: str | None, numbers: list[int | None]) -> list[tuple[str, str | None]]:
    """Each id, and that of the entry which it is `part_of`. Of those that share a number, the last has its id."""
    last_of = {number: index for index, number in enumerate(numbers)}
    ids: list[tuple[str, str | None]] = []
    whole = None
    for index in reversed(range(len(numbers))):
        if (number := numbers[index]) is not None and last_of[number] == index:
            whole = DERIVED_ID_PREFIX + _digest(node_id, number)
            ids.append((whole, None))
        else:
            whole = None if number is None else whole
            ids.append((DERIVED_ID_PREFIX + _digest(node_id, number, index), whole))
    return ids[::-1]


def _head(conversation: Conversation, places: dict[str | None, _Place]) -> str | None:
    if (current := as_id(conversation.current)) in places:
        return places[current].tip
    parents = {node.parent for node in conversation.nodes}
    leaves = [place for node_id, place in reversed(places.items()) if node_id not in parents and place.tip]
    if not leaves:
        return None
    return (leaves[0] if conversation.last_is_current else max(leaves, key=lambda leaf: leaf.time or "")).tip


def _call_id(entry_id: str, number: int) -> str:
    return f"call_{entry_id.removeprefix(DERIVED_ID_PREFIX)}_{number}"


def _digest(*values: object) -> str:
    return hashlib.sha256(_encode_sorted(values)).hexdigest()[:24]
