"""A context is what a model is sent: a view of a branch that fits a budget. The transcript is never changed."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from chatkeep.model import limits
from chatkeep.model.names import Id, check_id
from chatkeep.model.times import Stamp

RepairKind = Literal[
    "unanswered_call", "orphaned_result", "moved_result", "call_id", "arguments", "tool_name", "content"
]


class Repair(Struct):
    kind: RepairKind
    message_id: str
    detail: str


class Context(Struct):
    messages: list[Annotated[Raw, Meta(extra_json_schema={"$ref": "#/components/schemas/ChatMessage"})]]
    tokens: int
    dropped: Annotated[int, Meta(description="How many entries of the branch were left out for the budget.")]
    repairs: list[Repair]


class ContextQuery(Struct, forbid_unknown_fields=True):
    max_tokens: Annotated[int, Meta(ge=1, le=limits.LARGEST_INTEGER, description="The budget for the messages.")]


class NewSummary(Struct, forbid_unknown_fields=True):
    content: Annotated[str, Meta(min_length=1)]
    through_id: Annotated[Id, Meta(description="The last message that the summary covers.")]

    def __post_init__(self) -> None:
        check_id(self.through_id, "through_id")


class Summary(Struct):
    content: str
    through_id: str
    created_at: Stamp
