"""A session's messages form a tree, and its head is the tip of the current branch.

A child's position is always above its parent's, so a branch in position order is the conversation in order.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from chatkeep.formats.drafts import Draft
from chatkeep.formats.registry import decode
from chatkeep.formats.traits import preview_of
from chatkeep.history.files.uses import add_uses_of, drop_ended_uses
from chatkeep.history.search.invalidation import note_changed_message
from chatkeep.history.sessions.rows import LONG_WORK_BYTES, SessionRow
from chatkeep.history.sessions.titles import forget_title_of
from chatkeep.model import limits
from chatkeep.model.entries import decode_entry
from chatkeep.model.errors import NotFound, TooLarge
from chatkeep.storage import Row, Transaction


class Node(NamedTuple):
    position: int
    id: str


class Branch(NamedTuple):
    """The current branch up to `fork`, followed by the positions in `detour`."""

    fork: int
    detour: list[int]


def prepare_to_walk(tx: Transaction, session: SessionRow) -> None:
    if session.written_bytes > LONG_WORK_BYTES:
        tx.expect_long_work()


async def find_message(tx: Transaction, session: SessionRow, message_id: str, param: str) -> Node:
    row = await tx.fetch_one(
        "SELECT position FROM messages WHERE owner = $1 AND session = $2 AND id = $3 AND role IS NOT NULL",
        session.owner,
        session.number,
        message_id,
    )
    if row is None:
        raise NotFound(f"{param} names no message of this session.", param)
    return Node(row[0], message_id)


async def select_by_id(tx: Transaction, session: SessionRow, columns: str, ids: Iterable[str]) -> Sequence[Row]:
    """The rows of the session's messages that have these ids, deleted ones included."""
    sql = f"SELECT {columns} FROM messages WHERE owner = $1 AND session = $2 AND id = $3"
    return await tx.fetch_each(sql, session.owner, session.number, keys=ids)


async def weigh_by_id(tx: Transaction, session: SessionRow, ids: Iterable[str]) -> int:
    return sum(size or 0 for (size,) in await select_by_id(tx, session, "length(entry)", ids))


def check_named_bytes(size: int) -> None:
    """An id takes a few bytes to send, and its message can take megabytes to load and to echo."""
    if size > limits.NAMED_BYTES:
        raise TooLarge(
            f"The stored messages that this request names come to more than {limits.NAMED_BYTES // limits.MIB} MiB. "
            "Send fewer at a time."
        )


async def fetch_entries(
    tx: Transaction, session: SessionRow, positions: Sequence[int], known_bytes: int | None = None
) -> list[bytes]:
    """The stored entries at these positions, in the order given. Raises if one has been deleted."""
    these = "FROM messages WHERE owner = $1 AND position = ANY($2) AND role IS NOT NULL"
    if known_bytes is None and len(positions) * session.largest_entry > limits.NAMED_BYTES:
        weighed = await tx.fetch(f"SELECT position, length(entry) {these}", session.owner, list(positions))
        sizes = {row[0]: row[1] for row in weighed}
        check_named_bytes(known_bytes := sum(sizes.get(position, 0) for position in positions))
    if (known_bytes or session.bytes_at_most(len(positions))) > LONG_WORK_BYTES:
        tx.expect_long_work()
    rows = await tx.fetch(f"SELECT position, entry {these}", session.owner, list(positions))
    entries = {row[0]: row[1] for row in rows}
    if len(entries) < len(set(positions)):
        raise NotFound("The message has been deleted.")
    return [entries[position] for position in positions]


def is_known_current(session: SessionRow, position: int | None) -> bool:
    """Whether the session's row alone shows that the position is on the current branch."""
    has_one_branch = session.message_count == session.last_seq
    return position is None or position == session.head or (has_one_branch and position <= session.end)


async def trace_branch(tx: Transaction, session: SessionRow, tip: int | None) -> Branch:
    """Find the branch that ends at `tip`. The work is its distance from the current branch."""
    if tip is None:
        return Branch(session.origin, [])
    if is_known_current(session, tip):
        return Branch(tip, [])
    rows = await tx.fetch(
        "WITH RECURSIVE walk AS ("
        " SELECT position, parent, place, role FROM messages WHERE owner = $1 AND position = $2"
        " UNION ALL"
        " SELECT messages.position, messages.parent, messages.place, messages.role"
        " FROM walk JOIN messages ON messages.position = walk.parent"
        " WHERE messages.owner = $1 AND walk.place IS NULL"
        ") SELECT position, place FROM walk WHERE role IS NOT NULL ORDER BY position",
        session.owner,
        tip,
    )
    fork = rows[0][1] if rows else None
    return Branch(fork or session.origin, [position for position, place in rows if place is None])


async def last_living(tx: Transaction, session: SessionRow, position: int) -> Node | None:
    """The message at `position` or, since a deleted one's children join its parent, the nearest above it."""
    return await tip_of(tx, session, await trace_branch(tx, session, position))


async def tip_of(tx: Transaction, session: SessionRow, branch: Branch) -> Node | None:
    tip = branch.detour[-1] if branch.detour else branch.fork
    row = await tx.fetch_one("SELECT id FROM messages WHERE owner = $1 AND position = $2", session.owner, tip)
    return Node(tip, row[0]) if row else None


async def move_head(tx: Transaction, session: SessionRow, target: Node | None) -> None:
    """Make the branch that ends at `target` current. The caller saves `session`."""
    tip = target.position if target else None
    if tip == session.head:
        return
    prepare_to_walk(tx, session)
    branch = await trace_branch(tx, session, tip)
    session.message_count -= await tx.execute(
        "UPDATE messages SET place = NULL WHERE owner = $1 AND place > $2 AND place <= $3",
        session.owner,
        branch.fork,
        session.end,
    )
    if branch.detour:
        session.message_count += await tx.execute(
            "UPDATE messages SET place = position WHERE owner = $1 AND position = ANY($2)",
            session.owner,
            branch.detour,
        )
    session.head, session.head_id = target or (None, None)
    await refresh_preview(tx, session)


async def replace_message(tx: Transaction, session: SessionRow, position: int, stored: bytes, draft: Draft) -> None:
    """Put the draft, which has the same id, place and time, where the entry `stored` is. The caller saves `session`."""
    entry = msgspec.json.encode(draft.entry)
    await forget_title_of(tx, session, position)
    await tx.apply(
        "UPDATE messages SET role = $3, entry = $4 WHERE owner = $1 AND position = $2",
        session.owner,
        position,
        draft.role,
        entry,
    )
    await add_uses_of(tx, session, [draft])
    await drop_ended_uses(tx, session, [draft.entry.id])
    await note_changed_message(tx, session, position, has_new_text=True)
    session.written_bytes += max(0, len(entry) - len(stored))
    session.largest_entry = max(session.largest_entry, len(entry))
    session.has_other_formats = session.has_other_formats or draft.needs_converting
    if position >= (session.preview_position or 0):
        await refresh_preview(tx, session)


async def refresh_preview(tx: Transaction, session: SessionRow) -> None:
    row = await tx.fetch_one(
        "SELECT position, entry FROM messages WHERE owner = $1 AND place > $2 AND place <= $3 "
        "AND role <> 'custom' ORDER BY place DESC LIMIT 1",
        session.owner,
        session.origin,
        session.end,
    )
    session.preview_position = row[0] if row else None
    session.preview = preview_of(decode(decode_entry(row[1]))) if row else None
