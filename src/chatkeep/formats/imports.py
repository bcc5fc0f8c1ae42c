"""Checking an imported session, before anything of it is stored."""

from datetime import datetime

import msgspec
from msgspec import UNSET, Raw, Struct

from chatkeep.formats.drafts import Draft, check_fields, check_message_size, optional_object, to_draft
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import compact_object, parse_value
from chatkeep.model.names import check_id
from chatkeep.model.sessions import NewSession
from chatkeep.model.times import ZonedTime, to_stamp
from chatkeep.model.transfer import ImportedEntry, ImportedSession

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


def check_session(raw: Raw) -> CheckedSession:
    given = parse_value(compact_object(raw, "A session"), ImportedSession)
    labels = NewSession(
        given.id, given.title, given.project, given.agent_type, given.metadata, given.private_metadata, given.created_at
    )
    drafts: list[Draft] = []
    for index, entry in enumerate(given.entries):
        if entry.parent_id is UNSET:
            if given.resume and not drafts:
                raise InvalidRequest("entries[0].parent_id is required in a part that continues another.")
            entry.parent_id = drafts[-1].entry.id if drafts else None
        drafts.append(_check_entry(entry, f"entries[{index}]"))
    if len({entry.id for entry in given.entries}) < len(drafts):
        raise InvalidRequest("Two entries have the same id.")
    if given.summary:
        check_message_size(Raw(given.summary.content.encode()), "summary.content")
    for index, piece in enumerate(given.pieces):
        if piece.content is not UNSET and piece.content.format != "blob":
            check_message_size(piece.content.message, f"pieces[{index}]")
    return CheckedSession(
        given,
        labels,
        drafts,
        _stamp(given.created_at, "created_at"),
        _stamp(given.updated_at, "updated_at"),
        [_stamp(metric.created_at, "metrics.created_at") for metric in given.metrics],
        _stamp(given.summary.created_at if given.summary else None, "summary.created_at"),
        len(raw),
    )


def _check_entry(entry: ImportedEntry, where: str) -> Draft:
    check_fields(entry, where)
    if isinstance(entry.parent_id, str):
        check_id(entry.parent_id, f"{where}.parent_id")
    check_message_size(entry.message, where)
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
