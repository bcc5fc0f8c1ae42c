"""Pieces: the messages and large values that checkpoints share.

A piece's JSON is in its own row or, while it is the transcript's version of its message, in that entry
alone. A piece with neither is of a deleted message, and checkpoints read as if they had never held it.
A deleted tool result's has a stand-in for its JSON. Both kinds have an empty digest.
"""

import contextlib
import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping, Sequence
from itertools import accumulate

import msgspec
from msgspec import Raw

from chatkeep.history.checkpoints.rows import Thread, scan, unpack_state, unpack_writes
from chatkeep.history.files.uses import add_uses
from chatkeep.history.messages.tree import select_by_id
from chatkeep.history.sessions.rows import SessionRow
from chatkeep.model import limits
from chatkeep.model.checkpoints import (
    FIRST_OTHER_NUMBER,
    FIRST_PROVISIONAL,
    NO_PIECES,
    NewPiece,
    Piece,
    Runs,
    Value,
    join_runs,
    numbers_in,
    to_ranges,
)
from chatkeep.model.errors import InvalidRequest, LimitExceeded
from chatkeep.model.json_input import compact
from chatkeep.storage import Row, Transaction

# An entry's id is its own, so a message that the transcript holds twice has this in its second id.
REPEAT_MARK = "~again~"

PIECE_JSON = (
    "coalesce(body, (SELECT entry FROM messages WHERE messages.position = held_by AND messages.owner = pieces.owner))"
)
_PIECE_BYTES = "coalesce(length(body), (SELECT length(entry) FROM messages WHERE messages.position = held_by), 0)"
_JOINED = "string_agg(CAST(number AS TEXT), ','), CAST(string_agg(piece, ',') AS BYTEA)"


def _chosen(of_each: str) -> str:
    live = (
        f"SELECT position - $2 AS number, {of_each} AS piece FROM pieces "
        "WHERE owner = $1 AND (body IS NOT NULL OR held_by IS NOT NULL)"
    )
    return f"{live} AND position >= $2 + $3 AND position < $2 + $4 UNION ALL {live} AND position = ANY($5)"


# The session's row bounds the pieces that entries hold, but not these.
_IF_BODIES_ARE_SMALL = (
    f"WHERE (SELECT coalesce(sum(piece), 0) FROM ({_chosen('length(body)')}) AS bodies) <= {limits.PAGE_BYTES}"
)


async def store_pieces(
    tx: Transaction, thread: Thread, new: Sequence[NewPiece], files: Mapping[str, bytes]
) -> list[int]:
    """Return their numbers, giving new ones only to those that the thread lacks. The caller saves `thread`."""
    if not new:
        return []
    session = thread.session
    ids = [piece.id for piece in new]
    stored = await tx.fetch_each(
        "SELECT message_id, digest, position FROM pieces WHERE owner = $1 AND session = $2 AND message_id = $3",
        *thread.key,
        keys=ids,
    )
    numbers = {(row[0], row[1]): row[2] - session.origin for row in stored}
    deleted_ids: set[str] = set()
    if session.message_count < session.last_seq:
        deleted_ids = {id_ for id_, role in await select_by_id(tx, session, "id, role", ids) if role is None}
    rows: list[Row] = []
    answer = []
    for piece in new:
        # A run that still has a deleted message in memory must not write it back.
        is_deleted = piece.id in deleted_ids and not piece.is_anonymous
        body = None if is_deleted else msgspec.json.encode(Piece(compact(piece.message), piece.format))
        identity = (piece.id, digest_of(body) if body else b"")
        if identity not in numbers:
            numbers[identity] = _next_number(thread, piece)
            rows.append((*thread.key, session.origin + numbers[identity], *identity, piece.is_anonymous, body))
        answer.append(numbers[identity])
    if rows:
        await tx.execute_many(
            "INSERT INTO pieces (owner, session, position, message_id, digest, is_anonymous, body) "
            "VALUES ($1, $2, $3, $4, $5, $6, $7)",
            rows,
        )
        await add_uses(tx, session, [(row[3], row[-1]) for row in rows if row[-1]], files, is_private=True)
    return answer


def digest_of(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:16]


def _next_number(thread: Thread, piece: NewPiece) -> int:
    if max(thread.message_pieces, thread.other_pieces) >= FIRST_OTHER_NUMBER - 1:
        raise LimitExceeded(f"A thread holds up to {FIRST_OTHER_NUMBER - 1} messages and large values.", "pieces")
    if piece.format in ("blob", "removal"):
        thread.other_pieces += 1
        return FIRST_OTHER_NUMBER + thread.other_pieces
    thread.message_pieces += 1
    return thread.message_pieces


def renumber(value: Value, thread: Thread, given: Sequence[int]) -> Value:
    """Put the numbers that a request's new pieces were given in place of their provisional ones."""

    def final(number: int) -> int:
        if 0 <= number - FIRST_PROVISIONAL < len(given):
            return given[number - FIRST_PROVISIONAL]
        if thread.has_piece(number):
            return number
        raise InvalidRequest("A value refers to a piece that this thread does not have.", "pieces")

    def final_runs(runs: Runs) -> Runs:
        pairs: list[tuple[int, int]] = []
        for numbers in to_ranges(runs):
            if numbers.start > 0 and numbers[-1] <= thread.message_pieces:  # The usual case, however long.
                pairs.append((numbers.start, len(numbers)))
            else:
                pairs += [(final(number), 1) for number in numbers]
        return join_runs(pairs)

    holes = [msgspec.structs.replace(hole, runs=final_runs(hole.runs)) for hole in value.holes]
    return Value(value.type, value.data, holes, value.blob and final(value.blob))


async def load_pieces(tx: Transaction, session: SessionRow, spans: list[range], first: int) -> tuple[Raw, Raw, bool]:
    """Two JSON arrays, the numbers of those of the pieces that are live and the pieces, and whether more follow.

    Pieces numbered below `first` are left out, since the caller has them. `first` itself is always sent.
    """
    if spans and first:
        spans = [range(first, first + 1), *(range(max(s.start, first), s.stop) for s in spans if s.stop > first)]
    if not spans:
        return NO_PIECES, NO_PIECES, False
    longest = max(spans, key=len)  # Reading it as a range is far quicker than looking up each of its numbers.
    others = [number for number in numbers_in(s for s in spans if s is not longest) if number not in longest]

    async def select(columns: str, of_each: str, among: range, more: list[int], rest: str = "") -> Sequence[Row]:
        return await tx.fetch(
            f"SELECT {columns} FROM ({_chosen(of_each)}) AS found {rest}",
            *(session.owner, session.origin, among.start, among.stop, [session.origin + number for number in more]),
        )

    numbers = pieces = None
    has_more = False
    if session.bytes_at_most(len(longest) + len(others)) <= limits.PAGE_BYTES:
        [(numbers, pieces)] = await select(_JOINED, PIECE_JSON, longest, others, _IF_BODIES_ARE_SMALL)
    if numbers is None:
        sizes = await select("number, piece", _PIECE_BYTES, longest, others, "ORDER BY number")
        count = max(2, bisect_right(list(accumulate(size for _, size in sizes)), limits.PAGE_BYTES))
        [(numbers, pieces)] = await select(_JOINED, PIECE_JSON, range(0), [number for number, _ in sizes[:count]])
        has_more = count < len(sizes)
    return Raw(f"[{numbers or ''}]"), Raw(b"".join((b"[", pieces or b"", b"]"))), has_more


async def select_pieces(tx: Transaction, session: SessionRow, columns: str, numbers: Collection[int]) -> Sequence[Row]:
    origin = session.origin
    return await tx.fetch(
        f"SELECT {columns} FROM pieces WHERE owner = $1 AND position = ANY($2)",
        session.owner,
        [origin + number for number in numbers],
    )


async def unused_among(tx: Transaction, thread: Thread, numbers: Iterable[int]) -> list[int]:
    """Those that no checkpoint or write refers to. The newest checkpoint often settles it."""
    unused = sorted(numbers)
    async with contextlib.aclosing(_stored_values(tx, thread.session)) as stored:
        while unused and (values := await anext(stored, None)) is not None:
            for span in (span for value in values for span in value.piece_ranges()):
                del unused[bisect_left(unused, span.start) : bisect_left(unused, span.stop)]
    return unused


async def _stored_values(tx: Transaction, session: SessionRow) -> AsyncGenerator[list[Value]]:
    async for *_, packed in scan(tx, session, "checkpoints"):
        yield list(unpack_state(packed).values.values())
    async for *_, packed in scan(tx, session, "checkpoint_writes"):
        yield [write.value for write in unpack_writes(packed, "")]


async def forget_message(tx: Transaction, session: SessionRow, entry_id: str, stand_in: bytes | None) -> None:
    """Take every version of a message out of every checkpoint, and leave `stand_in` there if there is one."""
    await tx.apply(
        "UPDATE pieces SET body = CASE WHEN position < $6 THEN CAST($5 AS BYTEA) END, held_by = NULL, digest = $4 "
        "WHERE owner = $1 AND session = $2 AND message_id = ANY($3)",
        *(session.owner, session.number, [entry_id, entry_id.partition(REPEAT_MARK)[0]], b"", stand_in),
        session.origin + FIRST_OTHER_NUMBER,  # A removal that names the message must not turn into it.
    )
