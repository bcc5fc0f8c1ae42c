"""The Chat History API: `/chat-history`, in a `{status, message, data}` envelope."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Generic, Literal, TypeVar, cast

from msgspec import Meta, Struct

from chatkeep.api.endpoints import Api, RequestContext
from chatkeep.formats.transcript import PLAIN_ROLES, Content, FunctionToolCall, PlainRole
from chatkeep.history.messages.transcripts import Transcript, open_transcript
from chatkeep.history.sessions import deletion, lifecycle, listing
from chatkeep.model.callers import Scope
from chatkeep.model.errors import ChatkeepError, MissingField
from chatkeep.model.files import FilesQuery
from chatkeep.model.names import check_ids
from chatkeep.model.sessions import SessionQuery
from chatkeep.model.transfer import Download
from chatkeep.server.dialects.shared import OffsetTime, Rename, to_offset_time
from chatkeep.server.http.responses import ITEMS, list_response

T = TypeVar("T")

# Its SDK puts /api/v1 before every path.
_SESSIONS = ("/chat-history/sessions", "/api/v1/chat-history/sessions")
_SESSION = tuple(path + "/{session_id}" for path in _SESSIONS)


class Envelope(Struct, Generic[T]):
    status: Literal["success"]
    message: str
    data: T


class ErrorEnvelope(Struct):
    status: Literal["error", "conflict"]
    message: str
    data: None


class HistoryQuery(Struct):
    ontology_id: Annotated[str, Meta(description="Only sessions of this project.")] = ""
    project_id: Annotated[str, Meta(description="Deprecated alias for `ontology_id`.")] = ""
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class HistorySummary(Struct, gc=False):
    id: str
    ontology_id: str | None
    title: str
    created_at: OffsetTime
    updated_at: OffsetTime


class HistoryMessage(Struct, omit_defaults=True, gc=False):
    role: PlainRole
    content: Content
    created_at: OffsetTime
    tool_calls: list[FunctionToolCall] | None = None
    tool_call_id: str | None = None


class HistorySession(Struct):
    id: str
    ontology_id: str | None
    title: str
    created_at: OffsetTime
    messages: list[HistoryMessage]


def explain(error: ChatkeepError) -> tuple[int, ErrorEnvelope]:
    envelope = ErrorEnvelope("conflict" if error.status == 409 else "error", error.message, None)
    return 400 if isinstance(error, MissingField) else error.status, envelope


api = Api("Chat History", ("/chat-history", "/agent", "/api/v1"), ErrorEnvelope, explain)


@api.route("GET", *_SESSIONS, access=Scope.READ)
async def list_history(call: RequestContext, query: HistoryQuery) -> Envelope[list[HistorySummary]]:
    """List sessions, latest message first."""
    project = query.ontology_id or query.project_id or None
    check_ids(ontology_id=project)
    page = await listing.list_sessions(call.db, call.owner, SessionQuery(project=project, limit=query.limit))
    summaries = [
        HistorySummary(one.id, one.project, one.title, to_offset_time(one.created_at), to_offset_time(one.updated_at))
        for one in page.data
    ]
    return Envelope("success", f"Found {len(summaries)} session(s)", summaries)


@api.route("GET", *_SESSION, access=Scope.READ, returns=Envelope[HistorySession], errors=(404,))
async def load_history(call: RequestContext, session_id: str, query: FilesQuery) -> bytes | Download:
    """Get a session with all of its messages."""
    transcript = await open_transcript(call.db, call.owner, session_id)
    session = transcript.session
    data = HistorySession(
        session.id, session.project, session.title, to_offset_time(session.created_at), cast(Any, ITEMS)
    )
    return await list_response(Envelope("success", "Session loaded", data), _messages(transcript))


@api.route("PATCH", *_SESSION, access=Scope.RENAME, errors=(404,), example={"title": "Oslo in May"})
async def rename_history(call: RequestContext, session_id: str, body: Rename) -> Envelope[None]:
    """Rename a session."""
    await lifecycle.update_session(call.db, call.owner, session_id, body.as_changes(), call.idempotency_key)
    return Envelope("success", "Session renamed", None)


@api.route("DELETE", *_SESSION, access=Scope.DELETE, errors=(404,))
async def delete_history(call: RequestContext, session_id: str) -> Envelope[None]:
    """Delete a session."""
    await deletion.delete_session(call.db, call.owner, session_id, call.idempotency_key)
    return Envelope("success", "Session deleted", None)


async def _messages(transcript: Transcript) -> AsyncIterator[list[HistoryMessage]]:
    async for entries in transcript.pages():
        yield [
            HistoryMessage(
                role,
                message.content,
                to_offset_time(entry.created_at),
                message.tool_calls or None,
                message.tool_call_id if role == "tool" else None,
            )
            for entry in entries
            if (role := PLAIN_ROLES.get((message := entry.message).role))
        ]
