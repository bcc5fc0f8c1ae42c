"""Checking an imported session before anything of it is stored, and comparing it with what is."""

import re
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import UNSET, Raw, Struct

from chatkeep.formats.drafts import (
    Draft,
    check_fields,
    check_message_size,
    check_message_values,
    is_same_message,
    optional_object,
    piece_without_files,
    to_draft,
)
from chatkeep.formats.fields import load, object_at, text_at
from chatkeep.formats.inline_files import FILE_ID
from chatkeep.formats.message import Reasoning, text_of
from chatkeep.formats.registry import decode
from chatkeep.model.entries import Entry
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import compact_object, parse_value
from chatkeep.model.names import check_id
from chatkeep.model.sessions import NewSession
from chatkeep.model.times import ZonedTime, to_stamp
from chatkeep.model.transfer import ImportedEntry, ImportedSession

_ATTACHMENT = re.compile(r"^\[Attachment[:\]]", re.MULTILINE)
_IMAGE = re.compile(r"^\[Image[:\]].*", re.MULTILINE)
_MENTION = re.compile(r"^\[(?:Attachment|Image)[:\]].*", re.MULTILINE)
_decode_time = msgspec.json.Decoder(ZonedTime).decode


class CheckedSession(Struct):
    given: ImportedSession
    labels: NewSession
    drafts: list[Draft]
    created_at: str | None
    updated_at: str | None
    metric_times: list[str | None]
    summary_time: str | None
    size: int
    wholes: dict[str, str]  # For an entry's id, its `part_of`.
    piece_files: dict[str, bytes]


def check_session(raw: Raw) -> CheckedSession:
    given = parse_value(compact_object(raw, "A session"), ImportedSession)
    labels = NewSession(
        given.id, given.title, given.project, given.agent_type, given.metadata, given.private_metadata, given.created_at
    )
    drafts: list[Draft] = []
    wholes: dict[str, str] = {}
    for index, entry in enumerate(given.entries):
        if entry.part_of is not None:
            check_id(entry.part_of, f"entries[{index}].part_of")
            wholes[entry.id], entry.part_of = entry.part_of, None
        if entry.parent_id is UNSET:
            if given.resume and not drafts:
                raise InvalidRequest("entries[0].parent_id is required in a part that continues another.")
            entry.parent_id = drafts[-1].entry.id if drafts else None
        drafts.append(_check_entry(entry, f"entries[{index}]"))
    if len({entry.id for entry in given.entries}) < len(drafts):
        raise InvalidRequest("Two entries have the same id.")
    if given.summary:
        check_message_size(Raw(given.summary.content.encode()), "summary.content")
    piece_files: dict[str, bytes] = {}
    for index, piece in enumerate(given.pieces):
        if piece.content is not UNSET:
            piece_files |= piece_without_files(piece.content, f"pieces[{index}]")
    return CheckedSession(
        given,
        labels,
        drafts,
        _stamp(given.created_at, "created_at"),
        _stamp(given.updated_at, "updated_at"),
        [_stamp(metric.created_at, "metrics.created_at") for metric in given.metrics],
        _stamp(given.summary.created_at if given.summary else None, "summary.created_at"),
        len(raw),
        wholes,
        piece_files,
    )


def mention(kind: Literal["Attachment", "Image"], name: object = None) -> str:
    """The line that stands for a file whose bytes are not in an export."""
    return f"[{kind}: {name}]" if name and isinstance(name, str) else f"[{kind}]"


def is_same_entry(stored: Entry, sent: Entry) -> bool:
    """In another format, or with its thinking put elsewhere, a message is the same if its words and calls are."""
    if is_same_message(stored.message, sent.message):
        return True
    is_rewritten = stored.format != sent.format or _has_thinking(stored) != _has_thinking(sent)
    return is_rewritten and _said(stored) == _said(sent)


def differs_only_in_files(stored: Entry, sent: Entry) -> bool:
    """Programs rename uploads, and move them, between one export and the next."""
    return _typed(stored) == _typed(sent)


def has_more_files(entry: Entry, other: Entry) -> bool:
    """Whether they are one message, imported once with files that the other export lacked."""
    if entry.format != "chat" or other.format != "chat":
        return False
    (files, rest), (other_files, other_rest) = _apart_from_files(entry), _apart_from_files(other)
    return files > other_files and rest == other_rest


def has_mention(entry: Entry) -> bool:
    return any(
        _MENTION.search(text_of(message.result.parts if message.result else message.parts)) for message in decode(entry)
    )


def _apart_from_files(entry: Entry) -> tuple[set[str], object]:
    """The ids that a chat message names, and all else that it has, less its mentions."""
    message = load(entry.message)
    content = message.get("content") or []
    files: set[str] = set()
    rest: list[object] = []
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        fields = part if isinstance(part, dict) else {}
        if FILE_ID.fullmatch(file_id := text_at(object_at(fields, "file"), "file_id") or ""):
            files.add(file_id)
        elif (text := text_at(fields, "text")) is not None:
            rest += _MENTION.sub("", text).split()
        else:
            rest.append(part)
    return files, message | {"content": rest}


def _has_thinking(entry: Entry) -> bool:
    return any(type(part) is Reasoning for message in decode(entry) for part in message.parts)


def _said(entry: Entry) -> list[tuple[str, str, list[str]]]:
    spoken = [message for message in decode(entry) if message.role in ("user", "assistant")]
    return [(message.role, message.text, [call.name for call in message.calls]) for message in spoken]


def _typed(entry: Entry) -> list[list[str]]:
    """Attachments, each with its extracted text, come after the words."""
    return [_IMAGE.sub("", _ATTACHMENT.split(text, 1)[0]).split() for _, text, _ in _said(entry)]


def _check_entry(entry: ImportedEntry, where: str) -> Draft:
    check_fields(entry, where)
    if isinstance(entry.parent_id, str):
        check_id(entry.parent_id, f"{where}.parent_id")
    check_message_values(entry.message, where)
    entry.response_metadata = optional_object(entry.response_metadata, f"{where}.response_metadata")
    entry.custom_data = optional_object(entry.custom_data, f"{where}.custom_data")
    if entry.status == "streaming":  # Nothing will finish a copy.
        entry.status = "incomplete"
    if entry.created_at:
        try:
            entry.created_at = to_stamp(_decode_time(msgspec.json.encode(entry.created_at)), where)
        except msgspec.ValidationError:
            raise InvalidRequest(f"{where}.created_at must be an RFC 3339 time with a zone.") from None
    else:
        entry.time_is_estimated = True
    return to_draft(entry, f"{where}.message", True)


def _stamp(moment: datetime | None, param: str) -> str | None:
    return to_stamp(moment, param) if moment else None
