"""Sessions."""

from collections.abc import Callable

from msgspec import UNSET

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.native import Deleted, api
from chatkeep.history.sessions import deletion, lifecycle, listing
from chatkeep.model.callers import Scope
from chatkeep.model.pages import Page
from chatkeep.model.sessions import Fork, NewSession, Session, SessionChanges, SessionQuery

_SESSION = "/v1/sessions/{session_id}"
# The labels that a backend sets, and may act on.
_GUARDED_LABELS = {
    "metadata": [Scope.APPEND],
    "agent_type": [Scope.APPEND],
    "private_metadata": [Scope.APPEND, Scope.PRIVATE],
}


@api.route(
    "POST",
    "/v1/sessions",
    access=Scope.CHAT,
    status=201,
    errors=(409, 410),
    example={"id": "trip", "title": "A trip to Oslo"},
    body_is_optional=True,
)
async def create_session(call: RequestContext, body: NewSession) -> Session:
    """Create a session.

    `messages`, `metadata` and `agent_type` also need the `append` scope, and `private_metadata` that and `private`.
    """
    if body.messages is not UNSET:
        call.owner.require(Scope.APPEND, "Writing messages")
    _check_labels(call, lambda name: bool(getattr(body, name)))
    return await lifecycle.create_session(call.db, call.owner, body, call.idempotency_key)


@api.route("GET", "/v1/sessions", access=Scope.READ)
async def list_sessions(call: RequestContext, query: SessionQuery) -> Page[Session]:
    """List sessions, latest activity first."""
    if query.private_metadata:
        call.owner.require(Scope.PRIVATE, "Filtering by private_metadata")
    return await listing.list_sessions(call.db, call.owner, query)


@api.route("GET", _SESSION, access=Scope.READ, errors=(404,))
async def get_session(call: RequestContext, session_id: str) -> Session:
    """Get a session."""
    return await lifecycle.get_session(call.db, call.owner, session_id)


@api.route("PATCH", _SESSION, access=Scope.RENAME, errors=(404,), example={"title": "Oslo in May"})
async def update_session(call: RequestContext, session_id: str, body: SessionChanges) -> Session:
    """Change a session, or move its head.

    It also needs `read`. `metadata` and `agent_type` need `append`, and `private_metadata` that and `private`.
    """
    call.owner.require(Scope.READ)  # The answer shows the session.
    _check_labels(call, lambda name: getattr(body, name) is not UNSET)
    return await lifecycle.update_session(call.db, call.owner, session_id, body, call.idempotency_key)


@api.route("DELETE", _SESSION, access=Scope.DELETE, errors=(404,))
async def delete_session(call: RequestContext, session_id: str) -> Deleted:
    """Delete a session with all that it holds."""
    await deletion.delete_session(call.db, call.owner, session_id, call.idempotency_key)
    return Deleted(session_id, True)


@api.route(
    "POST",
    _SESSION + "/fork",
    access=Scope.CHAT,
    status=201,
    errors=(404, 409, 410),
    example={"title": "Plan B"},
    body_is_optional=True,
)
async def fork_session(call: RequestContext, session_id: str, body: Fork) -> Session:
    """Copy the branch up to a message into a new session."""
    call.owner.require(Scope.READ)  # The answer shows the session.
    return await lifecycle.fork_session(call.db, call.owner, session_id, body, call.idempotency_key)


def _check_labels(call: RequestContext, is_written: Callable[[str], bool]) -> None:
    for name in filter(is_written, _GUARDED_LABELS):
        for scope in _GUARDED_LABELS[name]:
            call.owner.require(scope, f"Writing {name}")
