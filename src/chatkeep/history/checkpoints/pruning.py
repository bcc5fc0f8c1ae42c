"""Removing checkpoints. The transcript, and its times, are not touched.

A delta channel is rebuilt from its ancestors' writes. So a removed checkpoint that a remaining one still
rests on is only hidden, and goes once nothing rests on it.
"""

import functools

from chatkeep.history.checkpoints.rows import (
    IN_NAMESPACE,
    Thread,
    find_thread,
    save_thread,
    unpack_state,
    unpack_writes,
)
from chatkeep.history.ownership import OWNER_ID
from chatkeep.model.callers import Owner
from chatkeep.model.checkpoints import Pruning
from chatkeep.model.errors import SessionNotFound
from chatkeep.model.names import check_id
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Transaction

_OF_THREAD = "owner = $1 AND session = $2"


async def prune_checkpoints(db: Database, owner: Owner, session_id: str, pruning: Pruning) -> int:
    """Return how many were removed."""
    older = (
        "AND id < (SELECT max(id) FROM checkpoints AS newer WHERE newer.owner = $1 AND newer.session = $2 "
        "AND newer.namespace = checkpoints.namespace AND NOT newer.is_hidden)"
    )
    return await db.write(functools.partial(_remove, owner, session_id, older if pruning.keep == "latest" else "", ()))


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
            removed += await db.write(functools.partial(_remove, owner, number, "AND run_id = $3", (run_id,)))
        except SessionNotFound:
            continue  # Deleted meanwhile, with its checkpoints.
    return removed


async def _remove(owner: Owner, ref: SessionRef, condition: str, args: tuple[object, ...], tx: Transaction) -> int:
    thread = await find_thread(tx, owner, ref, lock=True)
    tx.expect_long_work()
    removed = await tx.execute(
        f"UPDATE checkpoints SET is_hidden = TRUE WHERE {_OF_THREAD} AND NOT is_hidden {condition}", *thread.key, *args
    )
    if removed:
        for (namespace,) in await tx.fetch(
            f"SELECT DISTINCT namespace FROM checkpoints WHERE {_OF_THREAD} AND is_hidden", *thread.key
        ):
            await _drop_unneeded(tx, thread, namespace)
        await _sweep_pieces(tx, thread)
    return removed


async def _drop_unneeded(tx: Transaction, thread: Thread, namespace: str) -> None:
    place = (*thread.key, namespace)
    parents: dict[str, str | None] = {}
    held: dict[str, set[str]] = {}
    hidden: set[str] = set()
    delta_channels: set[str] = set()
    for checkpoint_id, parent_id, is_hidden, packed in await tx.fetch(
        f"SELECT id, parent_id, is_hidden, state FROM checkpoints WHERE {IN_NAMESPACE}", *place
    ):
        state = unpack_state(packed)
        parents[checkpoint_id], held[checkpoint_id] = parent_id, set(state.values)
        delta_channels.update(state.delta_channels)
        if is_hidden:
            hidden.add(checkpoint_id)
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


async def _sweep_pieces(tx: Transaction, thread: Thread) -> None:
    """Those that entries hold stay: they cost a few bytes, and mark the entries as the graph's to rewrite."""
    used: set[int] = set()
    for (packed,) in await tx.fetch(f"SELECT state FROM checkpoints WHERE {_OF_THREAD}", *thread.key):
        used.update(*(value.piece_numbers() for value in unpack_state(packed).values.values()))
    for (packed,) in await tx.fetch(f"SELECT writes FROM checkpoint_writes WHERE {_OF_THREAD}", *thread.key):
        used.update(*(write.value.piece_numbers() for write in unpack_writes(packed, "")))
    loose = await tx.fetch(f"SELECT position FROM pieces WHERE {_OF_THREAD} AND held_by IS NULL", *thread.key)
    if unused := [position for (position,) in loose if position - thread.session.origin not in used]:
        await tx.apply("DELETE FROM pieces WHERE owner = $1 AND position = ANY($2)", thread.session.owner, unused)
        thread.sweeps += 1
        await save_thread(tx, thread, with_branch=False)
