"""Checking that a store's rows agree with each other. Reports name rows by number, and hold no text."""

import zlib
from collections.abc import AsyncIterator
from itertools import filterfalse

import msgspec

from chatkeep.formats.drafts import to_draft
from chatkeep.history.checkpoints.rows import scan, unpack_state, unpack_writes
from chatkeep.history.files.checking import check_contents, check_uses
from chatkeep.history.files.uses import stale_uses
from chatkeep.history.search.checking import check_coverage, check_segments
from chatkeep.history.sessions.rows import ROW_COLUMNS, SessionRow
from chatkeep.history.sessions.summaries import find_summary
from chatkeep.model import limits
from chatkeep.model.checkpoints import numbers_in
from chatkeep.model.entries import decode_entry
from chatkeep.model.errors import InvalidRequest
from chatkeep.storage import Database, Transaction
from chatkeep.storage.tables import TABLES

_ROWS_PER_READ = 1000


async def find_problems(db: Database) -> AsyncIterator[str]:
    """Safe beside a live server: each batch of sessions is read from a snapshot of its own."""
    if damage := await db.find_damage():
        for report in damage:
            yield f"file: {report}"
        return
    async with db.reading() as tx:
        tx.expect_long_work()
        async for problem in _find_strays(tx):
            yield problem
        async for problem in check_uses(tx):
            yield problem
    async for problem in check_contents(db):
        yield problem
    async for problem in check_segments(db):
        yield problem
    after = 0
    while True:
        async with db.reading() as tx:
            tx.expect_long_work()
            rows = await tx.fetch(
                f"SELECT {ROW_COLUMNS} FROM sessions WHERE number > $1 ORDER BY number LIMIT 100", after
            )
            for session in (SessionRow(*row) for row in rows):
                async for problem in _check_session(tx, session):
                    yield f"session {session.number}: {problem}"
                async for problem in _check_records(tx, session):
                    yield f"session {session.number}: {problem}"
                if session.has_checkpoints:
                    async for problem in _check_thread(tx, session):
                        yield f"session {session.number}: {problem}"
                if session.has_files and (await stale_uses(tx, session))[0]:
                    yield f"session {session.number}: it keeps a file that none of its messages has"
                async for problem in check_coverage(tx, session):
                    yield f"session {session.number}: {problem}"
                after = session.number
        if not rows:
            return


async def _find_strays(tx: Transaction) -> AsyncIterator[str]:
    for table in TABLES:
        if table.is_part_of_session:
            for (number,) in await tx.fetch(
                f"SELECT DISTINCT session FROM {table.name} AS part "
                "WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE number = part.session AND owner = part.owner) "
                "AND NOT EXISTS (SELECT 1 FROM purges WHERE purges.session = part.session)"
            ):
                yield f"session {number}: {table.name} has rows of it, but it is missing or has another owner"
    for (number,) in await tx.fetch(
        "SELECT number FROM sessions WHERE coalesce(latest_metric, 0) <> "
        "coalesce((SELECT max(id) FROM metrics WHERE session = number), 0)"
    ):
        yield f"session {number}: latest_metric is not its newest metric"
    for (number,) in await tx.fetch(
        "SELECT number FROM sessions LEFT JOIN replies ON session = number WHERE (reply IS NULL) <> (session IS NULL) "
        "OR coalesce(deltas, 0) <> coalesce((SELECT max(through) FROM reply_chunks WHERE session = number), 0)"
    ):
        yield f"session {number}: its streaming reply disagrees with its chunks"


async def _check_records(tx: Transaction, session: SessionRow) -> AsyncIterator[str]:
    if not _is_json_object(session.metadata):
        yield "metadata cannot be read"
    of_session = "WHERE owner = $1 AND session = $2"
    diagram = await tx.fetch_one(f"SELECT diagram FROM diagrams {of_session}", session.owner, session.number)
    if diagram and not _is_json_object(diagram[0]):
        yield "its diagram cannot be read"
    if summary := await find_summary(tx, session):
        last = await tx.fetch_one("SELECT id FROM messages WHERE position = $1 AND role IS NOT NULL", summary.through)
        if last is None or last[0] != summary.through_id:
            yield "its summary covers a message that is gone"
    after = 0
    metrics = f"SELECT id, data FROM metrics {of_session} AND id > $3 ORDER BY id LIMIT 100"
    while session.latest_metric and (rows := await tx.fetch(metrics, session.owner, session.number, after)):
        for after, data in rows:
            if not _is_json_object(data):
                yield f"metric {after} cannot be read"


async def _check_thread(tx: Transaction, session: SessionRow) -> AsyncIterator[str]:
    of_session, key = "WHERE owner = $1 AND session = $2", (session.owner, session.number)
    numbers = set()
    for position, is_stranded in await tx.fetch(
        "SELECT position, held_by IS NOT NULL AND NOT EXISTS (SELECT 1 FROM messages WHERE messages.position = held_by "
        f"AND messages.session = pieces.session AND entry IS NOT NULL) FROM pieces {of_session}",
        *key,
    ):
        numbers.add(position - session.origin)
        if is_stranded:
            yield f"piece {position - session.origin} is held by a message that is missing"
    spans: set[range] = set()
    for table in ("checkpoints", "checkpoint_writes"):
        async for *_, packed in scan(tx, session, table):
            try:
                values = (
                    list(unpack_state(packed).values.values())
                    if table == "checkpoints"
                    else [write.value for write in unpack_writes(packed, "")]
                )
            except (zlib.error, msgspec.DecodeError):
                yield f"a row of {table} cannot be read"
            else:
                spans.update(*(value.piece_ranges() for value in values))
    for number in filterfalse(numbers.__contains__, numbers_in(spans)):
        yield f"piece {number} is missing"


def _is_json_object(stored: str | bytes) -> bool:
    try:
        msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True


async def _check_session(tx: Transaction, session: SessionRow) -> AsyncIterator[str]:
    ids: dict[int | None, str | None] = {None: None}
    found = msgspec.structs.replace(
        session, head=None, preview_position=None, preview=None, message_count=0, last_seq=0
    )
    found.reply = None
    batch = max(1, min(_ROWS_PER_READ, limits.PAGE_BYTES // (session.largest_entry or 1)))
    while rows := await tx.fetch(
        "SELECT position, parent, place, id, role, entry FROM messages "
        "WHERE position > $1 AND position <= $2 ORDER BY position LIMIT $3",
        found.end,
        session.origin + limits.MESSAGES_PER_SESSION,
        batch,
    ):
        for position, parent, place, message_id, role, stored in rows:
            if position != found.end + 1:
                yield f"message {found.last_seq + 1} is missing"
            found.last_seq = seq = position - session.origin
            if role is None:
                if (place, stored) != (None, None):
                    yield f"message {seq} is only partly deleted"
                continue
            ids[position] = message_id
            preview = None
            try:
                entry = decode_entry(stored)
                draft = to_draft(entry)
            except (msgspec.DecodeError, UnicodeDecodeError, InvalidRequest, TypeError):
                yield f"message {seq} cannot be read"
            else:
                preview = draft.preview
                if entry.status == "streaming":
                    found.reply = found.reply or position
                is_misplaced = (entry.id, entry.seq, entry.parent_id) != (message_id, seq, ids.get(parent, ""))
                if is_misplaced or (draft.role != role and not session.is_stale):
                    yield f"message {seq} disagrees with its row or its parent"
            if place is None:
                continue
            if place != position or parent != found.head:
                yield f"the current branch is broken at message {seq}"
            found.head = position
            found.message_count += 1
            if preview is not None:
                found.preview_position, found.preview = position, preview
    found.head_id = ids[found.head]
    if session.is_stale:
        found.preview_position, found.preview = session.preview_position, session.preview
    for column in SessionRow.__struct_fields__:
        if getattr(found, column) != getattr(session, column):
            yield f"{column} disagrees with its messages"
