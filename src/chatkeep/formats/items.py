"""Entries as items of OpenAI's Responses API, and the items of a request as entries.

A Responses entry is one item. Any other gives an item for each of its messages, calls and results. If the first is a
message or a result it has the entry's id. The others' ids hold a slot, which outlasts a sibling's deletion.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec
from msgspec import Raw

from chatkeep.formats import chat, responses
from chatkeep.formats.conversion import adapt
from chatkeep.formats.drafts import Draft, check_message_values, split_list, to_draft
from chatkeep.formats.fields import Fields, load, text_at, to_raw
from chatkeep.formats.message import Media, Message, Opaque, Part, Refusal, Text
from chatkeep.formats.pairing import paired
from chatkeep.formats.registry import decode, decode_all
from chatkeep.model.entries import Entry
from chatkeep.model.errors import Conflict
from chatkeep.model.json_input import compact_object
from chatkeep.model.names import is_id, new_id

MAIN_SLOT = -1  # Of the item that has the entry's own id. It comes before the others.

_ID_PREFIXES = {
    "message": "msg",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
    "reasoning": "rs",
}
_SLOT_ITEM_ID = re.compile(rf"(?:{'|'.join(_ID_PREFIXES.values())})_(.+)_(0|[1-9][0-9]{{0,{chat.SLOT_DIGITS - 1}}})")
_STATUSES = {"complete": "completed", "streaming": "in_progress", "incomplete": "incomplete"}
# The API always returns these with a status, though they can be written without one.
_TYPES_WITH_STATUS = frozenset(
    {
        "message",
        "function_call",
        "function_call_output",
        "computer_call_output",
        "shell_call",
        "shell_call_output",
        "tool_search_call",
        "tool_search_output",
    }
)
_NULL = Raw(b"null")

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Item(NamedTuple):
    id: str
    slot: int
    written: Raw  # As it was sent, or as an agent would have sent it: with no id or status of ours.
    status: str = "complete"


def parse_items(items: Raw) -> list[Draft]:
    return [_parse_item(item, f"items[{index}]") for index, item in enumerate(split_list(items, "items"))]


def new_item_id(item: Raw) -> str:
    return new_id(_ID_PREFIXES.get(responses.type_of(item), "item"))


def opens_on_result(entries: Sequence[Entry]) -> bool:
    """Whether their items depend on the entries before them."""
    return bool(entries) and entries[0].format != "responses" and decode(entries[0])[0].role == "tool"


def items_of(entries: Sequence[Entry], earlier: Sequence[Entry] = ()) -> list[list[Item]]:
    """Each entry's items. A result takes its type, and any id that it lacks, from its call, which may be `earlier`."""
    if all(entry.format == "responses" for entry in entries):
        return [[Item(entry.id, MAIN_SLOT, entry.message, entry.status)] for entry in entries]
    before = decode_all(earlier)
    messages = paired(before + decode_all(entries))[len(before) :]
    return [_items_in(list(group)) for _, group in groupby(messages, lambda message: id(message.entry))]


def _items_in(messages: list[Message]) -> list[Item]:
    entry = messages[0].entry
    if messages[0].format == "responses":
        return [Item(entry.id, MAIN_SLOT, entry.message, entry.status)]
    found: list[Item] = []
    for message in messages:
        if message.role == "custom":
            continue
        if message.role == "assistant":  # A note would pass for the assistant's words.
            message.parts = [part for part in message.parts if not isinstance(part, Media | Opaque)]
        adapt(message, responses.CODEC)
        calls = message.calls
        content: list[Part] = [part for part in message.parts if isinstance(part, Text | Refusal | Media)]
        written = [(responses.encode_item(one), one.slot) for one in calls]
        if message.result:
            written.append((responses.encode_item(message.result), MAIN_SLOT))
        elif content and (not calls or message.text):
            written.insert(0, (responses.encode_message(message, content), MAIN_SLOT))
        for fields, least_slot in written:
            slot = max(least_slot, found[-1].slot + 1 if found else MAIN_SLOT)
            prefix = _ID_PREFIXES[fields.get("type", "message")]
            item_id = entry.id if slot == MAIN_SLOT else f"{prefix}_{entry.id}_{slot}"
            found.append(Item(item_id, slot, to_raw(fields), entry.status))
    return found


def as_listed(item: Item) -> Raw:
    """Add what the Conversations API promises and no more, since a listed item becomes a model's input."""
    fields: Fields = _decode_fields(item.written)
    fields["id"] = item.id
    fields["type"] = kind = responses.type_of(item.written)
    if kind in _TYPES_WITH_STATUS and fields.get("status", _NULL) == _NULL:
        fields["status"] = _STATUSES[item.status]
    if kind == "message" and memoryview(text := fields["content"])[0] == ord('"'):
        is_output = load(fields["role"]) == "assistant"
        output = {"type": "output_text", "text": text, "annotations": []}
        fields["content"] = [output if is_output else {"type": "input_text", "text": text}]
    return to_raw(fields)


def entry_and_slot(item_id: str) -> tuple[str, int] | None:
    """Where an item with a slot lies, or None if this cannot be the id of one."""
    match = _SLOT_ITEM_ID.fullmatch(item_id)
    return (match[1], int(match[2])) if match else None


def without_item(entry: Entry, slot: int) -> Raw:
    """The message of an entry that has other items too."""
    if decode(entry)[0].format != "chat":
        raise Conflict(
            "This item is part of a message of another format, which can only be changed whole. "
            "Delete the whole message, with DELETE /v1/sessions/{session_id}/messages/{message_id}.",
            "item_id",
        )
    return chat.without_content(entry.message) if slot == MAIN_SLOT else chat.without_call(entry.message, slot)


def _parse_item(item: Raw, where: str) -> Draft:
    item = compact_object(item, where)
    check_message_values(item, where)
    value = load(item)
    draft = to_draft(Entry("", 0, None, "", message=item, format="responses"), where, value=value)
    own_id = text_at(value, "id") or ""
    draft.has_chosen_id = is_id(own_id) and own_id != responses.PLACEHOLDER_ID
    draft.entry.id = own_id if draft.has_chosen_id else new_item_id(item)
    return draft
