"""Search, as a fragment of the sidebar."""

from markupsafe import Markup, escape
from starlette.responses import Response

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.search import search
from chatkeep.history.messages.browsing import opening_words
from chatkeep.model.callers import Scope
from chatkeep.model.search import Hit, SearchQuery
from chatkeep.server.web.routing import Visit, route


@route("GET", "/search", Scope.READ)
async def show_hits(visit: Visit, call: RequestContext) -> Response:
    query = visit.parse(SearchQuery, "q", "project", "cursor")
    page = await search(call, query)
    untitled = await opening_words(call.db, call.owner, [hit.session_id for hit in page.data])
    hits = [(hit, untitled.get(hit.session_id) or hit.title, _marked(hit)) for hit in page.data]
    return await visit.render("hits.html", query=query, hits=hits, next_cursor=page.next_cursor)


def _marked(hit: Hit) -> Markup:
    fragments, done = [], 0
    for match in hit.matches:
        fragments.append(
            Markup("{}<mark>{}</mark>").format(hit.snippet[done : match.start], hit.snippet[match.start : match.end])
        )
        done = match.end
    return Markup().join([*fragments, escape(hit.snippet[done:])])
