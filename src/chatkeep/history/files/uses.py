"""Which messages use which files. A file goes with its last use.

Adding a use and giving a file up both lock the file's row first, so neither can miss the other.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from chatkeep.formats.drafts import Draft
from chatkeep.formats.inline_files import ID_PREFIX, ids_in
from chatkeep.history.files.rows import IS_LIVE, State, lock_files, store_files
from chatkeep.history.sessions.rows import SessionRow
from chatkeep.storage import Transaction

Use = tuple[str, str]  # A message's id, and a file's.

_OF_SESSION = "FROM file_uses WHERE owner = $1 AND session = $2"
_ID_PREFIX = ID_PREFIX.encode()
GIVE_UP = f"UPDATE files SET state = {State.UNUSED:d}, filename = NULL, purpose = NULL, expires_at = NULL"


async def add_uses(
    tx: Transaction,
    session: SessionRow,
    stored: Iterable[tuple[str, bytes]],
    files: Mapping[str, bytes],
    is_private: bool = False,
) -> None:
    """`stored` has messages' ids, each with JSON that was stored for it, and `files` are those that moved out of it."""
    uses = {(message_id, file) for message_id, text in stored if _ID_PREFIX in text for file in ids_in(text)}
    if not uses:
        return
    named = {file for _, file in uses}
    await store_files(tx, session.owner, {file: content for file, content in files.items() if file in named})
    live = await lock_files(tx, session.owner, named)
    await tx.execute_many(
        "INSERT INTO file_uses (owner, session, message_id, file, is_private) VALUES ($1, $2, $3, $4, $5) "
        "ON CONFLICT (session, message_id, file) DO UPDATE SET is_private = file_uses.is_private AND $5",
        [(session.owner, session.number, message_id, file, is_private) for message_id, file in uses if file in live],
    )
    held = f"owner = $1 AND id = ANY($2) AND {IS_LIVE} AND expires_at IS NOT NULL"
    await tx.execute(f"UPDATE files SET expires_at = NULL WHERE {held}", session.owner, list(live))
    if live and not session.has_files:
        await _note_files(tx, session)


async def _note_files(tx: Transaction, session: SessionRow) -> None:
    session.has_files = True
    await tx.apply(
        "UPDATE sessions SET has_files = TRUE WHERE owner = $1 AND number = $2", session.owner, session.number
    )


async def add_uses_of(tx: Transaction, session: SessionRow, drafts: Sequence[Draft]) -> None:
    with_ids = [draft for draft in drafts if _ID_PREFIX in bytes(draft.entry.message)]
    if with_ids:
        files = {file: content for draft in with_ids for file, content in (draft.files or {}).items()}
        await add_uses(tx, session, [(draft.entry.id, bytes(draft.entry.message)) for draft in with_ids], files)


async def drop_ended_uses(tx: Transaction, session: SessionRow, message_ids: Collection[str] | None = None) -> None:
    """Call after entries or pieces have been deleted or rewritten: those with these ids, or else any."""
    if not session.has_files:
        return
    key = (session.owner, session.number)
    ended, hidden = await stale_uses(tx, session, message_ids)
    this_use = "owner = $1 AND session = $2 AND message_id = $3 AND file = $4"
    await tx.execute_many(f"DELETE FROM file_uses WHERE {this_use}", [(*key, *use) for use in ended])
    await tx.execute_many(f"UPDATE file_uses SET is_private = TRUE WHERE {this_use}", [(*key, *use) for use in hidden])
    await give_up_unused(tx, session.owner, {file for _, file in ended})


async def stale_uses(
    tx: Transaction, session: SessionRow, message_ids: Collection[str] | None = None
) -> tuple[list[Use], list[Use]]:
    """The uses that have ended, and those that have left the transcript and are now only in a graph's state."""
    key, select = (session.owner, session.number), f"SELECT message_id, file, is_private {_OF_SESSION}"
    if message_ids is None:
        tx.expect_long_work()
        uses = await tx.fetch(select, *key)
    else:
        uses = await tx.fetch(f"{select} AND message_id = ANY($3)", *key, list(message_ids))
    ended, hidden = [], []
    found = {message_id: await _files_of(tx, session, message_id) for message_id in {use[0] for use in uses}}
    for message_id, file, is_private in uses:
        if file not in found[message_id]:
            ended.append((message_id, file))
        elif found[message_id][file] and not is_private:
            hidden.append((message_id, file))
    return ended, hidden


async def _files_of(tx: Transaction, session: SessionRow, message_id: str) -> dict[str, bool]:
    """Those that its entry, or any version that a checkpoint holds, has or names. True: the entry lacks it."""
    rows = await tx.fetch(
        "SELECT entry, FALSE FROM messages WHERE owner = $1 AND session = $2 AND id = $3 "
        "UNION ALL SELECT body, TRUE FROM pieces WHERE owner = $1 AND session = $2 AND message_id = $3",
        *(session.owner, session.number, message_id),
    )
    entry_last = sorted(rows, key=lambda row: not row[1])
    return {file: bool(is_piece) for text, is_piece in entry_last if text for file in ids_in(text)}


async def drop_all_uses(tx: Transaction, session: SessionRow) -> None:
    if session.has_files:
        tx.expect_long_work()
        ended = await tx.fetch(f"DELETE {_OF_SESSION} RETURNING file", session.owner, session.number)
        await give_up_unused(tx, session.owner, {file for (file,) in ended})


async def copy_uses(tx: Transaction, source: SessionRow, copy: SessionRow) -> None:
    """For a session whose rows were copied from `source`, which is locked, and so keeps its files until the commit."""
    if source.has_files:
        await tx.execute(
            "INSERT INTO file_uses (owner, session, message_id, file, is_private) "
            f"SELECT owner, $3, message_id, file, is_private {_OF_SESSION} ON CONFLICT DO NOTHING",
            *(source.owner, source.number, copy.number),
        )
        await _note_files(tx, copy)
        await drop_ended_uses(tx, copy)


async def give_up_unused(tx: Transaction, owner_id: int, ids: Collection[str]) -> None:
    """An upload that is newer than its last use stays until it expires."""
    if ids and await lock_files(tx, owner_id, ids):
        await tx.execute(
            f"{GIVE_UP} WHERE owner = $1 AND id = ANY($2) AND {IS_LIVE} AND expires_at IS NULL "
            "AND NOT EXISTS (SELECT 1 FROM file_uses WHERE file_uses.owner = $1 AND file_uses.file = files.id)",
            *(owner_id, list(ids)),
        )
