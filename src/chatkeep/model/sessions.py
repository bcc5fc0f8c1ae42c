"""A session is one conversation of one owner."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from chatkeep.model.entries import RawMessageList
from chatkeep.model.names import Id, Metadata, Title, check_ids, check_metadata, check_no_nul, check_title
from chatkeep.model.pages import PageQuery
from chatkeep.model.times import Stamp, ZonedTime

DEFAULT_TITLE = "New Chat"
DEFAULT_AGENT_TYPE = "master"
PAIR_FIELDS = ("metadata", "private_metadata")

# A session's id, or its number. A number is never reused, so it cannot reach a later namesake.
SessionRef = str | int


class Session(Struct, gc=False):
    id: str
    number: int
    title: str
    project: str | None
    agent_type: str
    metadata: dict[str, str]
    pinned: bool
    archived: bool
    preview: Annotated[str | None, Meta(description="The start of the newest message's text.")]
    message_count: Annotated[int, Meta(description="Entries on the current branch.")]
    head_id: str | None
    created_at: Stamp
    updated_at: Annotated[Stamp, Meta(description="The time of the latest message, or else `created_at`.")]
    private_metadata: Annotated[dict[str, str], Meta(description="Only with the `private` scope.")] | UnsetType = UNSET


def _check_labels(labels: Struct) -> None:
    if isinstance(title := getattr(labels, "title", None), str):
        check_title(title)
    check_ids(project=getattr(labels, "project", None), agent_type=getattr(labels, "agent_type", None))
    for param in PAIR_FIELDS:
        if isinstance(pairs := getattr(labels, param, None), dict):
            check_metadata(pairs, param)
            for key, value in pairs.items():
                check_no_nul(key + value, param)


class NewSession(Struct, forbid_unknown_fields=True):
    id: Id | None = None
    title: Title | None = None
    project: Id | None = None
    agent_type: Id | None = None
    metadata: Metadata | None = None
    private_metadata: Metadata | None = None
    created_at: ZonedTime | None = None
    messages: RawMessageList | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.messages in (Raw(b"null"), Raw(b"[]")):
            self.messages = UNSET
        check_ids(id=self.id)
        _check_labels(self)


class SessionChanges(Struct, forbid_unknown_fields=True):
    """Fields that are left out keep their values. `metadata` and `private_metadata` are replaced whole."""

    title: Title | UnsetType = UNSET
    project: Id | UnsetType | None = UNSET
    agent_type: Id | UnsetType = UNSET
    metadata: Metadata | UnsetType = UNSET
    private_metadata: Metadata | UnsetType = UNSET
    pinned: bool | UnsetType = UNSET
    archived: bool | UnsetType = UNSET
    head_id: Id | UnsetType | None = UNSET

    def __post_init__(self) -> None:
        check_ids(head_id=self.head_id)
        _check_labels(self)


class Fork(Struct, forbid_unknown_fields=True):
    message_id: Annotated[Id | None, Meta(description="The last message to take; by default the head.")] = None
    id: Id | None = None
    title: Title | None = None

    def __post_init__(self) -> None:
        check_ids(id=self.id, message_id=self.message_id)
        _check_labels(self)


class SessionQuery(PageQuery, kw_only=True):
    project: Id | None = None
    agent_type: Id | None = None
    metadata: Annotated[Metadata, Meta(description="`metadata[key]=value`; every pair must match.")] = field(
        default_factory=dict
    )
    private_metadata: Annotated[Metadata, Meta(description="Likewise, with the `private` scope.")] = field(
        default_factory=dict
    )
    pinned: bool | None = None
    archived: bool | None = None
    created_after: ZonedTime | None = None
    created_before: ZonedTime | None = None
    updated_after: ZonedTime | None = None
    updated_before: ZonedTime | None = None
    order: Annotated[Literal["updated", "created"], Meta(description="The time to sort by, latest first.")] = "updated"

    def __post_init__(self) -> None:
        _check_labels(self)
