"""The options that several commands share, and opening the store that they name."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Annotated, TypeVar

import typer

from chatkeep.history.accounts.users import apps_of_user
from chatkeep.model.callers import DEFAULT_APP, Owner
from chatkeep.model.errors import InvalidRequest, NotFound
from chatkeep.storage import Database, open_database
from chatkeep.storage.migrations import require_latest_format

T = TypeVar("T")

DEFAULT_DB = "./chatkeep.db"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST_DURATION = timedelta(days=36_500)

Db = Annotated[
    str, typer.Option("--db", envvar="CHATKEEP_DB", metavar="DB", help="A file path or a postgresql:// URL.")
]
User = Annotated[str, typer.Option("--user", metavar="NAME", help="The user.")]
App = Annotated[
    str | None,
    typer.Option("--app", metavar="NAME", help="The user's app. Needed if the name exists outside `default`."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def parse_duration(text: str, option: str) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,8}) ?([smhdw])", text.strip().lower())
    duration = timedelta(**{_UNITS[match[2]]: int(match[1])}) if match else timedelta(0)
    if not timedelta(0) < duration <= _LONGEST_DURATION:
        raise InvalidRequest(f"{option} takes a length of time up to 100 years, such as 90s, 15m, 12h, 30d or 2w.")
    return duration


def with_store(
    location: str, work: Callable[[Database], Awaitable[T]], *, create: bool = False, migrates: bool = True
) -> T:
    async def run() -> T:
        db = await open_database(location, create=create, migrates=migrates)
        try:
            return await work(db)
        finally:
            await db.close()

    return asyncio.run(run())


def read_store(location: str, work: Callable[[Database], Awaitable[T]]) -> T:
    """For a command that changes nothing: an upgrade would stop the servers that still use the store."""

    async def read(db: Database) -> T:
        require_latest_format(db)
        return await work(db)

    return with_store(location, read, migrates=False)


async def choose_app(db: Database, user: str, app: str | None) -> str:
    """The same name in two apps is two people, so the command line never guesses between them."""
    if app is not None:
        return app
    apps = await apps_of_user(db, user)
    if set(apps) - {DEFAULT_APP}:
        raise InvalidRequest(f'The user "{user}" exists in: {", ".join(apps)}. Choose one with --app.')
    return DEFAULT_APP


async def find_owner(db: Database, user: str, app: str | None) -> Owner:
    owner = Owner(await choose_app(db, user, app), user)
    if owner.app not in await apps_of_user(db, user):
        raise NotFound(f'There is no user "{user}" in the app "{owner.app}".')
    return owner
