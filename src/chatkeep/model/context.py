"""A context is what a model is sent: a view of a branch that fits a budget. The transcript is never changed."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from chatkeep.model import limits
from chatkeep.model.entries import Entry, Format, RawMessage
from chatkeep.model.files import FileMode
from chatkeep.model.names import Id, check_id
from chatkeep.model.times import Stamp

RepairKind = Literal[
    "unanswered_call",
    "orphaned_result",
    "moved_result",
    "call_id",
    "arguments",
    "name",
    "too_many_calls",
    "content",
    "summary",
    "role_order",
    "dropped_steps",
    "shortened",
    "file_cost",
]


class Repair(Struct):
    kind: RepairKind
    message_id: str
    detail: str


class Context(Struct):
    messages: list[RawMessage]
    tokens: int
    dropped: Annotated[int, Meta(description="How many entries of the branch were left out for the budget.")]
    repairs: list[Repair]
    system: Annotated[str | list[Any], Meta(description="Only in a format that keeps it apart.")] | UnsetType = UNSET


class ContextQuery(Struct, forbid_unknown_fields=True):
    max_tokens: Annotated[int, Meta(ge=1, le=limits.LARGEST_INTEGER, description="The budget for the messages.")]
    format: Format = "chat"
    alternate: Annotated[bool, Meta(description="Make roles alternate, after one system message.")] = False
    files: FileMode = "inline"


class NewSummary(Struct, forbid_unknown_fields=True):
    content: Annotated[str, Meta(min_length=1)]
    through_id: Annotated[Id, Meta(description="The last message that the summary covers.")]

    def __post_init__(self) -> None:
        check_id(self.through_id, "through_id")


class Summary(Struct):
    content: str
    through_id: str
    created_at: Stamp


class BranchSummary(Struct):
    content: str
    through_id: str
    through_seq: int
    covers: Annotated[int, Meta(description="How many entries it stands in for, not counting `leading`.")]


class ContextSource(Struct):
    """What a context is built from, as of one moment."""

    leading: Annotated[list[Entry], Meta(description="The entries before the first that is no system message.")]
    summary: Annotated[BranchSummary | None, Meta(description="Null unless its last message is on the branch.")]
    count: Annotated[int, Meta(description="How many entries follow `leading` on the branch.")]
    latest: Annotated[list[Entry], Meta(description="The newest of those, oldest first.")]
    next_cursor: Annotated[str | None, Meta(description="Pages further back through the session's messages.")]
    opening: Annotated[Entry | None, Meta(description="The entry after `leading`, if it has a system part.")] = None
    task: Annotated[Entry | None, Meta(description="The newest user message, if it is older than `latest`.")] = None
