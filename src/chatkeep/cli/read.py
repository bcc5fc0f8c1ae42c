"""`chatkeep sessions` and `chatkeep show`."""

import re
import sys
import textwrap
from collections.abc import Mapping
from typing import Annotated

import typer

from chatkeep.cli.options import DEFAULT_DB, App, AsJson, Db, User, find_owner, read_store
from chatkeep.cli.output import one_line, print_json, print_table, printable, short_time, write_json
from chatkeep.formats.message import Message, ToolCall, media_in
from chatkeep.formats.traits import without_markers
from chatkeep.history.files.attachments import attachment_of, find_files_of
from chatkeep.history.files.inlining import with_files
from chatkeep.history.files.rows import FileRow
from chatkeep.history.messages.transcripts import open_transcript
from chatkeep.history.sessions.listing import list_sessions
from chatkeep.model import limits
from chatkeep.model.sessions import Session, SessionQuery
from chatkeep.storage import Database

_BASE64_IN_URL = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=_-]{48,}")


def sessions(
    user: User,
    app: App = None,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="Only this project's.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the latest N.")] = None,
    as_json: AsJson = False,
    db: Db = DEFAULT_DB,
) -> None:
    """List a user's sessions, latest activity first."""

    async def work(store: Database) -> list[Session]:
        owner = await find_owner(store, user, app)
        query = SessionQuery(project=project, limit=min(limit or limits.PAGE_ITEMS, limits.PAGE_ITEMS))
        found: list[Session] = []
        while True:
            page = await list_sessions(store, owner, query)
            found += page.data
            if not page.has_more or len(found) >= (limit or sys.maxsize):
                return found[:limit]
            query.cursor = page.next_cursor

    found = read_store(db, work)
    if as_json:
        print_json(found)
    else:
        rows = [(one.id, one.message_count, short_time(one.updated_at), one.title) for one in found]
        print_table(("ID", "MESSAGES", "UPDATED (UTC)", "TITLE"), rows)


def show(
    session_id: Annotated[str, typer.Argument(help="The session's id.")],
    user: User,
    app: App = None,
    as_json: AsJson = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Print a session's current branch."""

    async def work(store: Database) -> None:
        owner = await find_owner(store, user, app)
        transcript = await open_transcript(store, owner, session_id)
        if as_json:
            separator = b""
            write_json(b"[")
            async for page in transcript.stored_pages():
                if page.joined:
                    async for part in with_files(store, owner, separator + page.joined):
                        write_json(part)
                    separator = b","
            write_json(b"]\n")
            return
        print(one_line(transcript.session.title))
        async for run in transcript.runs():
            files = await find_files_of(store, owner, {id(one.entry): one.entry for one in run}.values())
            for message in run:
                _print_message(message, files)

    read_store(db, work)


def _print_message(message: Message, files: Mapping[str, FileRow]) -> None:
    calls = [f"-> {part.name}({part.arguments})" for part in message.parts if isinstance(part, ToolCall)]
    if calls or not message.is_fragment:
        print(f"\n{message.role}  {short_time(message.entry.created_at)} UTC  {one_line(message.entry.id)}")
    attached = [one_line(f"[{one.kind}: {attachment_of(one, files).label}]") for one in media_in(message.parts)]
    for text in filter(None, [message.text, *calls, *attached]):
        shown = printable(without_markers(_BASE64_IN_URL.sub("...", text)))
        print(textwrap.indent(shown, "  "))  # Indented, so that it cannot pass for another message.
