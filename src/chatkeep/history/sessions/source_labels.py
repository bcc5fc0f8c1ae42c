"""Which of an imported session's labels follow a newer export of its chat."""

from chatkeep.formats.imports import CheckedSession
from chatkeep.history.sessions.rows import SessionRow, decode_metadata, encode_metadata
from chatkeep.history.sessions.titles import has_derived_title, title_from
from chatkeep.model import limits
from chatkeep.model.transfer import SOURCE_TIME_KEY
from chatkeep.storage import Transaction


async def columns_to_follow(tx: Transaction, session: SessionRow, part: CheckedSession) -> dict[str, object]:
    """The columns that the export changes. An older export changes none."""
    given, metadata = part.given, decode_metadata(session.metadata)
    time, last_time = (given.metadata or {}).get(SOURCE_TIME_KEY), metadata.get(SOURCE_TIME_KEY)
    if given.match == "start" or time is None or time < (last_time or ""):
        return {}
    columns: dict[str, object] = {}
    # Format 1 recorded neither the source's time nor who set a label, so one that differs may be a person's.
    is_tracked = last_time is not None
    if given.title not in (None, session.title) and not session.has_own_title:
        is_sources = is_tracked or session.title is None or await has_derived_title(tx, session)
        columns |= {"title": given.title, "title_through": None} if is_sources else {"has_own_title": True}
    if given.archived != bool(session.archived) and not session.has_own_archived:
        columns |= {"archived": given.archived} if is_tracked else {"has_own_archived": True}
    if time != last_time and (is_tracked or len(metadata) < limits.METADATA_PAIRS):
        columns["metadata"] = encode_metadata(metadata | {SOURCE_TIME_KEY: time})
    return columns


def own_labels_of_copy(part: CheckedSession) -> dict[str, object]:
    """Chatkeep's format does not say who set a label, so a copy of an imported chat keeps the labels it came with."""
    given = part.given
    if given.match != "start" or SOURCE_TIME_KEY not in (given.metadata or {}):
        return {}
    copied_title = title_from(part.drafts[0].preview) if part.drafts else None
    return {"has_own_title": given.title not in (None, copied_title), "has_own_archived": True}
