"""Giving a fork the graph's state as of its last message, with the checkpoints that led to it."""

from typing import NamedTuple

from msgspec.structs import replace

from chatkeep.formats.stand_ins import stand_in_for
from chatkeep.history.checkpoints.message_versions import PIECE_JSON, REPEAT_MARK, forget_message, unused_among
from chatkeep.history.checkpoints.rows import IN_NAMESPACE, Thread, is_one_call, save_thread, unpack_state
from chatkeep.history.messages.tree import fetch_entries
from chatkeep.history.sessions.rows import SessionRow
from chatkeep.model.entries import decode_entry
from chatkeep.storage import Row, Transaction

_INPUT_CHANNEL = "__start__"


class _Reach(NamedTuple):
    """How far a branch of the source runs along the fork."""

    seq: int  # In the fork.
    goes_beyond: bool


class _Header(NamedTuple):
    namespace: str
    id: str
    parent_id: str | None
    is_hidden: bool
    reach: _Reach


async def carry_state(tx: Transaction, source: Thread, fork: SessionRow, seqs: dict[int, int]) -> None:
    """`seqs` maps the `seq` of each entry that was copied to its `seq` in the fork."""
    tx.expect_long_work()
    origin = source.session.origin
    entries = await tx.fetch(
        "SELECT position - $2, coalesce(parent - $2, 0), id, role FROM messages "
        "WHERE owner = $1 AND position > $2 AND position <= $3 ORDER BY position",
        *(fork.owner, origin, source.session.end),
    )
    reach = {0: _Reach(0, False)}
    for seq, parent, _, role in entries:
        beyond = reach[parent] if role is None else _Reach(reach[parent].seq, True)
        reach[seq] = _Reach(seqs[seq], False) if seq in seqs else beyond
    sql = "SELECT namespace, id, parent_id, is_hidden, tip_seq FROM checkpoints WHERE owner = $1 AND session = $2"
    headers = [
        _Header(row[0], row[1], row[2], row[3], reach[row[4]])
        for row in await tx.fetch(f"{sql} ORDER BY id", *source.key)
    ]
    roots = {one.id: one for one in headers if not one.namespace}
    visible = [one for one in roots.values() if not one.is_hidden]
    if (last := await _choose(tx, source, visible)) is None:
        return
    is_newest = last is visible[-1] and not last.reach.goes_beyond
    carried = [last]
    while parent := roots.pop(carried[-1].parent_id or "", None):
        carried.append(parent)
    carried += [
        one for one in headers if one.namespace and (is_newest if one.id > last.id else not is_one_call(one.namespace))
    ]
    # What waits on an older checkpoint is the step after it, which the fork has not taken.
    await _copy_checkpoints(tx, source, fork, set(carried), with_writes=set(carried if is_newest else carried[1:]))
    thread = replace(source, session=fork, sweeps=0, synced=last.id)
    await _copy_pieces(tx, source, thread, seqs, list(entries))
    await save_thread(tx, thread, with_branch=False)


async def _choose(tx: Transaction, source: Thread, visible: list[_Header]) -> _Header | None:
    """The last checkpoint that ends where the fork does or, if that is inside a step, the first that goes beyond."""
    furthest = max((one.reach.seq for one in visible), default=0)
    closest = [one for one in visible if one.reach.seq == furthest]
    exact = [one for one in closest if not one.reach.goes_beyond]
    if not exact:
        return closest[0] if closest and furthest else None
    chosen = exact[-1]
    [(packed,)] = await tx.fetch(
        f"SELECT state FROM checkpoints WHERE {IN_NAMESPACE} AND id = $4", *source.key, "", chosen.id
    )
    if _INPUT_CHANNEL not in unpack_state(packed).values:
        return chosen
    # It holds the next run's input, so the one before it is the state that this run started from.
    return next((one for one in visible if one.id == chosen.parent_id), None)


async def _copy_checkpoints(
    tx: Transaction, source: Thread, fork: SessionRow, headers: set[_Header], with_writes: set[_Header]
) -> None:
    await tx.execute_many(
        "INSERT INTO checkpoints (owner, session, namespace, id, parent_id, run_id, tip_seq, is_hidden, state) "
        f"SELECT owner, $5, namespace, id, parent_id, run_id, $6, $7, state FROM checkpoints "
        f"WHERE {IN_NAMESPACE} AND id = $4",
        [(*source.key, one.namespace, one.id, fork.number, one.reach.seq, bool(one.is_hidden)) for one in headers],
    )
    await tx.execute_many(
        "INSERT INTO checkpoint_writes (owner, session, namespace, checkpoint_id, task_id, writes) "
        "SELECT owner, $5, namespace, checkpoint_id, task_id, writes FROM checkpoint_writes "
        f"WHERE {IN_NAMESPACE} AND checkpoint_id = $4",
        [(*source.key, one.namespace, one.id, fork.number) for one in with_writes],
    )


async def _copy_pieces(
    tx: Transaction, source: Thread, thread: Thread, seqs: dict[int, int], entries: list[Row]
) -> None:
    """They keep their numbers. Those of messages that the fork left behind are as if deleted."""
    origin, fork = source.session.origin, thread.session
    copies, ids = [], set()
    pieces = await tx.fetch(
        "SELECT position - $3, held_by - $3, message_id FROM pieces WHERE owner = $1 AND session = $2",
        *source.key,
        origin,
    )
    unused = set(await unused_among(tx, thread, (row[0] for row in pieces)))
    for number, held_seq, message_id in pieces:
        if number not in unused or held_seq in seqs:
            held_by = fork.origin + seqs[held_seq] if held_seq in seqs else None
            copies.append((fork.owner, origin + number, fork.number, fork.origin + number, held_by))
            ids.add(message_id)
    await tx.execute_many(
        "INSERT INTO pieces (owner, session, position, held_by, message_id, digest, is_anonymous, body) "
        "SELECT owner, $3, $4, $5, message_id, digest, is_anonymous, "
        f"CASE WHEN CAST($5 AS BIGINT) IS NULL THEN {PIECE_JSON} END FROM pieces WHERE owner = $1 AND position = $2",
        copies,
    )
    ids -= {entry_id.partition(REPEAT_MARK)[0] for seq, _, entry_id, _ in entries if seq in seqs}
    for seq, _, entry_id, role in entries:
        if role is not None and entry_id in ids:
            stand_in = None
            if role == "tool":
                stand_in = stand_in_for(decode_entry((await fetch_entries(tx, source.session, [origin + seq]))[0]))
            await forget_message(tx, fork, entry_id, stand_in)
