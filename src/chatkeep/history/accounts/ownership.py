"""The one place where a caller's owner becomes rows. There is no way to load a session without it."""

from collections.abc import Sequence

from chatkeep.history.search.invalidation import note_new_title
from chatkeep.history.sessions.rows import ROW_COLUMNS, SessionRow, assignments_to
from chatkeep.model import times
from chatkeep.model.callers import Owner
from chatkeep.model.errors import SessionNotFound, Unauthenticated
from chatkeep.model.names import check_id
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Row, SessionKey, Transaction

# Looked up inside each statement and never cached, so an erased owner is gone for every server at once.
OWNER_ID = "(SELECT id FROM owners WHERE app = $1 AND user_name = $2)"
_ROW_WIDTH = len(SessionRow.__struct_fields__)


async def select_sessions(
    reader: Database | Transaction, owner: Owner, columns: str, rest: str = "", *args: object
) -> Sequence[Row]:
    """Query the owner's sessions. `rest` continues the WHERE clause, and its parameters start at $3."""
    return await reader.fetch(
        f"SELECT {columns} FROM sessions WHERE owner = {OWNER_ID} {rest}", owner.app, owner.user, *args
    )


async def find_session(reader: Database | Transaction, owner: Owner, ref: SessionRef) -> SessionRow:
    return _only(await select_sessions(reader, owner, ROW_COLUMNS, _matching(ref), ref))


async def find_session_with(
    reader: Database | Transaction, owner: Owner, ref: SessionRef, columns: str, *args: object, lock: bool = False
) -> tuple[SessionRow, Row]:
    """Also compute `columns` from the session, in the same statement. Their parameters start at $4."""
    rest = _matching(ref) + (" FOR UPDATE" if lock else "")
    rows = await select_sessions(reader, owner, f"{ROW_COLUMNS}, {columns}", rest, ref, *args)
    return _only([row[:_ROW_WIDTH] for row in rows]), rows[0][_ROW_WIDTH:]


async def set_columns(tx: Transaction, owner: Owner, ref: SessionRef, values: dict[str, object]) -> SessionRow:
    values = values | {"written_at": times.now()}
    assignments = assignments_to(values, 4)
    sql = f"UPDATE sessions SET {assignments} WHERE owner = {OWNER_ID} {_matching(ref)} RETURNING {ROW_COLUMNS}"
    session = _only(await tx.fetch(sql, owner.app, owner.user, ref, *values.values()))
    if "title" in values:
        await note_new_title(tx, session)
    return session


async def lock_session(tx: Transaction, owner: Owner, ref: SessionRef) -> SessionRow:
    """The lock is held until commit, so no reader sees message 8 while 7 is still in flight."""
    return _only(await select_sessions(tx, owner, ROW_COLUMNS, _matching(ref) + " FOR UPDATE", ref))


async def ensure_owner(tx: Transaction, owner: Owner, *, exclusive: bool = False) -> int:
    """Return the owner's id, making it if need be.

    An erasure of this owner waits for the transaction. With `exclusive`, so do others that ask for that.
    """
    lock = "FOR NO KEY UPDATE" if exclusive else "FOR KEY SHARE"
    while True:
        row = await tx.fetch_one(
            f"SELECT id FROM owners WHERE app = $1 AND user_name = $2 {lock}", owner.app, owner.user
        )
        if row is None and not owner.may_be_new:
            raise Unauthenticated("This user has been erased.")
        row = row or await tx.fetch_one(
            "INSERT INTO owners (app, user_name) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id",
            owner.app,
            owner.user,
        )
        if row:
            return int(row[0])


def session_key(owner: Owner, ref: SessionRef | None) -> SessionKey | None:
    """None for a number, which could be the same session as any id."""
    return (owner.app, owner.user, ref) if isinstance(ref, str) else None


def session_not_found() -> SessionNotFound:
    return SessionNotFound("This user has no such session.", "session_id")


def _matching(ref: SessionRef) -> str:
    if isinstance(ref, int):
        return "AND number = $3"
    check_id(ref, "session_id")
    return "AND id = $3"


def _only(rows: Sequence[Row]) -> SessionRow:
    if not rows:
        raise session_not_found()
    return SessionRow(*rows[0])
