"""Streaming a reply in, for agents that call their own model, and cancelling one."""

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.native import api
from chatkeep.history.replies import streaming
from chatkeep.model.callers import Scope
from chatkeep.model.replies import Cancel, Cancellation, Chunks, EndedReply, Finish, NewReply, ReplyProgress

_REPLIES = "/v1/sessions/{session_id}/replies"
_REPLY = _REPLIES + "/{reply_id}"
_ERRORS = (404, 409, 410)


@api.route("POST", _REPLIES, access=Scope.APPEND, status=201, errors=_ERRORS, example={}, body_is_optional=True)
async def start_reply(call: RequestContext, session_id: str, body: NewReply) -> ReplyProgress:
    """Start an assistant message whose text will follow in chunks.

    A session has one such reply at a time.
    """
    started = await streaming.start_reply(call.db, call.owner, session_id, body, call.idempotency_key)
    call.live.watcher.wake(call.owner, session_id)
    return started


@api.route(
    "POST",
    _REPLY + "/chunks",
    access=Scope.APPEND,
    errors=_ERRORS,
    example={"offset": 0, "deltas": [{"content": "The 9:04"}]},
)
async def add_chunks(call: RequestContext, session_id: str, reply_id: str, body: Chunks) -> ReplyProgress:
    """Store a reply's next deltas, and renew its lease.

    Those that are stored already are skipped, so a retry doubles nothing.
    """
    progress = await streaming.add_chunks(call.db, call.owner, session_id, reply_id, body, call.idempotency_key)
    call.live.watcher.wake(call.owner, session_id)
    return progress


@api.route("POST", _REPLY + "/finish", access=Scope.APPEND, errors=_ERRORS, example={}, body_is_optional=True)
async def finish_reply(call: RequestContext, session_id: str, reply_id: str, body: Finish) -> EndedReply:
    """End a reply, joining its chunks into its message."""
    ended = await streaming.finish_reply(call.db, call.owner, session_id, reply_id, body, call.idempotency_key)
    call.live.watcher.wake(call.owner, session_id)
    return ended


@api.route(
    "POST", "/v1/sessions/{session_id}/cancel", access=Scope.CHAT, errors=_ERRORS, example={}, body_is_optional=True
)
async def cancel_reply(call: RequestContext, session_id: str, body: Cancel) -> Cancellation:
    """Stop the reply that is being written, and keep what is stored of it as incomplete."""
    cancellation = await streaming.cancel_reply(call.db, call.owner, session_id, body, call.idempotency_key)
    call.live.watcher.wake(call.owner, session_id)
    return cancellation
