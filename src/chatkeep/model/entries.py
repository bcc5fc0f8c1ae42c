"""An entry is one stored message with its place in the session's tree."""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, MissingField
from chatkeep.model.files import FileMode
from chatkeep.model.json_input import RawObject
from chatkeep.model.names import Id, Metadata, check_ids
from chatkeep.model.pages import CursorText, PageSize
from chatkeep.model.times import Stamp, ZonedTime

Int64 = Annotated[int, Meta(ge=-limits.LARGEST_INTEGER, le=limits.LARGEST_INTEGER)]
Seq = Annotated[int, Meta(ge=1, le=limits.MESSAGES_PER_SESSION)]
Format = Annotated[
    Literal["chat", "responses", "langchain", "anthropic", "gemini", "pydantic_ai", "ai_sdk_ui", "ai_sdk_model"],
    Meta(description="Whose message it is. `chat` is Chat Completions, and `responses` an item of OpenAI's Responses."),
]
RawMessage = Annotated[
    Raw, Meta(extra_json_schema={"anyOf": [{"$ref": "#/components/schemas/ChatMessage"}, {"type": "object"}]})
]
RawMessageList = Annotated[
    Raw,
    Meta(
        extra_json_schema={
            "type": "array",
            "maxItems": limits.MESSAGES_PER_APPEND,
            "items": {
                "anyOf": [
                    {"$ref": "#/components/schemas/ChatMessage"},
                    {"$ref": "#/components/schemas/NewEntry"},
                    {"type": "object", "description": "A message of another format, which its shape tells."},
                ]
            },
        }
    ),
]


class EntryFields(Struct, kw_only=True, omit_defaults=True, gc=False):
    message: RawMessage
    format: Format = "chat"
    status: Literal["complete", "streaming", "incomplete"] = "complete"
    run_id: Id | None = None
    mission_id: Id | None = None
    metadata: Metadata | None = None
    response_metadata: RawObject | UnsetType = UNSET
    custom_data: RawObject | UnsetType = UNSET
    message_type: Id | None = None
    step_index: Int64 | None = None
    step_id: Id | Int64 | None = None
    html_generation_id: Id | Int64 | None = None
    time_is_estimated: Annotated[bool, Meta(description="The message is older than `created_at` says.")] = False


class Entry(EntryFields):
    """A stored message. Fields that were not set are left out."""

    id: str
    seq: int
    parent_id: str | None
    created_at: Stamp


class NewEntry(EntryFields, kw_only=True, forbid_unknown_fields=True):
    """A message with fields of its own. An entry that was read can be sent as it is; it gets a new place."""

    id: Id | None = None
    created_at: ZonedTime | None = None
    seq: int | None = None
    parent_id: str | None = None


class Replacement(Struct, forbid_unknown_fields=True):
    message: RawMessage
    format: Format = "chat"


class Append(Struct, forbid_unknown_fields=True):
    messages: RawMessageList
    parent_id: (
        Annotated[
            Id | None,
            Meta(description="Append under this message instead of the head; null starts a new root."),
        ]
        | UnsetType
    ) = UNSET
    expected_head_id: (
        Annotated[Id | None, Meta(description="Refuse with 409 unless this is the head; null expects no head.")]
        | UnsetType
    ) = UNSET

    def __post_init__(self) -> None:
        check_ids(parent_id=self.parent_id, expected_head_id=self.expected_head_id)


class BatchPart(Struct, forbid_unknown_fields=True):
    """One request of an append of any size. The session gains nothing until the last, and then all of them."""

    messages: RawMessageList
    id: Annotated[Id | None, Meta(description="A new name for the batch, if it has several parts.")] = None
    number: Annotated[int, Meta(ge=0, le=limits.MESSAGES_PER_SESSION, description="Parts count from 0.")] = 0
    has_more: bool = False
    replace: Annotated[bool, Meta(description="On the last part: first delete all of the session's messages.")] = False

    def __post_init__(self) -> None:
        check_ids(id=self.id)
        if self.id is None and (self.number or self.has_more):
            raise MissingField("id is required in a batch of several parts.", "id")
        if self.replace and self.has_more:
            raise InvalidRequest("replace belongs on the last part.", "replace")


Latest = Annotated[
    int, Meta(ge=1, le=limits.PAGE_ITEMS, description="Take the newest N; the cursor then pages backwards.")
]


class TranscriptQuery(Struct, forbid_unknown_fields=True):
    format: Format = "chat"
    limit: PageSize | None = None
    latest: Latest | None = None
    cursor: CursorText | None = None
    files: FileMode = "inline"


class EntryQuery(Struct, forbid_unknown_fields=True):
    limit: PageSize | None = None
    latest: Latest | None = None
    branches: Annotated[Literal["current", "all"], Meta(description="`all` gives the whole tree.")] = "current"
    cursor: CursorText | None = None
    files: FileMode = "inline"


class EntryPage(Struct):
    """Entries as they are stored, joined by commas, so that a response can carry them unparsed."""

    joined: bytes
    next_cursor: str | None
    has_other_formats: bool  # False: every message is a chat message already.


decode_entry = msgspec.json.Decoder(Entry).decode
_decode_list = msgspec.json.Decoder(list[Entry]).decode


def decode_entries(joined: bytes) -> list[Entry]:
    """The entries of a page, which is read as their JSON with commas between."""
    return _decode_list(b"[%b]" % joined)
