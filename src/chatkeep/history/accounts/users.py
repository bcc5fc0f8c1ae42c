"""Looking up the users of an app."""

from typing import Annotated

from msgspec import Meta, Struct

from chatkeep.history.accounts.ownership import OWNER_ID
from chatkeep.model.callers import Owner
from chatkeep.model.names import Id, check_ids, check_name
from chatkeep.model.pages import Cursor, Page, PageQuery, cut_page, decode_cursor
from chatkeep.storage import Database


class User(Struct):
    id: int
    app: str
    user: str


class UserQuery(PageQuery, kw_only=True):
    session_id: Annotated[Id | None, Meta(description="Only users who own a session with this id.")] = None

    def __post_init__(self) -> None:
        check_ids(session_id=self.session_id)


class _Cursor(Cursor, tag="u"):
    after: Annotated[str, Meta(pattern=r"^[^\x00]*$")]


async def list_users(db: Database, app: str, query: UserQuery) -> Page[User]:
    """In order of name."""
    args: list[object] = [app, "" if query.cursor is None else decode_cursor(query.cursor, _Cursor).after]
    args.append(query.limit + 1)
    owns_session = ""
    if query.session_id is not None:
        owns_session = "AND id IN (SELECT owner FROM sessions WHERE sessions.id = $4)"
        args.append(query.session_id)
    rows = await db.fetch(
        f"SELECT id, app, user_name FROM owners WHERE app = $1 AND user_name > $2 {owns_session} "
        "ORDER BY user_name LIMIT $3",
        *args,
    )
    return cut_page([User(*row) for row in rows], query.limit, lambda last: _Cursor(last.user))


async def find_owner_id(db: Database, owner: Owner) -> int | None:
    """None until the user has a key or has stored something."""
    owner_id: int | None = (await db.fetch(f"SELECT {OWNER_ID}", owner.app, owner.user))[0][0]
    return owner_id


async def apps_of_user(db: Database, user: str) -> list[str]:
    check_name(user, "user")
    return [app for (app,) in await db.fetch("SELECT app FROM owners WHERE user_name = $1 ORDER BY app", user)]
