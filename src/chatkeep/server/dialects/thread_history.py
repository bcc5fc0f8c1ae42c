"""The thread history API: `POST /history`, with LangChain's names for roles."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from chatkeep.api.endpoints import Api, RequestContext
from chatkeep.formats.transcript import FunctionToolCall, shown_text
from chatkeep.history.messages.transcripts import Transcript, open_transcript
from chatkeep.model.callers import Scope
from chatkeep.model.errors import ChatkeepError, MalformedJSON, MissingField, SessionNotFound, WrongType
from chatkeep.model.json_input import RawObject
from chatkeep.model.names import Id, check_id
from chatkeep.model.transfer import Download
from chatkeep.server.http.responses import ITEMS, encode, list_response

ThreadRole = Literal["human", "ai", "system", "tool", "custom"]
_ROLES: dict[str, ThreadRole] = {
    "user": "human",
    "assistant": "ai",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "custom": "custom",
}


class ThreadRequest(Struct):
    thread_id: Id

    def __post_init__(self) -> None:
        check_id(self.thread_id, "thread_id")


class ThreadMessage(Struct, gc=False):
    type: ThreadRole
    content: str
    tool_calls: list[FunctionToolCall]
    tool_call_id: str | None
    run_id: str | None
    response_metadata: RawObject
    custom_data: RawObject
    metadata: dict[str, str] | None
    created_at: Annotated[str | None, Meta(examples=["2026-05-06T12:34:56.789Z"])]


class Thread(Struct):
    messages: list[ThreadMessage]


class ValidationProblem(Struct):
    loc: list[str | int]
    msg: str
    type: str


class DetailError(Struct):
    detail: Annotated[str | list[ValidationProblem], Meta(description="A list for 422, and otherwise text.")]


def explain(error: ChatkeepError) -> tuple[int, DetailError]:
    if error.status != 422 and not isinstance(error, MalformedJSON):
        return error.status, DetailError(error.message)
    # The published API is FastAPI's, so these are the types that pydantic gives.
    if isinstance(error, MalformedJSON):
        kind = "json_invalid"
    elif isinstance(error, MissingField):
        kind = "missing"
    elif isinstance(error, WrongType):
        kind = "string_type" if error.param else "model_attributes_type"
    else:
        kind = "value_error"
    location: list[str | int] = ["body", error.param] if error.param else ["body"]
    return 422, DetailError([ValidationProblem(location, error.message, kind)])


api = Api("Thread history", ("/history",), DetailError, explain)


@api.route("POST", "/history", access=Scope.READ, returns=Thread, example={"thread_id": "trip"})
async def get_thread(call: RequestContext, body: ThreadRequest) -> bytes | Download:
    """Get a thread's messages. An unknown thread has none."""
    try:
        transcript = await open_transcript(call.db, call.owner, body.thread_id)
        return await list_response(Thread(cast(Any, ITEMS)), _messages(transcript))
    except SessionNotFound:
        return encode(Thread([]))


async def _messages(transcript: Transcript) -> AsyncIterator[list[ThreadMessage]]:
    async for entries in transcript.pages():
        yield [
            ThreadMessage(
                role := _ROLES[(message := entry.message).role],
                shown_text(message),
                message.tool_calls or [],
                message.tool_call_id if role == "tool" else None,
                entry.run_id,
                entry.response_metadata,
                entry.custom_data,
                entry.metadata,
                None if entry.time_is_estimated else entry.created_at[:23] + "Z",
            )
            for entry in entries
        ]
