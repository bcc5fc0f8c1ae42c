"""`chatkeep erase`, `backup`, `copy`, `check`, `migrate` and `index`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from chatkeep.cli.options import DEFAULT_DB, App, Db, User, find_owner, read_store, with_store
from chatkeep.history.accounts.erasure import erase_user
from chatkeep.maintenance.checking import find_problems
from chatkeep.maintenance.copying import copy_store
from chatkeep.maintenance.indexing import finish_indexing, forget_index
from chatkeep.maintenance.upgrading import refresh_stale_sessions
from chatkeep.maintenance.upkeep import tidy
from chatkeep.model.errors import InvalidRequest, StoreError
from chatkeep.storage import Database, migrations, open_database


def erase(
    user: User,
    app: App = None,
    yes: Annotated[bool, typer.Option("--yes", help="Confirm. This cannot be undone.")] = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Remove all of a user's data and keys."""

    async def work(store: Database) -> None:
        if yes:  # An earlier attempt may have died after it took the name away, with no server to finish it.
            await tidy(store)
        owner = await find_owner(store, user, app)
        who = f'"{owner.user}" in the app "{owner.app}"'
        if not yes:
            raise InvalidRequest(f"This erases {who} for good. Add --yes to go ahead.")
        if await erase_user(store, owner):
            print(f"Erased {who}.")
        else:
            print(
                f"Erasure of {who} is pending. The data is out of reach, but a backup or another reader still "
                "holds its bytes in the store's files. They go by themselves when that reader ends."
            )

    with_store(db, work)


def backup(dest: Annotated[Path, typer.Argument(help="The new file.")], db: Db = DEFAULT_DB) -> None:
    """Copy a SQLite store to a file, while it serves. Both keep the format that the store has."""

    async def work(store: Database) -> None:
        if dest.exists():
            raise StoreError(f"{dest} already exists. Give the name of a new file.")
        await store.backup(dest)
        await store.scrub()  # An erasure may have been waiting for this backup to end.

    with_store(db, work, migrates=False)
    print(f"Backed up to {dest}.")


def copy(
    dest_db: Annotated[str, typer.Argument(help="An empty store: a file path or a postgresql:// URL.")],
    db: Db = DEFAULT_DB,
) -> None:
    """Copy the whole store into an empty one, keeping ids, numbers, times and keys.

    Writes that arrive after it starts are not copied, so stop the servers first when moving.
    The copy is upgraded if need be, and the source is not.
    """
    from rich.console import Console  # Rich is slow to load, and `serve` needs none of it.
    from rich.progress import MofNCompleteColumn, Progress

    async def work(source: Database) -> None:
        target = await open_database(dest_db, create=True, migrates=False)
        try:
            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            with Progress(*columns, console=Console(stderr=True)) as progress:
                bar = progress.add_task("Copying rows", total=None)
                rows = await copy_store(
                    source, target, lambda done, total: progress.update(bar, completed=done, total=total)
                )
        finally:
            await target.close()
        await source.scrub()  # An erasure may have been waiting for this copy to end.
        print(f"Copied {rows} rows to {target.name}.")

    with_store(db, work, migrates=False)


def check(db: Db = DEFAULT_DB) -> None:
    """Look for damage, and exit with 1 if there is any. It changes nothing."""

    async def work(store: Database) -> int:
        problems = 0
        async for problem in find_problems(store):
            print(problem)
            problems += 1
        return problems

    if problems := read_store(db, work):
        sys.exit(f"Found {problems} problem(s).")
    print("The store is sound.")


def migrate(db: Db = DEFAULT_DB) -> None:
    """Upgrade the store to this version's format. Servers of an earlier version then stop working on it."""

    async def work(store: Database) -> None:
        had = await migrations.migrate(store)
        await migrations.build_indexes(store)
        await refresh_stale_sessions(store)
        if had == store.format:
            print(f"{store.name} already has format {had}.")
            return
        print(f"Upgraded {store.name} from format {had} to format {store.format}:")
        for number, migration in enumerate(migrations.MIGRATIONS[had:], had + 1):
            print(f"  {number}: {migration.name}")

    with_store(db, work, migrates=False)


def index(
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Make it anew, which repairs any damage to it.")] = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Bring the search index up to date now. Servers can go on serving and searching."""

    async def work(store: Database) -> list[int]:
        if rebuild:
            await forget_index(store)
        return await finish_indexing(store)

    if failed := with_store(db, work):
        sys.exit(f"Error: The messages of {len(failed)} user(s) could not be indexed. Run `chatkeep check`.")
    print("The search index is up to date.")
