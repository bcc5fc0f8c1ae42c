"""Search."""

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.native import api
from chatkeep.history.search.query import run_search
from chatkeep.model.callers import Scope
from chatkeep.model.pages import Page
from chatkeep.model.search import Hit, SearchQuery


@api.route("GET", "/v1/search", access=Scope.READ, errors=(404,))
async def search(call: RequestContext, query: SearchQuery) -> Page[Hit]:
    """Search titles and messages, newest first."""
    return await run_search(call.db, call.owner, query)
