"""A session's context, and the summary that shortens it."""

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.native import Deleted, api
from chatkeep.context.window import ContextRequest
from chatkeep.history.messages import context
from chatkeep.history.sessions import summaries
from chatkeep.model.callers import Scope
from chatkeep.model.context import Context, ContextQuery, ContextSource, NewSummary, Summary

_CONTEXT = "/v1/sessions/{session_id}/context"
_SUMMARY = "/v1/sessions/{session_id}/summary"


@api.route("GET", _CONTEXT, access=Scope.READ, errors=(404,))
async def get_context(call: RequestContext, session_id: str, query: ContextQuery) -> Context:
    """Get the messages to send to a model.

    They are the leading system messages and the newest part of the current branch that fits, repaired where needed.
    """
    return await context.build_context(
        call.db, call.owner, session_id, ContextRequest.of(query, call.live.settings.counter)
    )


@api.route("GET", _CONTEXT + "/source", access=Scope.READ, errors=(404,))
async def get_context_source(call: RequestContext, session_id: str) -> ContextSource:
    """Get what a context is built from, for a client that counts tokens itself."""
    return await context.read_source(call.db, call.owner, session_id)


@api.route(
    "PUT",
    _SUMMARY,
    access=Scope.APPEND,
    errors=(404,),
    example={"content": "The user wants a train to Oslo.", "through_id": "m1"},
)
async def put_summary(call: RequestContext, session_id: str, body: NewSummary) -> Summary:
    """Set or replace the summary that a context shows in place of the messages up to `through_id`."""
    return await summaries.put_summary(call.db, call.owner, session_id, body, call.idempotency_key)


@api.route("GET", _SUMMARY, access=Scope.READ, errors=(404,))
async def get_summary(call: RequestContext, session_id: str) -> Summary:
    """Get a session's summary."""
    return await summaries.get_summary(call.db, call.owner, session_id)


@api.route("DELETE", _SUMMARY, access=Scope.APPEND, errors=(404,))
async def delete_summary(call: RequestContext, session_id: str) -> Deleted:
    """Remove a session's summary. `deleted` is false if it had none."""
    return Deleted(session_id, await summaries.delete_summary(call.db, call.owner, session_id, call.idempotency_key))
