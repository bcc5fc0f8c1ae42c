"""Turning the `messages` of a request into checked entries that only lack their place in a session."""

import contextlib
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from chatkeep.formats.fields import Fields, load, text_at
from chatkeep.formats.inline_files import in_standard_spelling, may_hold_files, move_out, read_marker
from chatkeep.formats.message import Message, Text, media_in
from chatkeep.formats.registry import CODECS, decode, recognise
from chatkeep.formats.traits import preview_of, role_of, text_of_entry
from chatkeep.model import limits
from chatkeep.model.checkpoints import Piece
from chatkeep.model.entries import Entry, NewEntry, Replacement
from chatkeep.model.errors import InvalidRequest, LimitExceeded, MissingField, TooLarge, WrongType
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
    has_own_id: bool = False  # Its message carries the id, so a message with the same id is a later state of it.
    files: dict[str, bytes] | None = None  # Those that moved out of its message, by id.

    @property
    def needs_converting(self) -> bool:
        return self.entry.format != "chat"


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


def to_draft(entry: Entry, where: str = "message", has_chosen_id: bool = False, value: Fields | None = None) -> Draft:
    """Check the message, so that no view of it can fail later. `value` is the message, if the caller has loaded it."""
    CODECS[entry.format].check(entry.message, where)
    messages = decode(entry, value)
    files = None
    if any(type(part) is not Text for message in messages for part in message.parts):
        entry, files = without_files(entry, messages)
        messages = decode(entry) if files else messages
    check_message_size(entry.message, where)
    return Draft(entry, role_of(messages), preview_of(messages), has_chosen_id, files=files)


def without_files(entry: Entry, messages: list[Message]) -> tuple[Entry, dict[str, bytes]]:
    """The entry with markers in place of its inline files, and those files by id. `messages` are the entry's."""
    inline = [media.data for message in messages for media in media_in(message.parts) if media.data]
    if all(map(read_marker, inline)):
        return entry, {}
    message, files = move_out(bytes(entry.message), inline)
    return msgspec.structs.replace(entry, message=Raw(message)), files


def piece_without_files(piece: Piece, where: str) -> dict[str, bytes]:
    """Change the piece, and return its files. A graph may keep anything in its list, so it need be no message."""
    files: dict[str, bytes] = {}
    if piece.format == "chat" or piece.format == "langchain":
        check_message_values(piece.message, where)
        if may_hold_files(piece.message):
            with contextlib.suppress(InvalidRequest):
                draft = to_draft(Entry("", 0, None, "", message=piece.message, format=piece.format))
                piece.message, files = draft.entry.message, draft.files or {}
    if piece.format != "blob":
        check_message_size(piece.message, where)
    return files


def parse_replacement(new: Replacement, entry_id: str) -> Draft:
    message = compact_object(new.message, "message")
    check_message_values(message, "message")
    return _recognised(Entry(entry_id, 0, None, "", message=message, format=new.format), "message", True)


def has_own_id(entry: Entry) -> bool:
    return CODECS[entry.format].has_own_id


def is_converted_copy(sent: Entry, stored: Entry) -> bool:
    """Whether a message is what a transcript in its format shows of an entry of another."""
    sent_messages, stored_messages = decode(sent), decode(stored)
    is_other_format = sent_messages[0].format != stored_messages[0].format
    return is_other_format and text_of_entry(stored_messages) in text_of_entry(sent_messages)


def is_same_message(first: Raw, second: Raw) -> bool:
    """Equal as JSON values: a retry may order keys or escape characters differently, and format 1 kept files inline."""
    return first == second or _canonical(first) == _canonical(second)


def _canonical(message: Raw) -> bytes:
    try:
        ordered = msgspec.json.encode(msgspec.json.decode(message), order="sorted")
    except msgspec.ValidationError:  # A number too large for Python is still valid JSON.
        return bytes(message)
    return in_standard_spelling(move_out(ordered, None)[0])


def _parse_draft(item: Raw, where: str) -> Draft:
    item = compact(item)
    check_message_values(item, where)
    shape = parse_value(item, _Shape, where)
    if shape.message is UNSET or shape.role is not UNSET:
        return _recognised(Entry(new_id("msg"), 0, None, "", message=item), where, False)
    new = parse_value(item, NewEntry, where)
    return _recognised(_checked_entry(new, where), f"{where}.message", new.id is not None)


def _recognised(entry: Entry, where: str, has_chosen_id: bool) -> Draft:
    """An entry that names no format gets the one that its message's shape tells."""
    value = load(entry.message)
    if type(value) is not dict:
        raise WrongType(f"{where} must be a JSON object.", where)
    if entry.format == "chat":
        if (codec := recognise(value)) is None:
            raise MissingField(
                f"{where}.role is required: the message is in none of the formats {', '.join(CODECS)}. "
                'Send an item of an unknown type as {"message": ..., "format": "responses"}.',
                f"{where}.role",
            )
        entry.format = codec.name
    own_id = text_at(value, "id") if has_own_id(entry) else None
    if own_id and not has_chosen_id:
        check_id(own_id, f"{where}.id")
        entry.id, has_chosen_id = own_id, True
    draft = to_draft(entry, where, has_chosen_id, value)
    draft.has_own_id = own_id == entry.id
    return draft


def check_message_size(message: Raw, where: str) -> None:
    if len(message) > limits.MESSAGE_BYTES:
        limit = f"{limits.MESSAGE_BYTES // limits.MIB} MiB"
        raise TooLarge(f"{where} has {len(message)} bytes; the limit for a message is {limit}.", where)


def check_message_values(message: Raw, where: str) -> None:
    """Call before it is parsed."""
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
