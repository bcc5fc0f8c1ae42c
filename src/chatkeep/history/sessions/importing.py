"""Storing imported sessions, many to a transaction.

An import only adds, except for the labels that `source_labels` names. What a session already has stays as it is: its
messages, the marks of its deleted messages, and a head that has moved on to messages written here. A message changes
only to gain a file that it mentions.
"""

from collections import Counter
from typing import NamedTuple

import msgspec
from msgspec import UNSET, Raw
from msgspec.structs import replace

from chatkeep.formats.drafts import Draft, split_list
from chatkeep.formats.imports import (
    CheckedSession,
    check_session,
    differs_only_in_files,
    has_mention,
    has_more_files,
    is_same_entry,
)
from chatkeep.formats.inline_files import named_ids_in
from chatkeep.formats.message import INSTRUCTION_ROLES
from chatkeep.history.accounts.ownership import ensure_owner, select_sessions, session_not_found, set_columns
from chatkeep.history.checkpoints.importing import StateDiffers, import_state, newest_checkpoint_id
from chatkeep.history.checkpoints.rows import find_thread
from chatkeep.history.files.uses import add_uses, add_uses_of
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.history.messages.appending import number_entry, rewrite_entry
from chatkeep.history.messages.tree import Node, check_named_bytes, last_living, move_head, select_by_id, weigh_by_id
from chatkeep.history.sessions.lifecycle import insert_session
from chatkeep.history.sessions.rows import ROW_COLUMNS, SessionRow, decode_metadata, encode_metadata, save_branch
from chatkeep.history.sessions.source_labels import columns_to_follow, own_labels_of_copy
from chatkeep.history.sessions.summaries import find_summary, store_summary
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner, Scope
from chatkeep.model.entries import decode_entry
from chatkeep.model.errors import Conflict, InvalidRequest, LimitExceeded
from chatkeep.model.transfer import DERIVED_ID_PREFIX, SOURCE_ID_KEY, SOURCE_KEY, Import, Match, Outcome, Resume
from chatkeep.sharing import in_thread
from chatkeep.storage import Database, Row, Transaction

_MOST_NAMESAKES = 100
_SECONDS = len("2026-01-01T12:00:00")
_METRIC_ROW_BYTES = 256
_STATE_DIFFERS = "Its messages were imported, but not its graph's state, which disagrees with what is stored here."
_encode = msgspec.json.Encoder().encode


_SourceKey = tuple[str | None, str | None]


class _Known(NamedTuple):
    position: int
    is_deleted: bool
    differs: bool = False
    has_other_words: bool = False  # It is the user's, and differs in more than its files.
    has_other_time: bool = False
    named: bytes = b""  # Its message, if that names files.
    lacking_files: bytes = b""  # Its entry, if that only mentions files which the import has.


async def import_sessions(
    db: Database, owner: Owner, request: Import, idempotency_key: str | None = None
) -> list[Outcome]:
    """One outcome for each session sent. A session that fails stores nothing, and stops no other."""
    parts = await in_thread(_check_all, request.sessions)
    if any(isinstance(part, CheckedSession) and part.given.has_private_data for part in parts):
        owner.require(Scope.PRIVATE, "Importing private_metadata or a graph's state")
    if request.dry_run:
        async with db.reading() as tx:
            return await _Batch(tx, owner, None).run(parts)

    async def perform(tx: Transaction) -> tuple[list[Outcome], Receipt]:
        owner_id = await ensure_owner(tx, owner)
        outcomes = await _Batch(tx, owner, owner_id).run(parts)
        # Ids, and errors that name a field, are the caller's text.
        return outcomes, [
            replace(outcome, id=None) if isinstance(part, CheckedSession) else None
            for part, outcome in zip(parts, outcomes, strict=True)
        ]

    async def replay(tx: Transaction, receipt: Receipt) -> list[Outcome]:
        outcomes = [
            part if isinstance(part, Outcome) else msgspec.convert(kept, Outcome)
            for part, kept in zip(parts, receipt, strict=True)
        ]
        for outcome in outcomes:
            if outcome.resume:
                rows = await select_sessions(tx, owner, "id", "AND number = $3", outcome.resume.number)
                if not rows:
                    raise session_not_found()
                outcome.id = rows[0][0]
        return outcomes

    return await write_once(db, owner, idempotency_key, ("import", request), perform, replay, may_be_first=True)


def _check_all(sessions: Raw) -> list[CheckedSession | Outcome]:
    parts: list[CheckedSession | Outcome] = []
    items = 0
    for raw in split_list(sessions, "sessions"):
        try:
            parts.append(part := check_session(raw))
            items += len(part.drafts) + len(part.given.metrics) + len(part.given.pieces) + len(part.given.checkpoints)
        except InvalidRequest as error:
            parts.append(Outcome("failed", error=error.message))
        if items > limits.ITEMS_PER_IMPORT:
            raise LimitExceeded(
                f"An import takes up to {limits.ITEMS_PER_IMPORT} entries and other records. Send them in parts.",
                "sessions",
            )
    return parts


class _Batch:
    """One transaction's work. Without an `owner_id` it is a dry run, which only reads."""

    def __init__(self, tx: Transaction, owner: Owner, owner_id: int | None) -> None:
        self._tx = tx
        self._owner = owner
        self._owner_id = owner_id
        self._now = times.now()
        self._compared_bytes = 0
        self._free_ids: set[str] = set()
        self._by_source: dict[_SourceKey, list[str]] = {}
        self._rows: list[Row] = []  # Messages wait here, so that many sessions share one statement.

    async def run(self, parts: list[CheckedSession | Outcome]) -> list[Outcome]:
        ids = [part.given.id for part in parts if isinstance(part, CheckedSession)]
        taken = await select_sessions(self._tx, self._owner, "id", "AND id = ANY($3)", ids)
        self._free_ids = set(ids) - {row[0] for row in taken}
        await self._look_up_sources([part for part in parts if isinstance(part, CheckedSession)])
        outcomes = [part if isinstance(part, Outcome) else await self._attempt(part) for part in parts]
        await self._flush()
        return outcomes

    async def _look_up_sources(self, parts: list[CheckedSession]) -> None:
        """A session's id depends on its opening message, which may read differently in a later export."""
        parts = [part for part in parts if part.given.match == "source" and part.given.resume is None]
        timed = [part.created_at for part in parts if part.created_at]
        untimed = [encode_metadata(_origin(part.given.metadata or {})) for part in parts if not part.created_at]
        untimed += [encode_metadata(part.given.metadata) for part in parts if not part.created_at]
        for column, values in (("created_at", timed), ("metadata", untimed)):
            condition = f"AND {column} = ANY($3) LIMIT {limits.ITEMS_PER_IMPORT}"
            rows = (
                await select_sessions(self._tx, self._owner, "id, title, metadata", condition, values) if values else []
            )
            for session_id, title, metadata in rows:
                key = _source_key(decode_metadata(metadata), title)
                if session_id.startswith(f"{key[0]}-"):  # A fork has the same metadata.
                    self._by_source.setdefault(key, []).append(session_id)

    async def _attempt(self, part: CheckedSession) -> Outcome:
        while True:
            try:
                return await self._import(part)
            except Conflict:
                continue  # Another writer made the session first, so look again.
            except InvalidRequest as error:  # These are all raised before the first write.
                return Outcome("failed", error=error.message)

    async def _import(self, part: CheckedSession) -> Outcome:
        given = part.given
        session_id, session, known = await self._find(part)
        new = [draft for draft in part.drafts if draft.entry.id not in known]
        if part.wholes:
            new = [draft for draft in new if part.wholes.get(draft.entry.id) not in known]
        if self._owner_id is not None or given.resume is None:  # A dry run has not stored the earlier parts.
            _check_links(part, new, known)
        if (session.last_seq if session else 0) + len(new) > limits.MESSAGES_PER_SESSION:
            raise LimitExceeded(f"A session holds up to {limits.MESSAGES_PER_SESSION} messages.")
        state = replace(given.resume) if given.resume else Resume(None, None, session is None, False)
        metrics = await self._new_metrics(part, None if state.is_new else session, known)
        diagram = given.diagram if given.diagram and not await self._has_diagram(session) else None
        has_gained = session is not None and await self._add_files(session, part, known)
        state.has_added = state.has_added or bool(new or metrics or diagram)
        if session is not None and (columns := await columns_to_follow(self._tx, session, part)):
            state.has_new_labels = "title" in columns or "archived" in columns
            if self._owner_id is not None:
                session = await set_columns(self._tx, self._owner, session.number, columns)
        if self._owner_id is not None and (session is None or state.has_added):
            session = session or await self._create(part, session_id, self._owner_id)
            await self._add_entries(session, part, new, known, state)
            await self._add_records(session, metrics, diagram)
        elif session is not None:
            state.head = session.head if _head_may_move(session, part, state) else None
        if session is not None and (given.summary or given.pieces or given.checkpoints):
            state.has_added = await self._add_summary_and_state(session, part, state) or state.has_added
        state.has_new_files = state.has_new_files or has_gained
        state.number = session.number if session else None
        error = _STATE_DIFFERS if state.state_differs else None
        differing = sum(one.differs for one in known.values())
        if state.is_new:
            return Outcome("created", session_id, len(new), differing, error, state)
        is_updated = state.has_added or state.has_new_labels or state.has_new_files
        return Outcome("updated" if is_updated else "unchanged", session_id, len(new), differing, error, state)

    async def _find(self, part: CheckedSession) -> tuple[str, SessionRow | None, dict[str, _Known]]:
        """The session that is this same chat, or else the first of `id`, `id~2`, `id~3`... that is free."""
        given = part.given
        if given.resume is not None:
            session = await self._select("number", given.resume.number)
            if session is None and self._owner_id is not None:
                raise InvalidRequest("The session was deleted while it was being imported.")
            return (session.id, session, await self._find_known(session, part)) if session else (given.id, None, {})
        if given.id in self._free_ids:
            self._free_ids.remove(given.id)
            return await self._find_by_source(part) or (given.id, None, {})
        for attempt in range(1, _MOST_NAMESAKES + 1):
            suffix = f"~{attempt}" if attempt > 1 else ""
            session_id = given.id[: limits.ID_CHARACTERS - len(suffix)] + suffix
            if (session := await self._select("id", session_id)) is None:
                return await self._find_by_source(part) or (session_id, None, {})
            known = await self._find_known(session, part)
            if _is_same_chat(session, part, known):
                return session_id, session, known
        raise LimitExceeded(f"{_MOST_NAMESAKES} different chats have this id already. Give this one another.")

    async def _find_by_source(self, part: CheckedSession) -> tuple[str, SessionRow, dict[str, _Known]] | None:
        if part.given.match != "source":
            return None
        for session_id in self._by_source.get(_source_key(part.given.metadata or {}, part.given.title), [])[
            :_MOST_NAMESAKES
        ]:
            if session := await self._select("id", session_id):
                known = await self._find_known(session, part)
                spoken = (draft.entry.id for draft in part.drafts if draft.role not in INSTRUCTION_ROLES)
                opening = next((known[entry_id] for entry_id in spoken if entry_id in known), None)
                if opening and not opening.has_other_time and _is_same_chat(session, part, known):
                    return session_id, session, known
        return None

    async def _select(self, column: str, value: object) -> SessionRow | None:
        lock = "" if self._owner_id is None else " FOR UPDATE"
        rows = await select_sessions(self._tx, self._owner, ROW_COLUMNS, f"AND {column} = $3{lock}", value)
        return SessionRow(*rows[0]) if rows else None

    async def _find_known(self, session: SessionRow, part: CheckedSession) -> dict[str, _Known]:
        """What the session has of the messages that the part holds or refers to."""
        await self._flush()
        messages = {draft.entry.id: draft for draft in part.drafts}
        named = {part.given.head_id, *(draft.entry.parent_id for draft in part.drafts)}
        named.add(part.given.summary.through_id if part.given.summary else None)
        named.update(part.wholes.values())
        named.update(metric.message_id for metric in part.given.metrics)
        ids = [one for one in named.union(messages) if isinstance(one, str)]
        self._count_compared(await weigh_by_id(self._tx, session, messages))
        rows = [
            *await select_by_id(self._tx, session, "id, position, role, entry", messages),
            *await select_by_id(self._tx, session, "id, position, role, NULL", set(ids) - messages.keys()),
        ]
        return {
            id_: _compare(position, role, entry, messages[id_], part.given.match)
            if entry
            else _Known(position, role is None)
            for id_, position, role, entry in rows
        }

    def _count_compared(self, size: int) -> None:
        self._compared_bytes += size
        check_named_bytes(self._compared_bytes // 2)  # A chat may be compared with a namesake before it finds its own.

    async def _create(self, part: CheckedSession, session_id: str, owner_id: int) -> SessionRow:
        session = await insert_session(self._tx, owner_id, replace(part.labels, id=session_id), has_own_title=False)
        flags: dict[str, object] = {name: True for name in ("pinned", "archived") if getattr(part.given, name)}
        if flags := flags | own_labels_of_copy(part):
            session = await set_columns(self._tx, self._owner, session.number, flags)
        session.updated_at = max(session.updated_at, part.updated_at or "")
        return session

    async def _add_entries(
        self, session: SessionRow, part: CheckedSession, new: list[Draft], known: dict[str, _Known], state: Resume
    ) -> None:
        head_may_move = is_head_imported = _head_may_move(session, part, state)
        added: dict[str, Draft] = {draft.entry.id: draft for draft in new}
        positions = {message_id: session.end + at for at, message_id in enumerate(added, start=1)}

        async def locate(message_id: str | None) -> Node | None:
            if message_id is None:
                return None
            if message_id in positions:
                return Node(positions[message_id], message_id)
            position, is_deleted, *_ = known[message_id]
            return await last_living(self._tx, session, position) if is_deleted else Node(position, message_id)

        head_id = part.given.head_id
        if head_id is UNSET:
            head_id = part.drafts[-1].entry.id if part.drafts else session.head_id
            head_may_move = head_may_move and bool(part.drafts)
        # The new entries on the way to the new head, from it upwards. Nearly always they hang from the old head.
        path, top = [], head_id
        while top in added:
            path.append(added[top])
            top = added[top].entry.parent_id
        extends_head = head_may_move and top == session.head_id
        current = {draft.entry.id for draft in path} if extends_head else set()

        for draft in new:
            parent, parent_id = await locate(draft.entry.parent_id) or (None, None)
            is_current = draft.entry.id in current
            entry = number_entry(session, draft, parent_id, self._now, is_current)
            place = session.head if is_current else None
            row = (session.end, place, session.owner, session.number, parent, draft.entry.id, draft.role, entry)
            self._rows.append(row)
        await add_uses_of(self._tx, session, new)
        if head_may_move and not extends_head:
            await self._flush()
            await move_head(self._tx, session, await locate(head_id))
        state.head = session.head if is_head_imported else None
        await save_branch(self._tx, session)

    async def _add_files(self, session: SessionRow, part: CheckedSession, known: dict[str, _Known]) -> bool:
        """Make stored messages hold the files that have arrived since. Return whether any message changes."""
        gaining = [
            (one, draft)
            for draft in part.drafts
            if (one := known.get(draft.entry.id)) and one.lacking_files
            if not session.has_checkpoints and one.position != session.reply  # Those are not an import's to change.
        ]
        if self._owner_id is not None:
            await add_uses(self._tx, session, [(id_, one.named) for id_, one in known.items() if one.named], {})
            for one, draft in gaining:
                await rewrite_entry(self._tx, session, one.position, one.lacking_files, draft)
            if gaining:
                await save_branch(self._tx, session)
        return bool(gaining)

    async def _new_metrics(
        self, part: CheckedSession, session: SessionRow | None, known: dict[str, _Known]
    ) -> list[Row]:
        """A metric has no id that travels, so it is told by its values and its time."""
        if not part.given.metrics:
            return []
        stored: Counter[Row] = Counter()
        if session is not None and session.latest_metric is not None:
            of_times = "FROM metrics WHERE owner = $1 AND session = $2 AND created_at = ANY($3)"
            args = (session.owner, session.number, [stamp for stamp in part.metric_times if stamp])
            [(size,)] = await self._tx.fetch(f"SELECT sum(length(data) + {_METRIC_ROW_BYTES}) {of_times}", *args)
            self._count_compared(size or 0)
            rows = await self._tx.fetch(f"SELECT type, data, message_id, run_id, created_at {of_times}", *args)
            stored.update(tuple(row) for row in rows)
        living = {draft.entry.id for draft in part.drafts}.union(known, [None])
        living -= {message_id for message_id, one in known.items() if one.is_deleted}
        new: list[Row] = []
        for metric, stamp in zip(part.given.metrics, part.metric_times, strict=True):
            row = (metric.type, bytes(metric.data), metric.message_id, metric.run_id, stamp or self._now)
            stored[row] -= 1
            if stored[row] < 0 and metric.message_id in living:
                new.append(row)
        return new

    async def _has_diagram(self, session: SessionRow | None) -> bool:
        sql = "SELECT 1 FROM diagrams WHERE owner = $1 AND session = $2"
        return session is not None and bool(await self._tx.fetch(sql, session.owner, session.number))

    async def _add_records(self, session: SessionRow, metrics: list[Row], diagram: object) -> None:
        this = (session.owner, session.number)
        if metrics:
            await self._tx.execute_many(
                "INSERT INTO metrics (owner, session, type, data, message_id, run_id, created_at) "
                "VALUES ($1, $2, $3, $4, $5, $6, $7)",
                [(*this, *metric) for metric in metrics],
            )
            await self._tx.execute(
                "UPDATE sessions SET latest_metric = (SELECT max(id) FROM metrics WHERE owner = $1 AND session = $2) "
                "WHERE owner = $1 AND number = $2",
                *this,
            )
        if diagram is not None:
            sql = "INSERT INTO diagrams (owner, session, diagram) VALUES ($1, $2, $3)"
            await self._tx.execute(sql, *this, _encode(diagram))

    async def _add_summary_and_state(self, session: SessionRow, part: CheckedSession, state: Resume) -> bool:
        """Return whether either had anything new."""
        await self._flush()
        tx, given, is_dry_run = self._tx, part.given, self._owner_id is None
        thread = await find_thread(tx, self._owner, session.number, lock=not is_dry_run)
        # A summary from elsewhere may quote a message that was deleted here.
        summary = None if thread.edits or await find_summary(tx, session) else given.summary
        if is_dry_run:
            newest = await newest_checkpoint_id(tx, thread)
            return bool(summary) or any(one.id > newest and not one.namespace for one in given.checkpoints)
        if summary:
            await store_summary(tx, thread.session, summary, part.summary_time or self._now)
        if (given.pieces or given.checkpoints) and not state.state_differs:
            try:
                return await import_state(tx, thread, given.pieces, given.checkpoints, part.piece_files) or bool(
                    summary
                )
            except StateDiffers:
                state.state_differs = True
        return bool(summary)

    async def _flush(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            await self._tx.execute_many(
                "INSERT INTO messages (position, place, owner, session, parent, id, role, entry) "
                "VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
                rows,
            )


def _origin(metadata: dict[str, str]) -> dict[str, str]:
    return {key: metadata[key] for key in (SOURCE_KEY, SOURCE_ID_KEY) if key in metadata}


def _source_key(metadata: dict[str, str], title: str | None) -> _SourceKey:
    return metadata.get(SOURCE_KEY), metadata.get(SOURCE_ID_KEY, title)


def _compare(position: int, role: str | None, entry: bytes, draft: Draft, match: Match) -> _Known:
    stored, sent = decode_entry(entry), draft.entry
    named = bytes(stored.message) if named_ids_in(bytes(stored.message)) else b""
    differs, lacking_files = not is_same_entry(stored, sent), b""
    if differs and match != "start":
        gains = has_more_files(sent, stored)
        differs = not gains and not has_more_files(stored, sent)
        lacking_files = entry if gains and has_mention(stored) else b""  # Without one, someone took the file out here.
    has_other_words = differs and draft.role == "user" and not differs_only_in_files(stored, sent)
    has_other_time = not sent.time_is_estimated and sent.created_at[:_SECONDS] != stored.created_at[:_SECONDS]
    return _Known(position, role is None, differs, has_other_words, has_other_time, named, lacking_files)


def _is_same_chat(session: SessionRow, part: CheckedSession, known: dict[str, _Known]) -> bool:
    if part.given.match in ("id", "source"):
        # Programs rewrite replies between exports, say to redact a result, but not questions.
        return not any(one.has_other_words for one in known.values())
    if part.drafts and session.last_seq:
        first = known.get(part.drafts[0].entry.id)
        if first is None or first.differs:
            return False
    elif part.created_at is None:  # Nothing ties the two together, unless neither has anything.
        return not (part.drafts or session.last_seq)
    if part.given.match == "messages":
        return not any(one.differs for one in known.values())
    return part.created_at in (None, session.created_at)


def _check_links(part: CheckedSession, new: list[Draft], known: dict[str, _Known]) -> None:
    seen: set[object] = {None, UNSET, *known}
    for draft in new:
        if draft.entry.parent_id not in seen:
            raise InvalidRequest(f"entries[{part.drafts.index(draft)}].parent_id names no earlier entry.")
        seen.add(draft.entry.id)
    if part.given.head_id not in seen:
        raise InvalidRequest("head_id names no entry.")
    if part.given.summary and part.given.summary.through_id not in seen:
        raise InvalidRequest("summary.through_id names no entry.")


def _head_may_move(session: SessionRow, part: CheckedSession, state: Resume) -> bool:
    """Only from a message that came by import: any other shows that the conversation went on here."""
    if session.head_id is None or session.head == state.head:
        return True
    if part.given.match != "start" and session.head_id.startswith(DERIVED_ID_PREFIX):
        return True
    return any(draft.entry.id == session.head_id for draft in part.drafts)
