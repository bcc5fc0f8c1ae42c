"""A thread's pieces and then its checkpoints, a page at a time, as they were when its entries were read."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import msgspec
from msgspec import UNSET

from chatkeep.history.checkpoints.message_versions import PIECE_JSON
from chatkeep.history.checkpoints.rows import IN_NAMESPACE, Budget, Thread, find_thread, unpack_state, writes_of
from chatkeep.history.messages.tree import last_living
from chatkeep.history.sessions.rows import LONG_WORK_BYTES
from chatkeep.history.time_slices import ENTRIES_PER_SLICE, give_way
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.checkpoints import ArchivedCheckpoint, ArchivedPiece, Piece, Value
from chatkeep.model.errors import Conflict, TooLarge
from chatkeep.storage import Database, Row, Transaction

_OF_THREAD = "WHERE owner = $1 AND session = $2"
_decode_piece = msgspec.json.Decoder(Piece).decode


async def state_pages(
    db: Database, owner: Owner, exported: Thread
) -> AsyncIterator[list[ArchivedPiece] | list[ArchivedCheckpoint]]:
    """`exported` has the count of edits from before its first entry was read, and all else from after the last."""
    async with db.reading() as tx:
        thread = await find_thread(tx, owner, exported.session.number, lock=False)
        pieces = await tx.fetch(
            f"SELECT length({PIECE_JSON}), position FROM pieces {_OF_THREAD} ORDER BY 2", *thread.key
        )
        checkpoints = await tx.fetch(
            f"SELECT length(state), namespace, id FROM checkpoints {_OF_THREAD} AND tip_seq <= $3 ORDER BY id",
            *thread.key,
            exported.session.last_seq,
        )

    @contextlib.asynccontextmanager
    async def reading() -> AsyncIterator[tuple[Transaction, Thread]]:
        await give_way()
        async with db.reading() as tx:
            now = await find_thread(tx, owner, thread.session.number, lock=False)
            if now.epoch != thread.epoch:
                raise Conflict("A thread was pruned while it was being exported. Export again.")
            yield tx, now

    for page in _pages([row for row in pieces if exported.has_piece(row[1] - thread.session.origin)]):
        async with reading() as (tx, now):
            # An entry stands for its piece only if the export has that version of it.
            held_up_to = exported.session.end if now.edits == exported.edits else 0
            found = await _read_pieces(tx, thread, [position for _, position in page], held_up_to)
        yield found
    pages = list(_pages(checkpoints))[::-1]
    while pages:
        page = pages.pop()
        budget = Budget(limits.PAGE_BYTES) if len(page) > 1 else Budget()
        try:
            async with reading() as (tx, now):
                read = [
                    one
                    for namespace, rows in groupby(page, itemgetter(1))
                    for one in await _read_checkpoints(tx, now, namespace, [row[2] for row in rows], budget)
                ]
        except TooLarge:  # They were weighed packed.
            if len(page) == 1:
                raise
            pages += [[row] for row in reversed(page)]
            continue
        for one in read:
            late = {write.task_id for write in one.writes if _is_later(write.value, exported)}
            one.writes = [write for write in one.writes if write.task_id not in late]
        yield [one for one in read if not any(_is_later(value, exported) for value in one.state.values.values())]


def _pages(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Each row starts with its size."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += row[0] or 0
        if end == len(rows) or end - start == ENTRIES_PER_SLICE or size > LONG_WORK_BYTES:
            yield rows[start:end]
            start, size = end, 0


async def _read_pieces(tx: Transaction, thread: Thread, positions: list[int], held_up_to: int) -> list[ArchivedPiece]:
    found = []
    for position, message_id, is_anonymous, digest, entry_id, body in await tx.fetch(
        "SELECT position, message_id, is_anonymous, digest, "
        "(SELECT id FROM messages WHERE messages.position = held_by AND held_by <= $3), "
        f"CASE WHEN held_by IS NULL OR held_by > $3 THEN {PIECE_JSON} END "
        "FROM pieces WHERE owner = $1 AND position = ANY($2) ORDER BY position",
        *(thread.session.owner, positions, held_up_to),
    ):
        number, piece = position - thread.session.origin, _decode_piece(body) if body else UNSET
        found.append(ArchivedPiece(number, message_id, bool(is_anonymous), not digest, entry_id, piece))
    return found


async def _read_checkpoints(
    tx: Transaction, thread: Thread, namespace: str, ids: list[str], budget: Budget
) -> list[ArchivedCheckpoint]:
    session, writes = thread.session, await writes_of(tx, thread, namespace, ids, budget)
    found = []
    for checkpoint_id, parent_id, run_id, is_hidden, packed, tip_seq, tip_id in await tx.fetch_each(
        "SELECT id, parent_id, run_id, is_hidden, state, tip_seq, "
        "(SELECT messages.id FROM messages WHERE position = $4 + CAST(tip_seq AS BIGINT) AND role IS NOT NULL) "
        f"FROM checkpoints WHERE {IN_NAMESPACE} AND id = $5",
        *(*thread.key, namespace, session.origin),
        keys=ids,
    ):
        if tip_seq and tip_id is None and (living := await last_living(tx, session, session.origin + tip_seq)):
            tip_id = living.id
        state, its_writes = unpack_state(packed, budget), writes[checkpoint_id]
        found.append(
            ArchivedCheckpoint(checkpoint_id, state, its_writes, namespace, parent_id, run_id, tip_id, bool(is_hidden))
        )
    return found


def _is_later(value: Value, exported: Thread) -> bool:
    """Whether it holds a piece that was stored after the entries were read."""
    return not all(exported.has_piece(span[-1]) for span in value.piece_ranges())
