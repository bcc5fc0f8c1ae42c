"""The routes behind `ChatkeepSaver`. Values are opaque here: nothing that they name is imported or called."""

from msgspec import Struct

from chatkeep.api.endpoints import Api, RequestContext
from chatkeep.api.native import NativeError, explain
from chatkeep.history.checkpoints import copying, loading, pruning, saving
from chatkeep.model.callers import Scope
from chatkeep.model.checkpoints import (
    CheckpointHeader,
    CheckpointQuery,
    CheckpointUpdate,
    HeaderQuery,
    Loaded,
    Numbered,
    Pruning,
    ThreadCopy,
)
from chatkeep.model.pages import Page
from chatkeep.model.sessions import Session

api = Api("LangGraph checkpoints", (), NativeError, explain)

_CHECKPOINTS = "/v1/sessions/{session_id}/checkpoints"
_PRIVATE = (Scope.PRIVATE,)
_EXAMPLE = {"checkpoint_id": "c1", "writes": [["task", "", 0, "answer", ["null", ""]]]}


class Removed(Struct):
    removed: int


@api.route("PUT", _CHECKPOINTS, access=Scope.APPEND, also=_PRIVATE, errors=(409, 410), example=_EXAMPLE)
async def save_checkpoint(call: RequestContext, session_id: str, body: CheckpointUpdate) -> Numbered:
    """Store a checkpoint or its writes, making the session if need be."""
    return await saving.save_update(call.db, call.owner, session_id, body)


@api.route("GET", _CHECKPOINTS, access=Scope.READ, also=_PRIVATE, errors=(404,))
async def load_checkpoint(call: RequestContext, session_id: str, query: CheckpointQuery) -> Loaded:
    """Get a checkpoint with its writes and pieces."""
    return await loading.load_checkpoint(call.db, call.owner, session_id, query)


@api.route("DELETE", _CHECKPOINTS, access=Scope.DELETE, also=_PRIVATE, errors=(404,))
async def prune_checkpoints(call: RequestContext, session_id: str, query: Pruning) -> Removed:
    """Remove a thread's checkpoints. Its transcript stays."""
    return Removed(await pruning.prune_checkpoints(call.db, call.owner, session_id, query, call.idempotency_key))


@api.route(
    "POST",
    "/v1/sessions/{session_id}/copy",
    access=Scope.APPEND,
    also=(Scope.READ, Scope.PRIVATE),
    status=201,
    errors=(404, 409, 410),
    example={},
    body_is_optional=True,
)
async def copy_thread(call: RequestContext, session_id: str, body: ThreadCopy) -> Session:
    """Copy a session with all of its branches and checkpoints."""
    return await copying.copy_thread(call.db, call.owner, session_id, body, call.idempotency_key)


@api.route("GET", "/v1/checkpoints", access=Scope.READ, also=_PRIVATE)
async def list_checkpoints(call: RequestContext, query: HeaderQuery) -> Page[CheckpointHeader]:
    """List checkpoints, newest first, without their values."""
    return await loading.list_headers(call.db, call.owner, query)


@api.route("DELETE", "/v1/runs/{run_id}/checkpoints", access=Scope.DELETE, also=_PRIVATE)
async def delete_run(call: RequestContext, run_id: str) -> Removed:
    """Remove the checkpoints of one run."""
    return Removed(await pruning.delete_run(call.db, call.owner, run_id))
