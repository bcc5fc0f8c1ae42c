"""The pages that show sessions, and the fragments that they load on scroll."""

import functools
import shlex
from typing import Any

import msgspec
from starlette.responses import Response

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.sessions import get_session, list_sessions
from chatkeep.formats.inline_files import as_links
from chatkeep.history.files.attachments import find_files_of
from chatkeep.history.messages import browsing
from chatkeep.model.callers import Scope
from chatkeep.model.json_input import parse_strings
from chatkeep.model.sessions import Session, SessionQuery
from chatkeep.server.http.responses import JSON
from chatkeep.server.web.chart import chart_of
from chatkeep.server.web.files import show_media
from chatkeep.server.web.markup import code_block
from chatkeep.server.web.routing import Visit, route
from chatkeep.server.web.transcript import lay_out
from chatkeep.server.web.transfers import UPLOAD_BYTES
from chatkeep.sharing import in_thread

_SIDEBAR_SESSIONS = 50


@route("GET", "/", Scope.READ)
async def show_home(visit: Visit, call: RequestContext) -> Response:
    return await visit.render("home.html", first_request=_first_request(visit, call), **await _sidebar(visit, call))


@route("GET", "/new", Scope.CHAT)
async def show_new_chat(visit: Visit, call: RequestContext) -> Response:
    call.live.settings.choose_model(None)
    call.owner.require(Scope.READ)  # For the sidebar.
    return await visit.render("new_chat.html", **await _sidebar(visit, call))


@route("GET", "/sessions", Scope.READ)
async def show_more_sessions(visit: Visit, call: RequestContext) -> Response:
    return await visit.render("session_list.html", **await _session_list(visit, call))


@route("GET", "/sessions/{session_id}", Scope.READ)
async def show_session(visit: Visit, call: RequestContext, session_id: str) -> Response:
    transcript = await _transcript(visit, call, session_id)
    title = (await _titles(call, [transcript["window"].session]))[session_id]
    chart = chart_of(await browsing.recent_metric_data(call.db, call.owner, session_id))
    return await visit.render("session.html", title=title, chart=chart, **transcript, **await _sidebar(visit, call))


@route("GET", "/sessions/{session_id}/figures", Scope.READ)
async def show_figures(visit: Visit, call: RequestContext, session_id: str) -> Response:
    session = await get_session(call, session_id)
    chart = chart_of(await browsing.recent_metric_data(call.db, call.owner, session_id))
    return await visit.render("figures.html", session=session, chart=chart)


@route("GET", "/sessions/{session_id}/messages", Scope.READ)
async def show_more_messages(visit: Visit, call: RequestContext, session_id: str) -> Response:
    return await visit.render("messages.html", **await _transcript(visit, call, session_id))


@route("GET", "/sessions/{session_id}/messages/{message_id}", Scope.READ)
async def show_raw_entry(visit: Visit, call: RequestContext, session_id: str, message_id: str) -> Response:
    entry = await browsing.read_entry(call.db, call.owner, session_id, message_id)
    return Response(as_links(entry), media_type=JSON)


async def _transcript(visit: Visit, call: RequestContext, session_id: str) -> dict[str, Any]:
    query = parse_strings(visit.query, browsing.WindowQuery)
    window = await browsing.read_window(call.db, call.owner, session_id, query)
    show = functools.partial(show_media, visit.url, await find_files_of(call.db, call.owner, window.entries))
    return {"window": window, "at": query.at, "layout": await in_thread(lay_out, window, query.at, show)}


async def _sidebar(visit: Visit, call: RequestContext) -> dict[str, Any]:
    projects = await browsing.list_projects(call.db, call.owner)
    return {"projects": projects, "upload_bytes": UPLOAD_BYTES, **await _session_list(visit, call)}


async def _session_list(visit: Visit, call: RequestContext) -> dict[str, Any]:
    """The pinned sessions, and once they run out, the others."""
    chosen = {name: value for name, value in visit.query.items() if name in ("project", "archived", "pinned", "cursor")}
    query = parse_strings({"archived": False, "pinned": True, "limit": _SIDEBAR_SESSIONS} | chosen, SessionQuery)
    page = await list_sessions(call, query)
    sessions = page.data
    if query.pinned and not page.has_more:
        query = msgspec.structs.replace(query, pinned=False, cursor=None)
        page = await list_sessions(call, query)
        sessions = sessions + page.data
    more = page.next_cursor and visit.url("sessions", cursor=page.next_cursor, pinned=str(query.pinned).lower())
    return {"sessions": sessions, "titles": await _titles(call, sessions), "more_sessions": more}


async def _titles(call: RequestContext, sessions: list[Session]) -> dict[str, str]:
    untitled = await browsing.opening_words(call.db, call.owner, [one.id for one in sessions])
    return {
        one.id: ((untitled[one.id] or one.preview or "").strip() if one.id in untitled else "") or one.title
        for one in sessions
    }


def _first_request(visit: Visit, call: RequestContext) -> str:
    request = visit.request
    address = f"{request.url.scheme}://{request.url.netloc}{request.scope['root_path']}/v1/sessions"
    named = {"app": f"X-App-Id: {call.owner.app}", "user": f"X-On-Behalf-Of: {call.owner.user}"}
    lines = [
        f"curl {shlex.quote(address)}",
        '-H "Authorization: Bearer $CHATKEEP_KEY"',
        *(f"-H {shlex.quote(header)}" for name, header in named.items() if name in visit.kept),
        """-d '{"messages": [{"role": "user", "content": "Hello"}]}'""",
    ]
    return code_block(" \\\n  ".join(lines), "sh")
