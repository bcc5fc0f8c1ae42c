"""Reviews: looking at a session that has new messages, to have a model write its title or its summary.

A server claims a session for a while, so that no other reviews it meanwhile. What the model wrote is stored only if
the messages that it read are still as they were.
"""

from collections.abc import Sequence
from datetime import timedelta
from operator import methodcaller
from typing import NamedTuple

from chatkeep.history.accounts.ownership import find_session, lock_session, set_columns
from chatkeep.history.messages.reading import Span, read_span
from chatkeep.history.messages.tree import fetch_entries, trace_branch
from chatkeep.history.sessions.metrics import insert_metric
from chatkeep.history.sessions.rows import SessionRow
from chatkeep.history.sessions.summaries import SummaryRow, find_summary, is_on_branch, store_summary
from chatkeep.history.sessions.titles import has_derived_title
from chatkeep.model import times
from chatkeep.model.callers import Owner
from chatkeep.model.context import NewSummary
from chatkeep.model.entries import Entry, decode_entries, decode_entry
from chatkeep.model.errors import NotFound
from chatkeep.model.records import NewMetric
from chatkeep.storage import Database, Transaction
from chatkeep.storage.database import Index

# Older sessions are left alone, so that turning this on, or an import, does not send a whole archive to the model.
ACTIVE_FOR = timedelta(days=1)
# Built only where reviews are turned on, since it adds to the cost of each append.
REVIEW_INDEX = Index("sessions_to_review", "sessions", "(updated_at) WHERE reviewed_seq < last_seq")

_IS_DUE = "reviewed_seq < last_seq AND review_after <= $1 AND reply IS NULL"
_OPENING_ENTRIES = 64


class Claim(NamedTuple):
    owner: Owner
    number: int
    last_seq: int
    updated_at: str
    expires_at: str


async def claim_sessions(db: Database, most: int, lease: timedelta) -> list[Claim]:
    due = await db.fetch(
        f"SELECT number, app, user_name FROM sessions JOIN owners ON owners.id = owner WHERE {_IS_DUE} "
        "AND updated_at > $2 AND user_name IS NOT NULL ORDER BY updated_at LIMIT $3",
        *(times.now(), times.from_now(-ACTIVE_FOR), most),
    )
    claims = []
    for number, app, user in due:
        expires_at = times.from_now(lease)
        sql = f"UPDATE sessions SET review_after = $2 WHERE number = $3 AND {_IS_DUE} RETURNING last_seq, updated_at"
        for last_seq, updated_at in await db.write(methodcaller("fetch", sql, times.now(), expires_at, number)):
            claims.append(Claim(Owner(app, user, may_be_new=False), number, last_seq, updated_at, expires_at))
    return claims


async def release(db: Database, claim: Claim, is_done: bool, pause: timedelta) -> None:
    """Unless it is done, the session is due again after `pause`."""
    await db.write(
        lambda tx: tx.execute(
            "UPDATE sessions SET reviewed_seq = $2, review_after = $3 WHERE number = $1 AND review_after = $4",
            *(claim.number, claim.last_seq if is_done else 0, times.from_now(pause), claim.expires_at),
        )
    )


async def read_opening(db: Database, claim: Claim) -> list[Entry]:
    """The first entries of the branch, or none if the session has a title that stays."""
    async with db.reading() as tx:
        session = await find_session(tx, claim.owner, claim.number)
        if not await _lacks_title(tx, session):
            return []
        return decode_entries(
            (await read_span(tx, session, Span("place", session.origin, session.end), _OPENING_ENTRIES))[0]
        )


async def read_uncovered(db: Database, claim: Claim, count: int) -> tuple[SummaryRow | None, str, list[Entry]]:
    """The stored summary, its text if it is of the current branch, and the first entries that it does not cover."""
    async with db.reading() as tx:
        session = await find_session(tx, claim.owner, claim.number)
        stored, text, first = await find_summary(tx, session), "", session.origin
        if stored and await is_on_branch(tx, session, stored.through, await trace_branch(tx, session, session.head)):
            text, first = stored.content.decode(), stored.through + 1
        return stored, text, decode_entries((await read_span(tx, session, Span("place", first, session.end), count))[0])


async def save_title(db: Database, claim: Claim, title: str, sources: Sequence[Entry], usage: NewMetric) -> bool:
    """False: the messages changed while the model read them. Its tokens count all the same."""

    async def write(tx: Transaction) -> bool:
        session = await lock_session(tx, claim.owner, claim.number)
        await insert_metric(tx, session, usage)
        is_valid = await _are_unchanged(tx, session, sources)
        if title and is_valid and await _lacks_title(tx, session):
            await set_columns(tx, claim.owner, claim.number, {"title": title, "title_through": sources[-1].seq})
        return is_valid

    return await db.write(write)


async def save_summary(
    db: Database, claim: Claim, text: str, earlier: SummaryRow | None, sources: Sequence[Entry], usage: NewMetric
) -> None:
    async def write(tx: Transaction) -> None:
        session = await lock_session(tx, claim.owner, claim.number)
        await insert_metric(tx, session, usage)
        if text and await find_summary(tx, session) == earlier and await _are_unchanged(tx, session, sources):
            await store_summary(tx, session, NewSummary(text, sources[-1].id), times.now())

    await db.write(write)


async def _lacks_title(tx: Transaction, session: SessionRow) -> bool:
    """The start of the first message, which a turn gives a new session, is only a stopgap."""
    return session.title is None or (session.title_through is None and await has_derived_title(tx, session))


async def _are_unchanged(tx: Transaction, session: SessionRow, sources: Sequence[Entry]) -> bool:
    try:
        stored = await fetch_entries(tx, session, [session.origin + entry.seq for entry in sources])
    except NotFound:
        return False
    return all(decode_entry(now).message == then.message for now, then in zip(stored, sources, strict=True))
