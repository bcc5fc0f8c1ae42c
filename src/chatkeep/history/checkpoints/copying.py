"""Copying a thread whole: every branch of its transcript, and every checkpoint."""

from msgspec.structs import replace

from chatkeep.history.checkpoints.rows import find_thread, save_thread
from chatkeep.history.files.uses import copy_uses
from chatkeep.history.replies.chunks import settle_copied_reply
from chatkeep.history.sessions.lifecycle import insert_session, make_session_once
from chatkeep.history.sessions.rows import SessionRow, save_columns
from chatkeep.history.sessions.titles import inherit_title
from chatkeep.model.callers import Owner
from chatkeep.model.checkpoints import ThreadCopy
from chatkeep.model.sessions import Session
from chatkeep.storage import Database, Transaction

# Each table's columns that are copied as they are, and those that hold positions and so move with the session.
_COLUMNS = {
    "messages": ("id, role, entry", ("position", "parent", "place")),
    "pieces": ("message_id, digest, is_anonymous, body", ("position", "held_by")),
    "checkpoints": ("namespace, id, parent_id, run_id, tip_seq, is_hidden, state", ()),
    "checkpoint_writes": ("namespace, checkpoint_id, task_id, writes", ()),
}


async def copy_thread(
    db: Database, owner: Owner, session_id: str, request: ThreadCopy, idempotency_key: str | None = None
) -> Session:
    async def fill(tx: Transaction, owner_id: int) -> SessionRow:
        thread = await find_thread(tx, owner, session_id, lock=True)
        source = thread.session
        tx.expect_long_work()
        new = source.labels(request.id, source.title)
        made = await insert_session(tx, owner_id, new, has_own_title=bool(source.has_own_title))
        shift = made.origin - source.origin
        for table, (plain, positions) in _COLUMNS.items():
            moved = "".join(f", {column} + $4" for column in positions)
            await tx.apply(
                f"INSERT INTO {table} (owner, session, {', '.join([plain, *positions])}) "
                f"SELECT owner, $3, {plain}{moved} FROM {table} WHERE owner = $1 AND session = $2",
                source.owner,
                source.number,
                made.number,
                *([shift] if positions else []),
            )
        copy = replace(
            source,
            **{name: getattr(made, name) for name in _OWN_COLUMNS},
            head=source.head and source.head + shift,
            preview_position=source.preview_position and source.preview_position + shift,
        )
        await inherit_title(tx, source, copy)
        await copy_uses(tx, source, copy)
        if source.is_stale:
            await save_columns(tx, copy, ("is_stale",), (True,))
        await settle_copied_reply(tx, source, copy)
        await save_thread(tx, replace(thread, session=copy), with_branch=True)
        return copy

    return await make_session_once(db, owner, idempotency_key, ("copy", session_id, request), fill)


_OWN_COLUMNS = ("id", "number", "created_at", "updated_at", "pinned", "archived", "has_checkpoints", "reply")
