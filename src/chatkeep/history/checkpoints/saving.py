"""Storing a checkpoint, or the writes that wait on one. Sending the same update again changes nothing."""

from msgspec.structs import replace

from chatkeep.formats.drafts import piece_without_files
from chatkeep.history.checkpoints.message_versions import renumber, store_pieces
from chatkeep.history.checkpoints.rows import (
    IN_NAMESPACE,
    Thread,
    counters_of,
    find_thread,
    pack_state,
    pack_writes,
    save_thread,
    unpack_state,
    unpack_writes,
)
from chatkeep.history.checkpoints.transcript_sync import Parent, sync_transcript
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.history.sessions.lifecycle import lock_or_create_session
from chatkeep.history.sessions.rows import LONG_WORK_BYTES, branch_of, note_write
from chatkeep.model.callers import Owner
from chatkeep.model.checkpoints import CheckpointUpdate, Epoch, NewCheckpoint, Numbered, State, Write
from chatkeep.model.errors import Gone, SessionNotFound, StalePieces
from chatkeep.model.sessions import NewSession
from chatkeep.sharing import in_thread
from chatkeep.storage import Database, Row, Transaction


async def save_update(db: Database, owner: Owner, session_id: str, update: CheckpointUpdate) -> Numbered:
    is_long = sum(len(piece.message) for piece in update.pieces) > LONG_WORK_BYTES // 4
    files = await in_thread(_move_files_out, update) if is_long else _move_files_out(update)

    async def perform(tx: Transaction) -> tuple[Numbered, Receipt]:
        numbered = await _save(tx, owner, session_id, update, files)
        return numbered, [numbered.epoch.session]

    async def follow_first(tx: Transaction, receipt: Receipt) -> Numbered:
        return await _save(tx, owner, session_id, replace(update, epoch=Epoch(receipt[0], None)), files)

    opening = None if update.epoch else update.opening
    request = ("thread", session_id)
    return await write_once(db, owner, opening, request, perform, follow_first, may_be_first=True, within=session_id)


def _move_files_out(update: CheckpointUpdate) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for index, piece in enumerate(update.pieces):
        files |= piece_without_files(piece, f"pieces[{index}]")
    return files


async def _save(
    tx: Transaction, owner: Owner, session_id: str, update: CheckpointUpdate, files: dict[str, bytes]
) -> Numbered:
    thread = await _lock_thread(tx, owner, session_id, update)
    if update.epoch is not None and update.epoch.sweeps not in (None, thread.sweeps):
        raise StalePieces("The thread has been pruned, so its piece numbers no longer hold. Send the pieces.")
    counters, branch = counters_of(thread), branch_of(thread.session)
    stored = await _find_with_parent(tx, thread, update)  # Before any write, so that those can travel together.
    numbers = await store_pieces(tx, thread, update.pieces, files)
    if new := update.checkpoint:
        values = {channel: renumber(value, thread, numbers) for channel, value in new.state.values.items()}
        await _save_checkpoint(tx, thread, update, new, replace(new.state, values=values), stored)
    if writes := [replace(one, value=renumber(one.value, thread, numbers)) for one in update.writes]:
        await _save_writes(tx, thread, update, writes[0].task_id, writes)
    has_moved = branch_of(thread.session) != branch
    if has_moved or counters_of(thread) != counters or not thread.session.has_checkpoints:
        await save_thread(tx, thread, with_branch=has_moved)
    else:
        await note_write(tx, thread.session)
    return Numbered(thread.epoch, numbers)


async def _lock_thread(tx: Transaction, owner: Owner, session_id: str, update: CheckpointUpdate) -> Thread:
    if update.epoch is None:
        # A run's first writes can arrive before its first checkpoint, so either may make the session.
        created_at = update.checkpoint.created_at if update.checkpoint else None
        await lock_or_create_session(tx, owner, NewSession(session_id, created_at=created_at))
    try:
        thread = await find_thread(tx, owner, session_id, lock=True)
    except SessionNotFound:
        raise _gone() from None
    if update.epoch is not None and thread.session.number != update.epoch.session:
        raise _gone()
    return thread


async def _find_with_parent(tx: Transaction, thread: Thread, update: CheckpointUpdate) -> dict[str | None, Row]:
    """The rows of the update's checkpoint and of its parent, if they are stored."""
    if update.checkpoint is None:
        return {}
    rows = await tx.fetch_each(
        f"SELECT id, tip_seq, state FROM checkpoints WHERE {IN_NAMESPACE} AND id = $4",
        *thread.key,
        update.namespace,
        keys=[update.checkpoint_id, update.checkpoint.parent_id or update.checkpoint_id],
    )
    return {row[0]: row for row in rows}


async def _save_checkpoint(
    tx: Transaction,
    thread: Thread,
    update: CheckpointUpdate,
    new: NewCheckpoint,
    state: State,
    stored: dict[str | None, Row],
) -> None:
    session, place = thread.session, (*thread.key, update.namespace)
    if update.checkpoint_id in stored:
        sql = f"UPDATE checkpoints SET state = $5 WHERE {IN_NAMESPACE} AND id = $4"
        await tx.apply(sql, *place, update.checkpoint_id, pack_state(state))
        return
    parent = stored.get(new.parent_id)
    if parent is None and new.parent_id is not None and new.needs_parent:
        raise _gone()
    if not update.namespace:  # A subgraph's messages reach the transcript when the graph takes them.
        await sync_transcript(
            tx, thread, new, state, Parent(parent[0], parent[1], unpack_state(parent[2])) if parent else None
        )
        thread.synced = update.checkpoint_id
    await tx.apply(
        "INSERT INTO checkpoints (owner, session, namespace, id, parent_id, run_id, tip_seq, is_hidden, state) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7, FALSE, $8)",
        *place,
        update.checkpoint_id,
        new.parent_id,
        new.run_id,
        session.head - session.origin if session.head else 0,
        pack_state(state),
    )


async def _save_writes(
    tx: Transaction, thread: Thread, update: CheckpointUpdate, task_id: str, new: list[Write]
) -> None:
    task = (*thread.key, update.namespace, update.checkpoint_id, task_id)
    of_task = f"{IN_NAMESPACE} AND checkpoint_id = $4 AND task_id = $5"
    if await tx.execute(
        "INSERT INTO checkpoint_writes (owner, session, namespace, checkpoint_id, task_id, writes) "
        "VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        *task,
        _merged([], new),
    ):
        return
    [(packed,)] = await tx.fetch(f"SELECT writes FROM checkpoint_writes WHERE {of_task}", *task)
    merged = _merged(unpack_writes(packed, task_id), new)
    await tx.apply(f"UPDATE checkpoint_writes SET writes = $6 WHERE {of_task}", *task, merged)


def _merged(stored: list[Write], new: list[Write]) -> bytes:
    by_index = {write.index: write for write in stored}
    for write in new:
        if write.index < 0 or write.index not in by_index:
            by_index[write.index] = write
    return pack_writes(list(by_index.values()))


def _gone() -> Gone:
    return Gone("The thread, or the checkpoint that this one follows, has been deleted.")
