"""The page's changes. Each is a form that runs the API's own handler."""

from starlette.responses import Response

from chatkeep.api import sessions
from chatkeep.api.endpoints import RequestContext
from chatkeep.model.callers import Scope
from chatkeep.model.json_input import parse_strings
from chatkeep.model.sessions import Fork, SessionChanges
from chatkeep.server.web.routing import Visit, route


@route("POST", "/sessions/{session_id}/change", Scope.RENAME)
async def change_session(visit: Visit, call: RequestContext, session_id: str) -> Response:
    await sessions.update_session(call, session_id, parse_strings(visit.form, SessionChanges))
    return visit.redirect("sessions", session_id)


@route("POST", "/sessions/{session_id}/fork", Scope.CHAT)
async def fork_session(visit: Visit, call: RequestContext, session_id: str) -> Response:
    fork = await sessions.fork_session(call, session_id, parse_strings(visit.form, Fork))
    return visit.redirect("sessions", fork.id, archived=None)


@route("POST", "/sessions/{session_id}/delete", Scope.DELETE)
async def delete_session(visit: Visit, call: RequestContext, session_id: str) -> Response:
    await sessions.delete_session(call, session_id)
    return visit.redirect()
