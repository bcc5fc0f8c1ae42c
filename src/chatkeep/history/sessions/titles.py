"""A title that is a copy of the start of the session's first message, and so goes when that does."""

from chatkeep.formats.registry import decode
from chatkeep.formats.traits import preview_of
from chatkeep.history.search.invalidation import note_new_title
from chatkeep.history.sessions.rows import SessionRow, save_columns
from chatkeep.model.entries import decode_entry
from chatkeep.storage import Transaction

_TITLE_CHARACTERS = 60


def title_from(preview: str | None) -> str:
    return " ".join((preview or "").split())[:_TITLE_CHARACTERS].rstrip()


async def has_copied_title(tx: Transaction, session: SessionRow) -> bool:
    if session.title is None or session.has_own_title:
        return False
    sql = "SELECT entry FROM messages WHERE owner = $1 AND position = $2 AND role = 'user'"
    first = await tx.fetch_one(sql, session.owner, session.origin + 1)
    return first is not None and session.title == title_from(preview_of(decode(decode_entry(first[0]))))


async def forget_title_of(tx: Transaction, session: SessionRow, position: int) -> None:
    """Call before a message is deleted or rewritten."""
    if position == session.origin + 1 and await has_copied_title(tx, session):
        session.title = None
        await save_columns(tx, session, ("title",), (None,))
        await note_new_title(tx, session)
