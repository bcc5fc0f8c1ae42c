"""Search, as a piece of the sidebar."""

from markupsafe import Markup, escape
from starlette.responses import Response

from chatkeep.api.endpoints import Call
from chatkeep.api.search import search
from chatkeep.history.browsing import opening_words
from chatkeep.model.callers import Scope
from chatkeep.model.search import Hit, SearchQuery
from chatkeep.server.web.visits import Visit, route


@route("GET", "/search", Scope.READ)
async def show_hits(visit: Visit, call: Call) -> Response:
    query = visit.parse(SearchQuery, "q", "project", "cursor")
    page = await search(call, query)
    untitled = await opening_words(call.db, call.owner, [hit.session_id for hit in page.data])
    hits = [(hit, untitled.get(hit.session_id) or hit.title, _marked(hit)) for hit in page.data]
    return await visit.render("hits.html", query=query, hits=hits, next_cursor=page.next_cursor)


def _marked(hit: Hit) -> Markup:
    pieces, done = [], 0
    for match in hit.matches:
        pieces.append(
            Markup("{}<mark>{}</mark>").format(hit.snippet[done : match.start], hit.snippet[match.start : match.end])
        )
        done = match.end
    return Markup().join([*pieces, escape(hit.snippet[done:])])
