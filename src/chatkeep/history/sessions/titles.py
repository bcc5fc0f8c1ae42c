"""A title that was made from a session's first messages, by copying or by a model, and so goes when they do."""

from chatkeep.formats.registry import decode
from chatkeep.formats.traits import preview_of
from chatkeep.history.search.invalidation import note_new_title
from chatkeep.history.sessions.rows import SessionRow, save_columns
from chatkeep.model.entries import decode_entry
from chatkeep.storage import Transaction

_TITLE_CHARACTERS = 60


def title_from(preview: str | None) -> str:
    return " ".join((preview or "").split())[:_TITLE_CHARACTERS].rstrip()


async def has_derived_title(tx: Transaction, session: SessionRow) -> bool:
    if session.title is None or session.has_own_title:
        return False
    if session.title_through is not None:
        return True
    sql = "SELECT entry FROM messages WHERE owner = $1 AND position = $2 AND role = 'user'"
    first = await tx.fetch_one(sql, session.owner, session.origin + 1)
    return first is not None and session.title == title_from(preview_of(decode(decode_entry(first[0]))))


async def forget_title_of(tx: Transaction, session: SessionRow, position: int) -> None:
    """Call before a message is deleted or rewritten."""
    if position <= session.origin + (session.title_through or 1) and await has_derived_title(tx, session):
        session.title = session.title_through = None
        await save_columns(tx, session, ("title", "title_through"), (None, None))
        await note_new_title(tx, session)


async def inherit_title(tx: Transaction, source: SessionRow, copy: SessionRow) -> None:
    """A message's `seq` in a copy is never higher than in its source."""
    if source.title_through is not None:
        copy.title_through = source.title_through
        await save_columns(tx, copy, ("title_through",), (copy.title_through,))
