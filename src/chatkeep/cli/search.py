"""`chatkeep search`."""

import sys
from typing import Annotated

import typer

from chatkeep.api.inputs import parse_query
from chatkeep.cli.options import DEFAULT_DB, App, AsJson, Db, User, find_owner, read_store
from chatkeep.cli.output import one_line, print_json, short_time
from chatkeep.history.search.query import run_search
from chatkeep.model import limits
from chatkeep.model.search import DEFAULT_HITS, Hit, SearchQuery
from chatkeep.storage import Database


def search(
    query: Annotated[str, typer.Argument(help='Words and "quoted phrases", as one argument.')],
    user: User,
    app: App = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only in this session.")] = None,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="Only in this project.")] = None,
    role: Annotated[str | None, typer.Option(metavar="NAME", help="Only messages with this role.")] = None,
    after: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2026-05-06T00:00:00Z.")] = None,
    before: Annotated[str | None, typer.Option(metavar="TIME", help="Likewise.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most hits to show.")] = DEFAULT_HITS,
    as_json: AsJson = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Search a user's titles and messages, newest first."""
    given = {"q": query, "session_id": session, "project": project, "role": role, "after": after, "before": before}
    request = parse_query(((name, value) for name, value in given.items() if value is not None), SearchQuery)

    async def work(store: Database) -> list[Hit]:
        owner = await find_owner(store, user, app)
        hits: list[Hit] = []
        while True:
            request.limit = min(limit - len(hits), limits.PAGE_ITEMS)
            page = await run_search(store, owner, request)
            hits += page.data
            if not page.has_more or len(hits) == limit:
                return hits
            request.cursor = page.next_cursor

    hits = read_store(db, work)
    if as_json:
        print_json(hits)
        return
    for hit in hits:
        labels = (hit.session_id, hit.role or "title", f"{short_time(hit.created_at)} UTC", hit.title)
        print(f"{one_line('  '.join(labels))}\n  {one_line(hit.snippet)}")
    if not hits:
        print("No hits.", file=sys.stderr)
