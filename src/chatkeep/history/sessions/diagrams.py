"""A session's diagram."""

import msgspec

from chatkeep.history.accounts.ownership import find_session, lock_session
from chatkeep.history.idempotency import change_once
from chatkeep.history.sessions.rows import note_write
from chatkeep.model.callers import Owner
from chatkeep.model.errors import NotFound
from chatkeep.model.records import Diagram
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Transaction


async def put_diagram(
    db: Database, owner: Owner, ref: SessionRef, diagram: Diagram, idempotency_key: str | None = None
) -> None:
    encoded = msgspec.json.encode(diagram)

    async def write(tx: Transaction) -> None:
        session = await lock_session(tx, owner, ref)
        await tx.apply(
            "INSERT INTO diagrams (owner, session, diagram) VALUES ($1, $2, $3) "
            "ON CONFLICT (session) DO UPDATE SET diagram = excluded.diagram",
            session.owner,
            session.number,
            encoded,
        )
        await note_write(tx, session)

    await change_once(db, owner, idempotency_key, ("diagram", ref, diagram), write)


async def get_diagram(db: Database, owner: Owner, ref: SessionRef) -> Diagram:
    async with db.reading() as tx:
        session = await find_session(tx, owner, ref)
        row = await tx.fetch_one(
            "SELECT diagram FROM diagrams WHERE owner = $1 AND session = $2", session.owner, session.number
        )
    if row is None:
        raise NotFound("This session has no diagram.")
    return msgspec.json.decode(row[0], type=Diagram)
