"""Import and export."""

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.native import api
from chatkeep.history.sessions import importing
from chatkeep.model.callers import Scope
from chatkeep.model.transfer import JSON_LINES, Download, ExportQuery, Import, Imported
from chatkeep.sharing import take_lane

_EXAMPLE_ENTRY = {"id": "m1", "created_at": "2026-05-06T12:00:00Z", "message": {"role": "user", "content": "Hi"}}

_EXPORT_TYPES = f"{JSON_LINES}, text/markdown"


@api.route(
    "POST",
    "/v1/import",
    access=Scope.APPEND,
    errors=(409, 410),
    example={"sessions": [{"id": "old-chat", "title": "An old chat", "entries": [_EXAMPLE_ENTRY]}]},
)
async def import_sessions(call: RequestContext, body: Import) -> Imported:
    """Import whole sessions, with their branches and times.

    It adds only what is new. Each session has an outcome of its own, and one that fails stops no other.
    """
    return Imported(await importing.import_sessions(call.db, call.owner, body, call.idempotency_key))


@api.route("GET", "/v1/export", access=Scope.READ, returns=_EXPORT_TYPES)
async def export_user(call: RequestContext, query: ExportQuery) -> Download:
    """Export all of the user's sessions, as a stream.

    With `format=markdown` the answer is `text/markdown`.
    """
    return await _export(call, None, query)


@api.route("GET", "/v1/sessions/{session_id}/export", access=Scope.READ, returns=_EXPORT_TYPES, errors=(404,))
async def export_session(call: RequestContext, session_id: str, query: ExportQuery) -> Download:
    """Export one session, as a stream.

    With `format=markdown` the answer is `text/markdown`.
    """
    return await _export(call, session_id, query)


async def _export(call: RequestContext, session_id: str | None, query: ExportQuery) -> Download:
    from chatkeep.transfer.exporter import export  # Not needed for a server to start.

    await take_lane()  # There is one only while the user has room for another download.
    return await export(call.db, call.owner, session_id, query.format)
