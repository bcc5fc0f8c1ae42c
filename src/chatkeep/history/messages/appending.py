"""Adding messages to a session, all or nothing."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec import UNSET, Raw

from chatkeep.formats.drafts import Draft, has_own_id, is_converted_copy, is_same_message, parse_drafts
from chatkeep.history.accounts.ownership import find_session, lock_session
from chatkeep.history.files.uses import add_uses_of
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.history.messages.tree import (
    Node,
    check_named_bytes,
    fetch_entries,
    find_message,
    move_head,
    prepare_to_walk,
    replace_message,
    select_by_id,
    weigh_by_id,
)
from chatkeep.history.sessions.rows import LONG_WORK_BYTES, SessionRow, save_branch
from chatkeep.history.sessions.summaries import forget_summary_of
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Append, decode_entry
from chatkeep.model.errors import Conflict, Gone, InvalidRequest, LimitExceeded, ReplyInProgress, StaleHead
from chatkeep.model.sessions import SessionRef
from chatkeep.sharing import in_thread
from chatkeep.storage import Database, Row, Transaction

_encode = msgspec.json.Encoder().encode

# An entry's position, and its JSON.
Stored = tuple[int, bytes]


async def append_messages(
    db: Database, owner: Owner, ref: SessionRef, request: Append, idempotency_key: str | None = None
) -> list[bytes]:
    """Return the stored entry for each message sent, whether it was stored now or before."""
    drafts = await read_drafts(request.messages)
    if not drafts:
        raise InvalidRequest("messages cannot be empty.", "messages")

    async def perform(tx: Transaction) -> tuple[list[bytes], Receipt]:
        session = await lock_session(tx, owner, ref)
        stored = await append_drafts(tx, session, request, drafts)
        return [entry for _, entry in stored], [session.number, [position for position, _ in stored]]

    async def replay(tx: Transaction, receipt: Receipt) -> list[bytes]:
        number, positions = receipt
        return await fetch_entries(tx, await find_session(tx, owner, number), positions)

    return await write_once(db, owner, idempotency_key, ("append", ref, request), perform, replay, within=ref)


async def read_drafts(messages: Raw, parse: Callable[[Raw], list[Draft]] = parse_drafts) -> list[Draft]:
    if len(messages) > LONG_WORK_BYTES // 4:
        return await in_thread(parse, messages)
    return parse(messages)


async def extend_branch(
    tx: Transaction, session: SessionRow, drafts: Sequence[Draft], now: str, known: dict[str, Stored]
) -> list[Stored]:
    """Store the drafts under the head, but for those in `known`. The caller saves `session`."""
    rows: list[Row] = []
    new: list[Draft] = []
    stored: list[Stored] = []
    repeated_bytes = 0
    for index, draft in enumerate(drafts):
        if draft.entry.id in known:
            check_named_bytes(repeated_bytes := repeated_bytes + len(known[draft.entry.id][1]))
            _check_repeat(draft, known[draft.entry.id], index)
        else:
            parent = session.head
            entry = number_entry(session, draft, session.head_id, now, is_current=True)
            rows.append((session.head, session.owner, session.number, parent, draft.entry.id, draft.role, entry))
            known[draft.entry.id] = (session.end, entry)
            new.append(draft)
        stored.append(known[draft.entry.id])
    if session.last_seq > limits.MESSAGES_PER_SESSION:
        raise LimitExceeded(f"A session holds up to {limits.MESSAGES_PER_SESSION} messages.", "messages")
    if rows:
        await tx.execute_many(
            "INSERT INTO messages (position, place, owner, session, parent, id, role, entry) "
            "VALUES ($1, $1, $2, $3, $4, $5, $6, $7)",
            rows,
        )
        await add_uses_of(tx, session, new)
    return stored


async def append_drafts(tx: Transaction, session: SessionRow, request: Append, drafts: list[Draft]) -> list[Stored]:
    """Append to a locked session, and save it."""
    known = await _find_known(tx, session, drafts)
    is_changed = await _update_own(tx, session, drafts, known)
    first_new = next((index for index, draft in enumerate(drafts) if draft.entry.id not in known), None)
    if first_new is None and not is_changed:  # A repeat of an earlier append: the head has moved on, and must stay.
        return await extend_branch(tx, session, drafts, "", known)
    if request.expected_head_id is not UNSET and request.expected_head_id != session.head_id:
        raise StaleHead(
            "The session's head is no longer expected_head_id. Read the session again, then retry.",
            "expected_head_id",
        )
    if first_new is not None and request.parent_id is not UNSET:
        parent = await find_message(tx, session, request.parent_id, "parent_id") if request.parent_id else None
        if first_new:  # The start of this branch is stored already, so the rest continues it.
            resent_id = drafts[first_new - 1].entry.id
            parent = Node(known[resent_id][0], resent_id)
        await move_head(tx, session, parent)
    elif first_new and drafts[first_new - 1].has_own_id:
        resent_id = drafts[first_new - 1].entry.id
        await _branch_if_regenerated(tx, session, Node(known[resent_id][0], resent_id))
    stored = await extend_branch(tx, session, drafts, times.now(), known)
    await save_branch(tx, session)
    return stored


async def _update_own(tx: Transaction, session: SessionRow, drafts: list[Draft], known: dict[str, Stored]) -> bool:
    """Store the later states of messages that carry their own ids. Return whether there were any."""
    is_changed = False
    for draft in drafts:
        position, stored = known.get(draft.entry.id, (0, b"")) if draft.has_own_id else (0, b"")
        if not stored or is_same_message((entry := decode_entry(stored)).message, draft.entry.message):
            continue
        if is_converted_copy(draft.entry, entry):
            draft.entry = msgspec.structs.replace(draft.entry, message=entry.message, format=entry.format)
        else:
            known[entry.id], is_changed = (position, await rewrite_entry(tx, session, position, stored, draft)), True
    return is_changed


async def rewrite_entry(tx: Transaction, session: SessionRow, position: int, stored: bytes, draft: Draft) -> bytes:
    """Give the entry `stored` the draft's message, and return its JSON. The caller saves `session`."""
    if session.reply == position:
        raise ReplyInProgress("This reply is still being written. Wait for it to end, or cancel it.")
    held = "SELECT 1 FROM pieces WHERE owner = $1 AND session = $2 AND message_id = $3"
    if session.has_checkpoints and await tx.fetch(held, session.owner, session.number, draft.entry.id):
        raise Conflict("A graph's state holds this message. Change it with the graph's update_state.", "message_id")
    prepare_to_walk(tx, session)
    await forget_summary_of(tx, session, position)
    entry = msgspec.structs.replace(decode_entry(stored), message=draft.entry.message, format=draft.entry.format)
    await replace_message(tx, session, position, stored, msgspec.structs.replace(draft, entry=entry))
    return _encode(entry)


async def _branch_if_regenerated(tx: Transaction, session: SessionRow, resent: Node) -> None:
    """A chat that is saved again without a message that it had was edited. Other APIs' messages stay on the branch."""
    if resent.position == session.head:
        return
    rows = await tx.fetch(
        "SELECT place FROM messages WHERE owner = $1 AND place >= $2 AND place <= $3 ORDER BY place LIMIT 2",
        *(session.owner, resent.position, session.end),
    )
    is_current = len(rows) == 2 and rows[0][0] == resent.position
    if not is_current or has_own_id(decode_entry((await fetch_entries(tx, session, [rows[1][0]]))[0])):
        await move_head(tx, session, resent)


async def _find_known(tx: Transaction, session: SessionRow, drafts: list[Draft]) -> dict[str, Stored]:
    """The entries that the session already has under the ids that the caller chose."""
    chosen_ids = [draft.entry.id for draft in drafts if draft.has_chosen_id]
    if not chosen_ids:
        return {}
    if session.bytes_at_most(len(chosen_ids)) > limits.NAMED_BYTES:
        check_named_bytes(await weigh_by_id(tx, session, chosen_ids))
    rows = await select_by_id(tx, session, "id, position, entry", chosen_ids)
    return {message_id: (position, entry or b"") for message_id, position, entry in rows}


def _check_repeat(draft: Draft, known: Stored, index: int) -> None:
    param = f"messages[{index}].id"
    if not known[1]:
        raise Gone(f"{param} is that of a deleted message. Leave it out, or give it a new id.", param)
    if not is_same_message(decode_entry(known[1]).message, draft.entry.message):
        raise Conflict(f"{param} is taken by a different message. Give this one a new id.", param)


def number_entry(session: SessionRow, draft: Draft, parent_id: str | None, now: str, is_current: bool) -> bytes:
    """Give the draft the session's next position, and return its JSON. If it is current it becomes the head."""
    session.last_seq += 1
    created_at = draft.entry.created_at or now
    entry = _encode(
        msgspec.structs.replace(draft.entry, seq=session.last_seq, parent_id=parent_id, created_at=created_at)
    )
    session.written_bytes += len(entry)
    session.largest_entry = max(session.largest_entry, len(entry))
    session.updated_at = max(session.updated_at, created_at)
    session.has_other_formats = session.has_other_formats or draft.needs_converting
    if is_current:
        session.head, session.head_id = session.end, draft.entry.id
        session.message_count += 1
        if draft.preview is not None:
            session.preview_position, session.preview = session.head, draft.preview
    return entry
