"""Deleting a message or a session.

A session vanishes in one small transaction. Its rows go in batches, with other users' writes in between,
and `purges` remembers what is left in case the process dies.
"""

from typing import NamedTuple

import msgspec

from chatkeep.formats.registry import decode
from chatkeep.formats.stand_ins import stand_in_for
from chatkeep.formats.traits import is_agent_record
from chatkeep.history.accounts.ownership import lock_session
from chatkeep.history.checkpoints.message_versions import REPEAT_MARK, forget_message
from chatkeep.history.checkpoints.pruning import forget_state
from chatkeep.history.files.uses import drop_all_uses, drop_ended_uses
from chatkeep.history.idempotency import change_once
from chatkeep.history.messages.tree import fetch_entries, find_message, prepare_to_walk, refresh_preview
from chatkeep.history.replies.chunks import OF_SESSION, drop_reply
from chatkeep.history.search.invalidation import note_changed_message, note_cleared_session, note_deleted_session
from chatkeep.history.sessions.rows import SessionRow, save_branch
from chatkeep.history.sessions.summaries import forget_summary_of, remove_summary
from chatkeep.history.sessions.titles import forget_title_of
from chatkeep.history.time_slices import let_others_write
from chatkeep.model import limits
from chatkeep.model.callers import Owner, Scope
from chatkeep.model.entries import decode_entry
from chatkeep.model.names import check_id
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Transaction
from chatkeep.storage.tables import TABLES, Table

_ROWS_PER_BATCH = 500
_BYTES_PER_BATCH = 4 * limits.MIB
_DELETED = "place = NULL, role = NULL, entry = NULL"
_SESSION_TABLES = [table for table in TABLES if table.is_part_of_session]


class Purge(NamedTuple):
    owner: int
    session: int
    entry_bytes: int  # The size of its largest entry.

    @property
    def batch(self) -> int:
        return max(2, min(_ROWS_PER_BATCH, _BYTES_PER_BATCH // (self.entry_bytes or 1)))


async def delete_session(db: Database, owner: Owner, ref: SessionRef, idempotency_key: str | None = None) -> None:
    async def write(tx: Transaction) -> Purge | None:
        return await drop_session(tx, await lock_session(tx, owner, ref))

    if unfinished := await change_once(db, owner, idempotency_key, ("delete", ref), write):
        await finish_purge(db, Purge(*unfinished))


async def drop_session(tx: Transaction, session: SessionRow) -> Purge | None:
    """Remove a locked session and a first batch of its rows. Return what is left for `finish_purge`."""
    prepare_to_walk(tx, session)
    await note_deleted_session(tx, session)
    await drop_all_uses(tx, session)
    await tx.apply("DELETE FROM sessions WHERE owner = $1 AND number = $2", session.owner, session.number)
    purge = Purge(session.owner, session.number, session.largest_entry)
    tables = [table for table in _SESSION_TABLES if table.only_with is None or getattr(session, table.only_with)]
    large = []
    if session.has_checkpoints:
        tx.expect_long_work()
    for table in tables:  # What is known to be small needs no batches.
        if table.key == ("session",) or (table.name == "messages" and session.last_seq < purge.batch):
            await tx.apply(f"DELETE FROM {table.name} {OF_SESSION}", session.owner, session.number)
        else:
            large.append(table)
    if await _purge_batch(tx, purge, large):
        return None
    await tx.apply("INSERT INTO purges (owner, session, entry_bytes) VALUES ($1, $2, $3)", *purge)
    return purge


async def finish_purge(db: Database, purge: Purge) -> None:
    async def write(tx: Transaction) -> bool:
        tx.expect_long_work()
        this_purge = "FROM purges WHERE owner = $1 AND session = $2"
        # The lock keeps two servers from each taking the other's batch for the end of the rows.
        if not await tx.fetch(f"SELECT 1 {this_purge} FOR UPDATE", purge.owner, purge.session):
            return True
        if is_done := await _purge_batch(tx, purge, _SESSION_TABLES):
            await tx.apply(f"DELETE {this_purge}", purge.owner, purge.session)
        return is_done

    while not await db.write(write):
        await let_others_write()


async def unfinished_purges(db: Database) -> list[Purge]:
    return [Purge(*row) for row in await db.fetch("SELECT owner, session, entry_bytes FROM purges")]


async def _purge_batch(tx: Transaction, purge: Purge, tables: list[Table]) -> bool:
    """Return whether no row is left."""
    for table in tables:
        key = ", ".join(table.key)
        deleted = await tx.execute(
            f"DELETE FROM {table.name} WHERE owner = $1 AND ({key}) IN "
            f"(SELECT {key} FROM {table.name} WHERE owner = $1 AND session = $2 LIMIT $3)",
            purge.owner,
            purge.session,
            purge.batch,
        )
        if deleted == purge.batch:
            return False
    return True


async def delete_message(
    db: Database, owner: Owner, ref: SessionRef, message_id: str, idempotency_key: str | None = None
) -> None:
    """Remove a message and its metrics. Its children join its parent."""
    check_id(message_id, "message_id")

    async def write(tx: Transaction) -> None:
        await remove_message(tx, owner, await lock_session(tx, owner, ref), message_id)

    await change_once(db, owner, idempotency_key, ("delete message", ref, message_id), write)


async def clear_session(db: Database, owner: Owner, ref: SessionRef, idempotency_key: str | None = None) -> None:
    async def write(tx: Transaction) -> None:
        await remove_all_messages(tx, await lock_session(tx, owner, ref))

    await change_once(db, owner, idempotency_key, ("clear", ref), write)


async def remove_all_messages(tx: Transaction, session: SessionRow) -> None:
    """Empty a locked session of its messages and of all that rests on them. Its number and labels stay."""
    prepare_to_walk(tx, session)
    await forget_title_of(tx, session, session.origin + 1)
    await tx.execute(
        f"UPDATE messages SET {_DELETED} WHERE owner = $1 AND position > $2 AND position <= $3 AND role IS NOT NULL",
        *(session.owner, session.origin, session.end),
    )
    await note_cleared_session(tx, session)
    await drop_all_uses(tx, session)
    await remove_summary(tx, session)
    await _delete_metrics(tx, session, "message_id IS NOT NULL")
    if session.has_checkpoints:
        await forget_state(tx, session)
    if session.reply is not None:
        await drop_reply(tx, session)
    session.head = session.head_id = session.preview_position = session.preview = None
    session.message_count = session.written_bytes = session.largest_entry = 0
    await save_branch(tx, session)


def check_may_delete(owner: Owner, stored: bytes) -> None:
    if Scope.APPEND not in owner.scopes and is_agent_record(decode(decode_entry(stored))):
        owner.require(Scope.APPEND, "Deleting a tool call, a tool's result or a system message")


async def remove_message(tx: Transaction, owner: Owner, session: SessionRow, message_id: str) -> None:
    """Delete a message of a locked session."""
    prepare_to_walk(tx, session)
    position = (await find_message(tx, session, message_id, "message_id")).position
    this_message = "WHERE owner = $1 AND position = $2"
    [(parent, place, role, stored)] = await tx.fetch(
        f"SELECT parent, place, role, entry FROM messages {this_message}", session.owner, position
    )
    check_may_delete(owner, stored)
    await forget_summary_of(tx, session, position)
    await forget_title_of(tx, session, position)
    entry = decode_entry(stored)
    parent_id = entry.parent_id
    await tx.apply(f"UPDATE messages SET {_DELETED} {this_message}", session.owner, position)
    await note_changed_message(tx, session, position, has_new_text=False)
    await _adopt_children(tx, session, position, parent, parent_id)
    await _delete_metrics(tx, session, "message_id = $3", message_id)
    if session.has_checkpoints:
        if role == "custom" and decode(entry)[0].is_summary:  # The session's summary is a copy of it.
            await remove_summary(tx, session)
        await forget_message(tx, session, message_id, stand_in_for(entry) if role == "tool" else None)
    await drop_ended_uses(tx, session, [message_id, message_id.partition(REPEAT_MARK)[0]])
    if session.reply == position:
        await drop_reply(tx, session)
    if place is not None:
        session.message_count -= 1
    if session.head == position:
        session.head, session.head_id = parent, parent_id
    if session.preview_position == position:
        await refresh_preview(tx, session)
    await save_branch(tx, session)


async def _adopt_children(
    tx: Transaction, session: SessionRow, orphaned_by: int, parent: int | None, parent_id: str | None
) -> None:
    children = await tx.fetch(
        "SELECT position FROM messages "
        "WHERE owner = $1 AND position > $2 AND position <= $3 AND parent = $2 AND role IS NOT NULL",
        session.owner,
        orphaned_by,
        session.end,
    )
    for (position,) in children:
        [entry] = await fetch_entries(tx, session, [position])
        adopted = msgspec.json.encode(msgspec.structs.replace(decode_entry(entry), parent_id=parent_id))
        session.written_bytes += max(0, len(adopted) - len(entry))
        session.largest_entry = max(session.largest_entry, len(adopted))
        await tx.apply(
            "UPDATE messages SET parent = $3, entry = $4 WHERE owner = $1 AND position = $2",
            session.owner,
            position,
            parent,
            adopted,
        )


async def _delete_metrics(tx: Transaction, session: SessionRow, condition: str, *args: object) -> None:
    if session.latest_metric is None:
        return
    of_session = "FROM metrics WHERE owner = $1 AND session = $2"
    if await tx.execute(f"DELETE {of_session} AND {condition}", session.owner, session.number, *args):
        await tx.apply(
            f"UPDATE sessions SET latest_metric = (SELECT max(id) {of_session}) WHERE owner = $1 AND number = $2",
            session.owner,
            session.number,
        )
