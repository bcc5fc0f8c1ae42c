"""`chatkeep import` and `chatkeep export`."""

import sys
import tempfile
from pathlib import Path
from typing import IO, Annotated

import typer

from chatkeep.api.inputs import check_body_size, parse_body
from chatkeep.cli.options import DEFAULT_DB, App, AsJson, Db, User, choose_app, find_owner, read_store, with_store
from chatkeep.cli.output import one_line, print_json
from chatkeep.history.files.uploads import upload_file
from chatkeep.history.sessions.importing import import_sessions
from chatkeep.model.callers import DEFAULT_APP, Owner
from chatkeep.model.names import check_ids
from chatkeep.model.transfer import ExportFormat, Import, Imported, ImportReport
from chatkeep.storage import Database
from chatkeep.storage.database import MissingStore


def import_files(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="JSON or JSONL files, zips or folders.")],
    user: User,
    app: App = None,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="Put the new sessions in this project.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and store nothing.")] = False,
    as_json: AsJson = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Import chats from ChatGPT, Claude, Open WebUI, LibreChat, ShareGPT, OpenAI, LangChain or Chatkeep.

    It adds only what is new. It exits with 1 if any conversation failed, or if it found none.
    """
    from rich.console import Console  # These are slow to load, and `serve` needs none of them.
    from rich.progress import DownloadColumn, Progress

    from chatkeep.transfer.files import existing_paths
    from chatkeep.transfer.importer import import_paths

    # Checked before the store is made.
    found = existing_paths(paths)
    Owner(DEFAULT_APP if app is None else app, user)
    check_ids(project=project)

    async def work(store: Database) -> ImportReport:
        owner = Owner(await choose_app(store, user, app), user)

        async def send(body: bytes) -> Imported:
            check_body_size(len(body))
            return Imported(await import_sessions(store, owner, await parse_body(body, Import)))

        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), DownloadColumn())
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Importing", total=None)
            return await import_paths(
                found,
                send,
                lambda new: upload_file(store, owner, new, quota=0),  # No quota binds the operator.
                project=project,
                dry_run=dry_run,
                progress=lambda done, total: progress.update(bar, completed=done, total=total),
            )

    try:
        report = read_store(db, work) if dry_run else with_store(db, work, create=True)
    except MissingStore:
        with tempfile.TemporaryDirectory() as folder:  # An empty store gives the same answers, and stays empty.
            report = with_store(f"{folder}/empty.db", work, create=True)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if not report["ok"]:
        sys.exit(1 if report["failures"] else "Error: Nothing was imported: no conversation with messages was found.")


def _print_report(report: ImportReport) -> None:
    for failure in report["failures"]:
        print(one_line(f"Failed: {failure['where']}: {failure['cause']}"), file=sys.stderr)
    for label, named in (("Stored in part", report["partial"]), ("Differs from what is stored", report["differing"])):
        for one in named:
            print(one_line(f"{label}: {one['where']}: session {one['session_id']}"), file=sys.stderr)
    counts = {
        "new": report["created"],
        "updated": report["updated"],
        "already there": report["unchanged"],
        "empty and left out": report["empty"],
        "failed": len(report["failures"]),
    }
    if report["dry_run"]:
        print("Dry run: nothing was stored.")
    print(f"Conversations: {', '.join(f'{count} {label}' for label, count in counts.items() if count) or 'none'}.")
    print(f"Messages {'to add' if report['dry_run'] else 'added'}: {report['messages_added']}.")
    if report["files"]:
        print(f"Images and other files: {report['files']}.")
    if report["messages_differing"]:
        print(f"Messages that differ from the stored ones, which stay: {report['messages_differing']}.")
    if report["files_passed_over"]:
        print(f"Other files passed over: {report['files_passed_over']}.")


def export(
    user: User,
    app: App = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only this session.")] = None,
    format_name: Annotated[
        ExportFormat, typer.Option("--format", help="Only `chatkeep` keeps everything.")
    ] = "chatkeep",
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, standard output.")] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Export a user's sessions, or one of them."""
    from chatkeep.transfer import exporter, files

    async def work(store: Database) -> None:
        download = await exporter.export(store, await find_owner(store, user, app), session, format_name)

        async def write(stream: IO[bytes]) -> None:
            async for chunk in download.chunks:
                stream.write(chunk)

        if output is None:
            await write(sys.stdout.buffer)
        else:
            with files.whole_file(output) as stream:
                await write(stream)

    read_store(db, work)
