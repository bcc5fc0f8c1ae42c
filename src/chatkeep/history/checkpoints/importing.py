"""Storing an archive's pieces and checkpoints, under the numbers that they had.

Only what is newer than the thread is added, so what was pruned here stays pruned.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec import UNSET

from chatkeep.history.checkpoints.message_versions import digest_of
from chatkeep.history.checkpoints.rows import Thread, pack_state, pack_writes, save_thread
from chatkeep.history.files.uses import add_uses
from chatkeep.history.messages.tree import last_living, prepare_to_walk, select_by_id
from chatkeep.model.checkpoints import FIRST_OTHER_NUMBER, ArchivedCheckpoint, ArchivedPiece, Piece, numbers_in
from chatkeep.model.entries import decode_entry
from chatkeep.storage import Row, Transaction

_OF_THREAD = "WHERE owner = $1 AND session = $2"


class StateDiffers(Exception):
    """The thread has gone another way here. It is raised before anything is written."""


async def import_state(
    tx: Transaction,
    thread: Thread,
    pieces: Sequence[ArchivedPiece],
    checkpoints: Sequence[ArchivedCheckpoint],
    files: Mapping[str, bytes],
) -> bool:
    """Return whether anything was new."""
    prepare_to_walk(tx, thread.session)
    origin = thread.session.origin
    stored = await tx.fetch(f"SELECT position - $3, message_id, held_by FROM pieces {_OF_THREAD}", *thread.key, origin)
    ids = {number: message_id for number, message_id, _ in stored}
    if any(ids.get(piece.number, piece.id) != piece.id for piece in pieces):
        raise StateDiffers
    new_pieces = list({piece.number: piece for piece in pieces if not thread.has_piece(piece.number)}.values())
    piece_rows = await _piece_rows(tx, thread, new_pieces, {held_by for _, _, held_by in stored})
    newest = await newest_checkpoint_id(tx, thread)
    checkpoints = [one for one in checkpoints if one.id >= newest]
    _check_references(checkpoints, ids.keys() | {piece.number for piece in new_pieces})
    checkpoint_rows = await _checkpoint_rows(tx, thread, checkpoints)

    counted = f"SELECT (SELECT count(*) FROM checkpoints {_OF_THREAD}) + count(*) FROM checkpoint_writes {_OF_THREAD}"
    [(count_before,)] = await tx.fetch(counted, *thread.key)
    await tx.execute_many(
        "INSERT INTO pieces (owner, session, position, message_id, is_anonymous, held_by, digest, body) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        piece_rows,
    )
    await add_uses(tx, thread.session, [(row[3], row[-1]) for row in piece_rows if row[-1]], files, is_private=True)
    await tx.execute_many(
        "INSERT INTO checkpoints (owner, session, namespace, id, parent_id, run_id, tip_seq, is_hidden, state) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
        checkpoint_rows,
    )
    await tx.execute_many(
        "INSERT INTO checkpoint_writes (owner, session, namespace, checkpoint_id, task_id, writes) "
        "VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        [
            (*thread.key, one.namespace, one.id, task_id, pack_writes(list(writes)))
            for one in checkpoints
            for task_id, writes in groupby(sorted(one.writes, key=attrgetter("task_id")), attrgetter("task_id"))
        ],
    )
    if not new_pieces and (await tx.fetch(counted, *thread.key))[0][0] == count_before:
        return False
    for piece in new_pieces:
        if piece.number < FIRST_OTHER_NUMBER:
            thread.message_pieces = max(thread.message_pieces, piece.number)
        else:
            thread.other_pieces = max(thread.other_pieces, piece.number - FIRST_OTHER_NUMBER)
    thread.synced = await newest_checkpoint_id(tx, thread) or None
    await save_thread(tx, thread, with_branch=False)
    return True


async def newest_checkpoint_id(tx: Transaction, thread: Thread) -> str:
    [(newest,)] = await tx.fetch(f"SELECT max(id) FROM checkpoints {_OF_THREAD} AND namespace = ''", *thread.key)
    return newest or ""


async def _piece_rows(tx: Transaction, thread: Thread, pieces: list[ArchivedPiece], held: set[int]) -> list[Row]:
    session = thread.session
    deleted = {id_ for id_, role in await select_by_id(tx, session, "id, role", [one.id for one in pieces]) if not role}
    rows: list[Row] = []
    for piece in pieces:
        held_by, body, digest = None, None if piece.content is UNSET else msgspec.json.encode(piece.content), b""
        if piece.id in deleted:
            body = None
        elif piece.entry_id is not None:
            found = await select_by_id(tx, session, "position, entry", [piece.entry_id])
            if not found or not found[0][1] or found[0][0] in held:  # The entry here is another version.
                raise StateDiffers
            held_by, entry = found[0][0], decode_entry(found[0][1])
            digest = digest_of(
                msgspec.json.encode(Piece(entry.message, "chat" if entry.format == "chat" else "langchain"))
            )
        elif body and not piece.is_deleted:
            digest = digest_of(body)
        rows.append((*thread.key, session.origin + piece.number, piece.id, piece.is_anonymous, held_by, digest, body))
    return rows


def _check_references(checkpoints: Sequence[ArchivedCheckpoint], numbers: set[int]) -> None:
    spans = {span for one in checkpoints for value in one.values() for span in value.piece_ranges()}
    if not all(number in numbers for number in numbers_in(spans)):
        raise StateDiffers


async def _checkpoint_rows(tx: Transaction, thread: Thread, checkpoints: Sequence[ArchivedCheckpoint]) -> list[Row]:
    session = thread.session
    tip_seqs: dict[str | None, int] = {None: 0}
    for tip_id, position, role in await select_by_id(
        tx, session, "id, position, role", [one.tip_id for one in checkpoints if one.tip_id]
    ):
        living = None if role else await last_living(tx, session, position)
        tip_seqs[tip_id] = (position if role else living.position if living else session.origin) - session.origin
    if any(one.tip_id not in tip_seqs for one in checkpoints):
        raise StateDiffers
    return [
        (
            *(*thread.key, one.namespace, one.id, one.parent_id, one.run_id),
            *(tip_seqs[one.tip_id], one.is_hidden, pack_state(one.state)),
        )
        for one in checkpoints
    ]
