"""Turning the `messages` of a request into checked entries that only lack their place in a session."""

from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from chatkeep.formats.transcript import check_as_chat, preview_of
from chatkeep.model import limits
from chatkeep.model.entries import Entry, NewEntry
from chatkeep.model.errors import InvalidRequest, LimitExceeded, TooLarge
from chatkeep.model.json_input import compact, compact_object, count_values, parse_value
from chatkeep.model.names import check_id, check_metadata, new_id
from chatkeep.model.times import to_stamp

_ID_FIELDS = ("id", "run_id", "mission_id", "message_type", "step_id", "html_generation_id")
_ONE_TOO_MANY = f"item{limits.MESSAGES_PER_APPEND}"
# Decoding an array into this skips the items past the limit, where a list would first build millions.
_FirstItems: Any = msgspec.defstruct(
    "FirstItems",
    [(f"item{index}", Raw, None) for index in range(limits.MESSAGES_PER_APPEND + 1)],
    array_like=True,
)


class Draft(Struct):
    entry: Entry  # Its seq and parent_id, and created_at if empty, are set when it is stored.
    role: str
    preview: str | None
    has_chosen_id: bool = False


class _Shape(Struct):
    role: Raw | UnsetType = UNSET
    message: Raw | UnsetType = UNSET


def parse_drafts(messages: Raw) -> list[Draft]:
    return [_parse_draft(item, f"messages[{index}]") for index, item in enumerate(split_list(messages, "messages"))]


def split_list(messages: Raw, param: str) -> list[Raw]:
    could_be_too_many = len(messages) > 2 * limits.MESSAGES_PER_APPEND
    if could_be_too_many and getattr(parse_value(messages, _FirstItems, param), _ONE_TOO_MANY):
        raise LimitExceeded(f"{param} has too many items; the limit is {limits.MESSAGES_PER_APPEND} a request.", param)
    return parse_value(messages, list[Raw], param)


def to_draft(entry: Entry, where: str = "message", has_chosen_id: bool = False) -> Draft:
    message = check_as_chat(entry.format, entry.message, where)
    return Draft(entry, message.role if message else "custom", preview_of(message), has_chosen_id)


def is_same_message(first: Raw, second: Raw) -> bool:
    """Equal as JSON values: a retry may order keys or escape characters differently."""
    return first == second or _canonical(first) == _canonical(second)


def _canonical(message: Raw) -> bytes:
    try:
        return msgspec.json.encode(msgspec.json.decode(message), order="sorted")
    except msgspec.ValidationError:  # A number too large for Python is still valid JSON.
        return bytes(message)


def _parse_draft(item: Raw, where: str) -> Draft:
    item = compact(item)
    check_message_size(item, where)
    shape = parse_value(item, _Shape, where)
    if shape.message is UNSET or shape.role is not UNSET:
        return to_draft(Entry(new_id("msg"), 0, None, "", message=item), where)
    new = parse_value(item, NewEntry, where)
    return to_draft(_checked_entry(new, where), f"{where}.message", new.id is not None)


def check_message_size(message: Raw, where: str) -> None:
    if len(message) > limits.MESSAGE_BYTES:
        limit = f"{limits.MESSAGE_BYTES // limits.MIB} MiB"
        raise TooLarge(f"{where} has {len(message)} bytes; the limit for a message is {limit}.", where)
    most = limits.MESSAGE_VALUES
    if len(message) > most and count_values(bytes(message), most) > most:
        raise LimitExceeded(f"{where} has too many JSON values; the limit is {most} for a message.", where)


def check_fields(new: NewEntry | Entry, where: str) -> None:
    for field in _ID_FIELDS:
        if isinstance(value := getattr(new, field), str):
            check_id(value, f"{where}.{field}")
    if new.metadata:
        check_metadata(new.metadata, f"{where}.metadata")


def _checked_entry(new: NewEntry, where: str) -> Entry:
    if new.parent_id is not None and new.seq is None:
        raise InvalidRequest(f"{where} cannot choose its parent. Set parent_id beside messages.", f"{where}.parent_id")
    if new.status == "streaming" and new.seq is None:
        raise InvalidRequest(f"{where} cannot be appended as streaming. Start a reply instead.", f"{where}.status")
    check_fields(new, where)
    return Entry(
        id=new.id or new_id("msg"),
        seq=0,
        parent_id=None,
        created_at=to_stamp(new.created_at, f"{where}.created_at") if new.created_at else "",
        message=new.message,
        format=new.format,
        status="complete" if new.status == "complete" else "incomplete",  # Nothing will finish a copy.
        run_id=new.run_id,
        mission_id=new.mission_id,
        metadata=new.metadata,
        response_metadata=optional_object(new.response_metadata, f"{where}.response_metadata"),
        custom_data=optional_object(new.custom_data, f"{where}.custom_data"),
        message_type=new.message_type,
        step_index=new.step_index,
        step_id=new.step_id,
        html_generation_id=new.html_generation_id,
        time_is_estimated=new.time_is_estimated,
    )


def optional_object(value: Raw | UnsetType, param: str) -> Raw | UnsetType:
    return UNSET if value is UNSET or value == Raw(b"null") else compact_object(value, param)
