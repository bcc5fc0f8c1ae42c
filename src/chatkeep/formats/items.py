"""Entries as items of OpenAI's Responses API, and the items of a request as entries.

A Responses entry is one item. A chat or LangChain entry gives a message or a tool result, which has the entry's id,
and then an item for each call. A call's id holds its slot, which it keeps when its siblings are deleted.
"""

import re
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from chatkeep.formats import responses
from chatkeep.formats.chat import ChatMessage, Content, Function, answered_call_id, as_function, without_thinking
from chatkeep.formats.drafts import Draft, check_message_size, split_list, to_draft
from chatkeep.formats.transcript import check_as_chat
from chatkeep.model.entries import Entry
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import compact_object
from chatkeep.model.names import check_id, new_id

Fields = dict[str, Any]

MAIN_SLOT = -1  # Of the item that has the entry's own id. It comes before the calls.

_PLACEHOLDER_ID = "__fake_id__"  # The Agents SDK gives it to every item of a Chat Completions model.
_SLOT_DIGITS = 9
_CALL_ITEM_ID = re.compile(rf"fc_(.+)_(0|[1-9][0-9]{{0,{_SLOT_DIGITS - 1}}})")
_ID_PREFIXES = {
    "message": "msg",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
    "reasoning": "rs",
}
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

_encode = msgspec.json.Encoder().encode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_list = msgspec.json.Decoder(list[Raw] | None).decode


class Item(NamedTuple):
    id: str
    slot: int
    written: Raw  # As it was sent, or as an agent would have sent it: with no id or status of ours.
    status: str = "complete"


class _CallsAndRefusal(Struct):
    tool_calls: list[dict[str, Raw]] | None = None
    refusal: Raw = _NULL


def parse_items(items: Raw) -> list[Draft]:
    return [_parse_item(item, f"items[{index}]") for index, item in enumerate(split_list(items, "items"))]


def new_item_id(item: Raw) -> str:
    return new_id(_ID_PREFIXES.get(responses.type_of(item), "item"))


def items_of(entry: Entry) -> list[Item]:
    if entry.format == "responses":
        return [Item(entry.id, MAIN_SLOT, entry.message, entry.status)]
    message = check_as_chat(entry.format, entry.message, "message")
    if message is None or message.role == "custom":
        return []
    calls, refusal = _calls_and_refusal(entry, message) if message.role == "assistant" else ({}, None)
    main = _main_item(entry, message, refusal, bool(calls))
    found = [] if main is None else [Item(entry.id, MAIN_SLOT, Raw(_encode(main)), entry.status)]
    for slot, (call_id, function) in calls.items():
        call = {"type": "function_call", "call_id": call_id, "name": function.name, "arguments": function.arguments}
        found.append(Item(f"fc_{entry.id}_{slot}", slot, Raw(_encode(call)), entry.status))
    return found


def as_listed(item: Item) -> Raw:
    """Add what the Conversations API promises and no more, since a listed item becomes a model's input."""
    fields: Fields = _decode_fields(item.written)
    fields["id"] = item.id
    fields["type"] = kind = responses.type_of(item.written)
    if kind in _TYPES_WITH_STATUS and fields.get("status", _NULL) == _NULL:
        fields["status"] = _STATUSES[item.status]
    if kind == "message" and _is_string(fields["content"]):
        fields["content"] = [_text_part(fields["content"], _text_in(fields["role"]) == "assistant")]
    return Raw(_encode(fields))


def entry_and_slot(call_item_id: str) -> tuple[str, int] | None:
    """Where a call's item lies, or None if this cannot be the id of one."""
    match = _CALL_ITEM_ID.fullmatch(call_item_id)
    return (match[1], int(match[2])) if match else None


def without_item(chat_message: Raw, slot: int) -> Raw:
    fields: Fields = _decode_fields(chat_message)
    calls = msgspec.json.decode(chat_message, type=_CallsAndRefusal).tool_calls
    if slot == MAIN_SLOT:
        content = fields.get("content", _NULL)
        parts = [] if _is_string(content) else _decode_list(content) or []
        fields["content"] = [part for part in parts if without_thinking([part]) is None] or None
        for name in ("refusal", "audio", "annotations"):
            fields.pop(name, None)
    elif calls and len(calls) > 1:
        kept = {own: call for own, call in zip(_slots_of(calls), calls, strict=True) if own != slot}
        fields["tool_calls"] = list(kept.values())
        if _slots_of(fields["tool_calls"]) != list(kept):
            fields["tool_calls"] = [call | {"index": own} for own, call in kept.items()]
    else:
        fields.pop("tool_calls", None)
        fields.pop("function_call", None)
    return Raw(_encode(fields))


def _parse_item(item: Raw, where: str) -> Draft:
    item = compact_object(item, where)
    check_message_size(item, where)
    draft = to_draft(Entry("", 0, None, "", message=item, format="responses"), where)
    own_id = _real_id(item)
    draft.entry.id, draft.has_chosen_id = own_id or new_item_id(item), own_id is not None
    return draft


def _real_id(item: Raw) -> str | None:
    own_id = _text_in(_decode_fields(item).get("id", _NULL))
    try:
        check_id(own_id or "", "id")
    except InvalidRequest:
        return None
    return None if own_id == _PLACEHOLDER_ID else own_id


def _calls_and_refusal(entry: Entry, message: ChatMessage) -> tuple[dict[int, tuple[str, Function]], str | None]:
    """The calls are by slot, each with its call id."""
    calls = [(call.id, as_function(call)) for call in message.tool_calls or ()]
    if entry.format != "chat":
        return dict(enumerate(calls)), None
    extras = msgspec.json.decode(entry.message, type=_CallsAndRefusal)
    by_slot = dict(zip(_slots_of(extras.tool_calls or []), calls, strict=True))
    if message.function_call is not None and not calls:
        by_slot[0] = (f"call_{entry.id}", message.function_call)
    return by_slot, _text_in(extras.refusal)


def _slots_of(calls: list[dict[str, Raw]]) -> list[int]:
    """A call's slot is its `index`, as in a streamed message, or else its place in the list."""
    indexes = [bytes(call.get("index", _NULL)) for call in calls]
    slots = [int(index) for index in indexes if index.isdigit() and len(index) <= _SLOT_DIGITS]
    is_usable = len(slots) == len(calls) and all(first < second for first, second in pairwise(slots))
    return slots if is_usable else list(range(len(calls)))


def _main_item(entry: Entry, message: ChatMessage, refusal: str | None, has_calls: bool) -> Fields | None:
    content = _as_content(message.content, message.role == "assistant")
    if message.role in ("tool", "function"):
        # A legacy result names no call, and answers the message before it.
        call_id = answered_call_id(message) if message.role == "tool" else f"call_{entry.parent_id or entry.id}"
        return {"type": "function_call_output", "call_id": call_id or "", "output": content or ""}
    if refusal:
        parts = content if isinstance(content, list) else [_text_part(content, True)] if content else []
        content = [*parts, {"type": "refusal", "refusal": refusal}]
    if content is None or (has_calls and not content):
        return None
    return {"role": message.role, "content": content} | ({} if isinstance(content, str) else {"type": "message"})


def _as_content(content: Content, is_output: bool) -> str | list[Fields] | None:
    if not isinstance(content, list):
        return content
    parts = [part for raw in without_thinking(content) or () if (part := as_part(raw, is_output))]
    if parts and all(part["type"] in ("input_text", "output_text") for part in parts):
        return "".join(part["text"] for part in parts)
    return parts or None


def as_part(raw: Raw, is_output: bool) -> Fields | None:
    """None for a part that an item has no form for, such as a provider's own copy of a tool call."""
    if _is_string(raw):
        return _text_part(_text_in(raw), is_output)
    part = _decode_fields(raw)
    kind = _text_in(part.get("type", _NULL))
    if kind in ("text", "input_text", "output_text"):
        text = _text_in(part.get("text", _NULL))
        return None if text is None else _text_part(text, is_output)
    if is_output:
        return {"type": "refusal", **_texts(part, "refusal")} if kind == "refusal" else None
    if kind in ("input_image", "input_file", "input_audio"):
        return part
    if kind not in ("image_url", "image", "file"):
        return None
    # Chat Completions nests a part's details under its type, and LangChain does not.
    nested = part.get(kind, _NULL)
    details = _decode_fields(nested) if memoryview(nested)[0] == ord("{") else {"url": nested} | part
    source = _texts(details, "url", "base64", "mime_type")
    data = f"data:{source.get('mime_type', '')};base64,{source['base64']}" if "base64" in source else None
    if kind == "file":
        located = {"file_data": data} if data else {"file_url": source["url"]} if "url" in source else {}
        located |= _texts(details, "file_id", "file_data")
        return {"type": "input_file", **located, **_texts(details, "filename")} if located else None
    url = data or source.get("url")
    located = {"image_url": url} if url else _texts(details, "file_id")
    return {"type": "input_image", **located, "detail": "auto", **_texts(details, "detail")} if located else None


def _text_part(text: object, is_output: bool) -> Fields:
    if is_output:
        return {"type": "output_text", "text": text, "annotations": []}
    return {"type": "input_text", "text": text}


def _texts(fields: dict[str, Raw], *names: str) -> dict[str, str]:
    return {name: text for name in names if (text := _text_in(fields.get(name, _NULL))) is not None}


def _text_in(value: Raw) -> str | None:
    return msgspec.json.decode(value, type=str) if _is_string(value) else None


def _is_string(value: Raw) -> bool:
    return memoryview(value)[0] == ord('"')
