"""`chatkeep keys`."""

import sys
from datetime import UTC, datetime
from typing import Annotated

import typer

from chatkeep.cli.options import DEFAULT_DB, AsJson, Db, choose_app, parse_duration, read_store, with_store
from chatkeep.cli.output import print_json, print_table, short_time
from chatkeep.history.accounts import keys
from chatkeep.model import times
from chatkeep.model.callers import ALL_SCOPES, DEFAULT_APP, READ_ONLY_SCOPES
from chatkeep.model.errors import InvalidRequest
from chatkeep.storage import Database

app = typer.Typer(help="Make, list and revoke keys.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def create(
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Make a key for this one user.")] = None,
    service: Annotated[bool, typer.Option("--service", help="Make a key that acts for any user.")] = False,
    apps: Annotated[
        list[str] | None,
        typer.Option("--app", metavar="NAME", help="An app that it reaches; repeat for more. By default `default`."),
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Let it read and nothing else.")] = False,
    expires: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="A length of time such as 30d, or an ISO date or time (UTC)."),
    ] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Make a key and print it. It is shown only this once."""
    if service == (user is not None):
        raise InvalidRequest("Give one of --user NAME and --service.")
    keys.check_holder(user, apps or ())  # Before the store is made, or `serve` would show no first key.
    expires_at = None if expires is None else _parse_expiry(expires)

    async def work(store: Database) -> str:
        chosen = apps or [DEFAULT_APP if user is None else await choose_app(store, user, None)]
        return await keys.create_key(store, user, chosen, READ_ONLY_SCOPES if read_only else ALL_SCOPES, expires_at)

    print(with_store(db, work, create=True))


@app.command("list")
def list_all(as_json: AsJson = False, db: Db = DEFAULT_DB) -> None:
    """List keys by id, without their secrets."""
    found = read_store(db, keys.list_keys)
    if as_json:
        print_json(found)
        return
    rows = [
        (
            key.id,
            key.user or "(service)",
            ",".join(key.apps),
            "full" if set(key.scopes) == ALL_SCOPES else ",".join(key.scopes),
            short_time(key.created_at),
            short_time(key.expires_at),
            short_time(key.revoked_at),
        )
        for key in found
    ]
    print_table(("ID", "USER", "APPS", "ACCESS", "CREATED", "EXPIRES", "REVOKED"), rows)


@app.command()
def revoke(key: Annotated[str, typer.Argument(help="The key's id, or the key.")], db: Db = DEFAULT_DB) -> None:
    """Revoke a key, and the browser tokens that it minted. Servers refuse them within a second."""
    print(f"Revoked {with_store(db, lambda store: keys.revoke_key(store, key))}.", file=sys.stderr)


def _parse_expiry(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return times.from_now(parse_duration(text, "--expires"))
    stamp = times.to_stamp(moment.replace(tzinfo=moment.tzinfo or UTC), "--expires")
    if stamp <= times.now():
        raise InvalidRequest("--expires is in the past.")
    return stamp
