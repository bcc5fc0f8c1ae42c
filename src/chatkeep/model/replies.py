"""A reply is an assistant message that is stored while it is being written."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from chatkeep.model import limits
from chatkeep.model.files import FileMode
from chatkeep.model.names import Id, Metadata, check_ids, check_metadata

# A `delta` of a Chat Completions stream.
Delta = dict[str, Any]

# Below the limit on a message, which also has to hold the ids and names that the chunks left out.
REPLY_BYTES = limits.MESSAGE_BYTES - limits.MIB
CALLS_PER_REPLY = 128
DEFAULT_LEASE_SECONDS = 30


class NewReply(Struct, forbid_unknown_fields=True):
    lease_seconds: Annotated[
        int, Meta(ge=1, le=3600, description="The reply ends as incomplete after this long without a request.")
    ] = DEFAULT_LEASE_SECONDS
    run_id: Id | None = None
    mission_id: Id | None = None
    metadata: Metadata | None = None

    def __post_init__(self) -> None:
        check_ids(run_id=self.run_id, mission_id=self.mission_id)
        check_metadata(self.metadata or {})


class Chunks(Struct, forbid_unknown_fields=True):
    offset: Annotated[int, Meta(ge=0, le=REPLY_BYTES, description="How many deltas were sent before these.")]
    deltas: Annotated[
        list[Delta],
        Meta(
            max_length=limits.MESSAGES_PER_APPEND,
            description="Chat Completions deltas. An empty list only renews the lease.",
        ),
    ]


class ReplyProgress(Struct):
    id: str
    offset: Annotated[int, Meta(description="How many deltas are stored.")]


class Finish(Struct, forbid_unknown_fields=True):
    status: Literal["complete", "incomplete"] = "complete"


class EndedReply(Struct):
    id: str
    status: Literal["complete", "incomplete"]


class Cancel(Struct, forbid_unknown_fields=True):
    message_id: Annotated[Id | None, Meta(description="Cancel only this reply, and not a later one.")] = None

    def __post_init__(self) -> None:
        check_ids(message_id=self.message_id)


class Cancellation(Struct):
    message_id: Annotated[str | None, Meta(description="The reply that was stopped, or null if none was.")]


class EventQuery(Struct, forbid_unknown_fields=True):
    after: (
        Annotated[
            int,
            Meta(ge=0, le=limits.MESSAGES_PER_SESSION, description="Start after this `seq`; by default the newest."),
        ]
        | None
    ) = None
    last_event_id: Annotated[str | None, Meta(description="Used if there is no `Last-Event-ID` header.")] = None
    follow: Annotated[bool, Meta(description="With `false`, the stream ends once it has caught up.")] = True
    files: FileMode = "inline"
