"""Making, reading, changing and forking one session."""

import contextlib
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from chatkeep.formats.drafts import to_draft
from chatkeep.history.accounts.ownership import ensure_owner, find_session, lock_session, set_columns
from chatkeep.history.checkpoints.forking import carry_state
from chatkeep.history.checkpoints.rows import find_thread
from chatkeep.history.files.uses import copy_uses
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.history.messages.appending import extend_branch, read_drafts
from chatkeep.history.messages.reading import Span, read_span
from chatkeep.history.messages.tree import fetch_entries, find_message, move_head, prepare_to_walk, trace_branch
from chatkeep.history.replies.chunks import as_copied
from chatkeep.history.sessions.rows import ROW_COLUMNS, SessionRow, encode_metadata, save_branch
from chatkeep.history.sessions.titles import inherit_title
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner
from chatkeep.model.entries import decode_entries, decode_entry
from chatkeep.model.errors import Conflict, SessionNotFound
from chatkeep.model.names import new_id
from chatkeep.model.sessions import (
    DEFAULT_AGENT_TYPE,
    DEFAULT_TITLE,
    PAIR_FIELDS,
    Fork,
    NewSession,
    Session,
    SessionChanges,
    SessionRef,
)
from chatkeep.storage import Database, Transaction


async def get_session(db: Database, owner: Owner, ref: SessionRef) -> Session:
    return (await find_session(db, owner, ref)).public(owner.shows_private)


async def create_session(
    db: Database, owner: Owner, request: NewSession, idempotency_key: str | None = None
) -> Session:
    drafts = [] if request.messages is UNSET else await read_drafts(request.messages)

    async def fill(tx: Transaction, owner_id: int) -> SessionRow:
        session = await insert_session(tx, owner_id, request)
        if drafts:
            now = times.now() if request.created_at else session.created_at
            await extend_branch(tx, session, drafts, now, {})
            await save_branch(tx, session)
        return session

    session = await make_session_once(db, owner, idempotency_key, ("create", request), fill)
    # A retry gets the first answer, even if the session has been relabelled since.
    return replace(
        session,
        title=request.title or DEFAULT_TITLE,
        project=request.project,
        agent_type=request.agent_type or DEFAULT_AGENT_TYPE,
        metadata=request.metadata or {},
        private_metadata=(request.private_metadata or {}) if owner.shows_private else UNSET,
    )


async def fork_session(
    db: Database, owner: Owner, ref: SessionRef, request: Fork, idempotency_key: str | None = None
) -> Session:
    """Copy a branch, and a graph's state as of its end, into a new session, which then owes nothing to the old one."""

    async def fill(tx: Transaction, owner_id: int) -> SessionRow:
        thread = await find_thread(tx, owner, ref, lock=True)
        source = thread.session
        prepare_to_walk(tx, source)
        tip = source.head
        if request.message_id is not None:
            tip = (await find_message(tx, source, request.message_id, "message_id")).position
        branch = await trace_branch(tx, source, tip)
        fork = await insert_session(
            tx,
            owner_id,
            source.labels(request.id, request.title or source.title),
            has_own_title=bool(request.title or source.has_own_title),
        )
        await inherit_title(tx, source, fork)
        seqs: dict[int, int] = {}
        span = Span("place", source.origin, branch.fork, branch.detour)
        following: int | None = source.origin
        while following is not None:
            joined, following = await read_span(tx, source, span.within(following, source.end), limits.PAGE_ITEMS)
            entries = [await as_copied(tx, source, entry) for entry in decode_entries(joined)]
            if source.has_checkpoints:
                seqs |= {entry.seq: seq for seq, entry in enumerate(entries, fork.last_seq + 1)}
            await extend_branch(tx, fork, [to_draft(entry) for entry in entries], "", {})
        await save_branch(tx, fork)
        if source.has_checkpoints:
            await carry_state(tx, thread, fork, seqs)
            await copy_uses(tx, source, fork)
        return fork

    session = await make_session_once(db, owner, idempotency_key, ("fork", ref, request), fill)
    return replace(session, title=request.title or session.title)


async def update_session(
    db: Database, owner: Owner, ref: SessionRef, changes: SessionChanges, idempotency_key: str | None = None
) -> Session:
    """Changes no timestamp, so a session keeps its place in lists."""
    columns = {name: value for name, value in msgspec.structs.asdict(changes).items() if value is not UNSET}
    columns.pop("head_id", None)
    columns |= {name: encode_metadata(columns[name]) for name in PAIR_FIELDS if name in columns}
    if changes.title is not UNSET:
        columns["has_own_title"] = True
    if changes.archived is not UNSET:
        columns["has_own_archived"] = True

    async def perform(tx: Transaction) -> tuple[Session, Receipt]:
        session = await (set_columns(tx, owner, ref, columns) if columns else lock_session(tx, owner, ref))
        if changes.head_id is not UNSET:
            head = await find_message(tx, session, changes.head_id, "head_id") if changes.head_id else None
            await move_head(tx, session, head)
            await save_branch(tx, session)
        return session.public(owner.shows_private), [session.number]

    async def replay(tx: Transaction, receipt: Receipt) -> Session:
        return (await find_session(tx, owner, receipt[0])).public(owner.shows_private)

    return await write_once(db, owner, idempotency_key, ("update", ref, changes), perform, replay, within=ref)


async def lock_or_create_session(tx: Transaction, owner: Owner, request: NewSession) -> SessionRow:
    assert request.id is not None
    while True:
        with contextlib.suppress(SessionNotFound):
            return await lock_session(tx, owner, request.id)
        with contextlib.suppress(Conflict):  # Another writer got there first.
            return await insert_session(tx, await ensure_owner(tx, owner), request)


async def insert_session(
    tx: Transaction, owner_id: int, request: NewSession, *, has_own_title: bool = True
) -> SessionRow:
    """Without `has_own_title`, the title was copied from elsewhere, and may quote the first message."""
    now = times.now()
    row = await tx.fetch_one(
        "INSERT INTO sessions (owner, id, title, project, agent_type, metadata, created_at, updated_at, "
        "has_own_title, written_at, private_metadata, pinned, archived, message_count, last_seq, written_bytes, "
        "largest_entry, is_stale) VALUES ($1, $2, $3, $4, $5, $6, $7, $7, $8, $9, $10, FALSE, FALSE, "
        f"0, 0, 0, 0, FALSE) ON CONFLICT DO NOTHING RETURNING {ROW_COLUMNS}",
        owner_id,
        request.id or new_id("sess"),
        request.title,
        request.project,
        request.agent_type or DEFAULT_AGENT_TYPE,
        encode_metadata(request.metadata),
        times.to_stamp(request.created_at, "created_at") if request.created_at else now,
        has_own_title and request.title is not None,
        now,
        encode_metadata(request.private_metadata),
    )
    if row is None:
        raise Conflict("This user already has a session with this id. Append to it, or choose another id.", "id")
    return SessionRow(*row)


async def make_session_once(
    db: Database,
    owner: Owner,
    idempotency_key: str | None,
    request: object,
    fill: Callable[[Transaction, int], Awaitable[SessionRow]],
) -> Session:
    async def perform(tx: Transaction) -> tuple[Session, Receipt]:
        owner_id = await ensure_owner(tx, owner)
        made = await fill(tx, owner_id)
        receipt = [made.number, made.head, made.preview_position, made.message_count, made.updated_at]
        return made.public(owner.shows_private), receipt

    async def replay(tx: Transaction, receipt: Receipt) -> Session:
        number, head, preview_position, message_count, updated_at = receipt
        session = await find_session(tx, owner, number)
        session.head_id = session.preview = None
        if head:
            tip, newest = map(decode_entry, await fetch_entries(tx, session, [head, preview_position or head]))
            session.head_id, session.preview = tip.id, to_draft(newest).preview
        return replace(
            session.public(owner.shows_private),
            pinned=False,
            archived=False,
            message_count=message_count,
            updated_at=updated_at,
        )

    return await write_once(db, owner, idempotency_key, request, perform, replay, may_be_first=True)
