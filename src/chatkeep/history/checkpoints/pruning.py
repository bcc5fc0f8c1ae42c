"""Removing checkpoints. The transcript, and its times, are not touched.

A delta channel is rebuilt from its ancestors' writes. So a removed checkpoint that a remaining one still
rests on is only hidden, and goes once nothing rests on it.
"""

import functools

from chatkeep.history.accounts.ownership import OWNER_ID
from chatkeep.history.checkpoints.message_versions import unused_among
from chatkeep.history.checkpoints.rows import (
    IN_NAMESPACE,
    Thread,
    find_thread,
    is_one_call,
    lacking_in,
    pack_state,
    pack_writes,
    save_thread,
    scan,
    unpack_state,
    unpack_writes,
    values_in,
)
from chatkeep.history.files.uses import drop_ended_uses
from chatkeep.history.idempotency import change_once
from chatkeep.history.sessions.rows import SessionRow, note_write
from chatkeep.model.callers import Owner
from chatkeep.model.checkpoints import Pruning, State, Value
from chatkeep.model.errors import SessionNotFound
from chatkeep.model.names import check_id
from chatkeep.storage import Database, Transaction

_OF_THREAD = "owner = $1 AND session = $2"
_NOTHING = Value("null", b"")


async def prune_checkpoints(
    db: Database, owner: Owner, session_id: str, pruning: Pruning, idempotency_key: str | None = None
) -> int:
    """Return how many were removed."""

    async def write(tx: Transaction) -> int:
        thread = await find_thread(tx, owner, session_id, lock=True)
        tx.expect_long_work()
        kept = await _latest(tx, thread) if pruning.keep == "latest" else {}
        hide = f"UPDATE checkpoints SET is_hidden = TRUE WHERE {_OF_THREAD} AND NOT is_hidden"
        removed = await tx.execute(f"{hide} AND NOT (namespace = ANY($3))", *thread.key, list(kept))
        for namespace, newest in kept.items():
            removed += await tx.execute(f"{hide} AND namespace = $3 AND id < $4", *thread.key, namespace, newest)
        await _drop_hidden(tx, thread)
        return removed

    return await change_once(db, owner, idempotency_key, ("prune", session_id, pruning), write)


async def _latest(tx: Transaction, thread: Thread) -> dict[str, str]:
    """By namespace. A subgraph's call is over once the graph has a newer checkpoint, and nothing reads it again."""
    sql = f"SELECT namespace, max(id) FROM checkpoints WHERE {_OF_THREAD} AND NOT is_hidden GROUP BY namespace"
    newest = {row[0]: row[1] for row in await tx.fetch(sql, *thread.key)}
    return {name: id_ for name, id_ in newest.items() if not (is_one_call(name) and id_ < newest.get("", ""))}


async def forget_state(tx: Transaction, session: SessionRow) -> None:
    """Remove all of a locked session's checkpoints and pieces."""
    tx.expect_long_work()
    for table in ("checkpoints", "checkpoint_writes", "pieces"):
        await tx.apply(f"DELETE FROM {table} WHERE {_OF_THREAD}", session.owner, session.number)
    sql = "UPDATE sessions SET sweeps = sweeps + 1, synced = NULL WHERE owner = $1 AND number = $2"
    await tx.apply(sql, session.owner, session.number)


async def delete_run(db: Database, owner: Owner, run_id: str) -> int:
    """Remove a run's checkpoints from all of the owner's threads, and return how many."""
    check_id(run_id, "run_id")
    removed = 0
    for (number,) in await db.fetch(
        f"SELECT DISTINCT session FROM checkpoints WHERE owner = {OWNER_ID} AND run_id = $3",
        owner.app,
        owner.user,
        run_id,
    ):
        try:
            removed += await db.write(functools.partial(_remove_run, owner, number, run_id))
        except SessionNotFound:
            continue  # Deleted meanwhile, with its checkpoints.
    return removed


async def _remove_run(owner: Owner, number: int, run_id: str, tx: Transaction) -> int:
    thread = await find_thread(tx, owner, number, lock=True)
    sql = f"UPDATE checkpoints SET is_hidden = TRUE WHERE {_OF_THREAD} AND NOT is_hidden AND run_id = $3"
    removed = await tx.execute(sql, *thread.key, run_id)
    await _drop_hidden(tx, thread)
    return removed


async def _drop_hidden(tx: Transaction, thread: Thread) -> None:
    sql = f"SELECT DISTINCT namespace FROM checkpoints WHERE {_OF_THREAD} AND is_hidden"
    if namespaces := await tx.fetch(sql, *thread.key):
        for (namespace,) in namespaces:
            await _drop_unneeded(tx, thread, namespace)
        await _sweep_pieces(tx, thread)
    await note_write(tx, thread.session)


async def _drop_unneeded(tx: Transaction, thread: Thread, namespace: str) -> None:
    place = (*thread.key, namespace)
    parents: dict[str, str | None] = {}
    hidden: set[str] = set()
    delta_channels: set[str] = set()
    rows = functools.partial(scan, tx, thread.session, "checkpoints", namespace, columns="parent_id, is_hidden")
    async for checkpoint_id, parent_id, is_hidden, packed in rows():
        parents[checkpoint_id] = parent_id
        delta_channels |= lacking_in(packed)
        if is_hidden:
            hidden.add(checkpoint_id)
    held = {row[0]: set(values_in(row[-1], delta_channels)) async for row in rows()} if delta_channels else {}
    unneeded = set(hidden)
    for channel in delta_channels:
        visited: set[str] = set()
        for start in parents.keys() - hidden:
            at: str | None = start
            while at in parents and at is not None and at not in visited:
                visited.add(at)
                at = None if channel in held[at] else parents[at]
        unneeded -= visited
    await tx.apply(f"DELETE FROM checkpoints WHERE {IN_NAMESPACE} AND id = ANY($4)", *place, list(unneeded))
    await tx.apply(
        f"DELETE FROM checkpoint_writes WHERE {IN_NAMESPACE} AND checkpoint_id = ANY($4)", *place, list(unneeded)
    )
    for checkpoint_id in hidden - unneeded:
        await _keep_only(tx, thread, namespace, checkpoint_id, delta_channels)


async def _keep_only(tx: Transaction, thread: Thread, namespace: str, checkpoint_id: str, channels: set[str]) -> None:
    """A hidden checkpoint's other values are as removed as the checkpoint is, and may quote a deleted message."""
    checkpoint = (*thread.key, namespace, checkpoint_id)
    [(packed,)] = await tx.fetch(f"SELECT state FROM checkpoints WHERE {IN_NAMESPACE} AND id = $4", *checkpoint)
    state = unpack_state(packed)
    values = {channel: value for channel, value in state.values.items() if channel in channels}
    if (bare := State(_NOTHING, _NOTHING, values, state.delta_channels)) == state:
        return
    await tx.apply(f"UPDATE checkpoints SET state = $5 WHERE {IN_NAMESPACE} AND id = $4", *checkpoint, pack_state(bare))
    its_writes = f"WHERE {IN_NAMESPACE} AND checkpoint_id = $4"
    tasks = scan(tx, thread.session, "checkpoint_writes", namespace, "AND checkpoint_id = $4", checkpoint_id)
    async for _, task_id, packed in tasks:
        needed = pack_writes([write for write in unpack_writes(packed, "") if write.channel in channels])
        sql = f"UPDATE checkpoint_writes SET writes = $6 {its_writes} AND task_id = $5"
        await tx.apply(sql, *checkpoint, task_id, needed)


async def _sweep_pieces(tx: Transaction, thread: Thread) -> None:
    """Those that entries hold stay: they cost a few bytes, and mark the entries as the graph's to rewrite."""
    origin = thread.session.origin
    loose = await tx.fetch(f"SELECT position FROM pieces WHERE {_OF_THREAD} AND held_by IS NULL", *thread.key)
    if unused := [origin + number for number in await unused_among(tx, thread, (row[0] - origin for row in loose))]:
        await tx.apply("DELETE FROM pieces WHERE owner = $1 AND position = ANY($2)", thread.session.owner, unused)
        await drop_ended_uses(tx, thread.session)
        thread.sweeps += 1
        await save_thread(tx, thread, with_branch=False)
