"""Reading checkpoints."""

import contextlib
from typing import Annotated

from msgspec import Meta

from chatkeep.history.accounts.ownership import OWNER_ID, find_session
from chatkeep.history.checkpoints.message_versions import load_pieces
from chatkeep.history.checkpoints.rows import (
    IN_NAMESPACE,
    Budget,
    Thread,
    find_thread,
    if_small,
    scan,
    unpack_state,
    values_in,
    writes_of,
)
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.checkpoints import (
    NO_PIECES,
    Ancestor,
    Checkpoint,
    CheckpointHeader,
    CheckpointQuery,
    HeaderQuery,
    Loaded,
    Value,
)
from chatkeep.model.errors import SessionNotFound, TooLarge
from chatkeep.model.pages import Cursor, Page, RowId, cut_page, decode_cursor
from chatkeep.storage import Database, Transaction

_MOST_PASSED_OVER = 200  # After so many of other branches, it is quicker to look the ancestor up.
_PAGE_BYTES = 8 * limits.MIB  # Unpacked.
_Text = Annotated[str, Meta(pattern=r"^[^\x00]*$")]


class _Cursor(Cursor, tag="c"):
    id: _Text
    session: RowId
    namespace: _Text


async def load_checkpoint(db: Database, owner: Owner, session_id: str, query: CheckpointQuery) -> Loaded:
    async with db.reading() as tx:
        thread = await find_thread(tx, owner, session_id, lock=False)
        loaded = Loaded(thread.epoch, thread.edits, None, [], NO_PIECES, NO_PIECES)
        chosen = [] if query.checkpoint_id is None else [query.checkpoint_id]
        for checkpoint_id, parent_id, packed in await tx.fetch(
            f"SELECT id, parent_id, state FROM checkpoints WHERE {IN_NAMESPACE} AND NOT is_hidden "
            f"{'AND id = $4' if chosen else ''} ORDER BY id DESC LIMIT 1",
            *thread.key,
            query.namespace,
            *chosen,
        ):
            if channels := set(query.history_of.values()):
                loaded.ancestors = await load_ancestors(tx, thread, query.namespace, parent_id, channels)
            else:
                budget = Budget()
                writes = await writes_of(tx, thread, query.namespace, [checkpoint_id], budget)
                state = unpack_state(packed, budget)
                loaded.checkpoint = Checkpoint(checkpoint_id, parent_id, state, writes[checkpoint_id])
            loaded.checkpoint_id = checkpoint_id
        found = await load_pieces(tx, thread.session, loaded.piece_ranges(), query.from_piece)
    loaded.numbers, loaded.pieces, loaded.has_more = found
    if loaded.has_more and not query.in_parts:
        raise TooLarge("This checkpoint's pieces are too large for one answer. Upgrade chatkeep, or ask in_parts.")
    return loaded


async def load_ancestors(
    tx: Transaction, thread: Thread, namespace: str, wanted: str | None, channels: set[str]
) -> list[Ancestor]:
    """From the checkpoint `wanted` back. A channel's history ends at the nearest ancestor that holds its value."""
    chain: dict[str, tuple[dict[str, Value], set[str]]] = {}
    budget = Budget()
    while wanted is not None and channels and wanted not in chain:
        # Ids rise with time, so the next ancestors are mostly just below this one.
        start = wanted
        below = scan(tx, thread.session, "checkpoints", namespace, "AND id <= $4", start, columns="parent_id")
        async with contextlib.aclosing(below):
            passed = 0
            async for checkpoint_id, parent_id, packed in below:
                if checkpoint_id == wanted:
                    values = values_in(packed, channels, budget)
                    chain[checkpoint_id] = (values, channels)
                    wanted, channels, passed = parent_id, channels - values.keys() if values else channels, 0
                passed += 1
                if wanted is None or wanted >= checkpoint_id or not channels or passed > _MOST_PASSED_OVER:
                    break
        if start not in chain:
            break
    writes = await writes_of(tx, thread, namespace, list(chain), budget)
    return [
        Ancestor(checkpoint_id, values, replayed)
        for checkpoint_id, (values, needed) in chain.items()
        if (replayed := [write for write in writes[checkpoint_id] if write.channel in needed]) or values
    ]


async def list_headers(db: Database, owner: Owner, query: HeaderQuery) -> Page[CheckpointHeader]:
    """Newest first, across the owner's sessions unless one is named."""
    args: list[object] = [owner.app, owner.user, query.limit + 1]
    conditions = ""

    def require(test: str, *values: object) -> None:
        nonlocal conditions
        marks = ", ".join(f"${len(args) + at + 1}" for at in range(len(values)))
        conditions += f" AND {test} ({marks})"
        args.extend(values)

    if query.cursor is not None:
        after = decode_cursor(query.cursor, _Cursor)
        require("(checkpoints.id, session, namespace) <", after.id, after.session, after.namespace)
    for test, value in (
        ("namespace =", query.namespace),
        ("checkpoints.id =", query.checkpoint_id),
        ("checkpoints.id <", query.before),
    ):
        if value is not None:
            require(test, value)
    async with db.reading() as tx:
        if query.session_id is not None:
            try:
                require("session =", (await find_session(tx, owner, query.session_id)).number)
            except SessionNotFound:
                return Page([], False, None)
        rows = await tx.fetch(
            f"SELECT checkpoints.id, session, namespace, sessions.id, {if_small('state')} "
            "FROM sessions CROSS JOIN checkpoints WHERE session = number AND checkpoints.owner = sessions.owner "
            f"AND sessions.owner = {OWNER_ID} AND NOT is_hidden{conditions} "
            "ORDER BY checkpoints.id DESC, session DESC, namespace DESC LIMIT $3",
            *args,
        )
        budget, headers = Budget(), []
        for checkpoint_id, number, namespace, session_id, packed in rows[: query.limit]:
            sql = "SELECT state FROM checkpoints WHERE session = $1 AND namespace = $2 AND id = $3"
            state = unpack_state(packed or (await tx.fetch(sql, number, namespace, checkpoint_id))[0][0], budget)
            headers.append(CheckpointHeader(session_id, namespace, checkpoint_id, state.metadata))
            if limits.CHECKPOINT_BYTES - budget.left > _PAGE_BYTES:
                break
    page = cut_page(list(rows), len(headers), lambda last: _Cursor(last[0], last[1], last[2]))
    return Page(headers, page.has_more, page.next_cursor)
