"""Building a session's context."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import UNSET, Raw, UnsetType

from chatkeep.formats.tokens import estimate_tokens
from chatkeep.history.ownership import find_session
from chatkeep.history.reading import Span, read_span
from chatkeep.history.tree import find_message, trace_branch
from chatkeep.model.callers import Owner
from chatkeep.model.context import Context
from chatkeep.model.entries import Entry
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database


async def build_context(
    db: Database,
    owner: Owner,
    ref: SessionRef,
    max_tokens: int,
    *,
    tip_id: str | UnsetType | None = UNSET,
    count_tokens: Callable[[dict[str, Any]], int] = estimate_tokens,
) -> Context:
    async with db.reading() as tx:
        session = await find_session(tx, owner, ref)
        tip = session.head if tip_id is UNSET else None
        if isinstance(tip_id, str):
            tip = (await find_message(tx, session, tip_id, "tip_id")).position
        branch = await trace_branch(tx, session, tip)
        joined, _ = await read_span(tx, session, Span("place", session.origin, *branch), 1000, True)
    entries = msgspec.json.decode(b"[%b]" % joined, type=list[Entry])
    kept: list[Raw] = []
    tokens = 0
    for entry in reversed(entries):
        cost = count_tokens(msgspec.json.decode(entry.message))
        if tokens + cost > max_tokens:
            break
        tokens += cost
        if getattr(entry, "status", None) != "streaming":
            kept.append(entry.message)
    return Context(kept[::-1], tokens, len(entries) - len(kept), [])
