"""Keeping a session's transcript in step with its graph.

The transcript only gains: a message that the graph trims stays in it. A message that the graph rewrites
under the same id is replaced in place, and a run from an earlier checkpoint starts a branch.
"""

from collections import defaultdict, deque
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from chatkeep.formats.drafts import Draft, to_draft
from chatkeep.formats.registry import decode
from chatkeep.history.checkpoints.loading import load_ancestors
from chatkeep.history.checkpoints.message_versions import PIECE_JSON, REPEAT_MARK, select_pieces
from chatkeep.history.checkpoints.rows import Budget, Thread, writes_of
from chatkeep.history.messages.appending import extend_branch
from chatkeep.history.messages.tree import (
    Node,
    fetch_entries,
    last_living,
    move_head,
    replace_message,
    select_by_id,
    tip_of,
    trace_branch,
)
from chatkeep.history.sessions.summaries import forget_summary_of, store_summary
from chatkeep.model import limits, times
from chatkeep.model.checkpoints import (
    MOST_PIECES_REFERRED_TO,
    OCCURRENCE_MARK,
    NewCheckpoint,
    Piece,
    State,
    Value,
    numbers_in,
)
from chatkeep.model.context import NewSummary
from chatkeep.model.entries import Entry, decode_entry
from chatkeep.model.errors import InvalidRequest, LimitExceeded
from chatkeep.storage import Transaction

_FEW_MESSAGES = 8
_MOST_REPEATS = 200_000
_LEAST_COST_OF_REPEAT = limits.BODY_BYTES // limits.MESSAGES_PER_APPEND


class Parent(NamedTuple):
    id: str
    tip_seq: int  # The transcript's head as of that checkpoint, or 0.
    state: State


class _Piece(NamedTuple):
    position: int
    message_id: str
    is_anonymous: bool
    held_by: int | None
    is_live: bool
    body: bytes | None  # If it came with the row.


class _Placed(NamedTuple):
    position: int
    parent: int | None
    is_current: bool
    is_live: bool


async def sync_transcript(
    tx: Transaction, thread: Thread, new: NewCheckpoint, state: State, parent: Parent | None
) -> None:
    """Bring the transcript up to a new checkpoint of the graph itself. The caller saves `thread`."""
    session = thread.session
    has_travelled = parent is not None and parent.id != thread.synced
    if parent is not None:
        await _return_to(tx, thread, parent.tip_seq, has_travelled)
    arrivals = await _find_arrivals(tx, thread, new, state, parent, has_travelled)
    if arrivals:
        body = "body" if len(arrivals) <= _FEW_MESSAGES else "NULL"
        columns = f"position, message_id, is_anonymous, held_by, length(digest) > 0, {body}"
        rows = await select_pieces(tx, session, columns, {number for number, _ in arrivals})
        pieces = {row[0] - session.origin: _Piece(*row) for row in rows}
        # A parent that is gone may have held these messages long before this checkpoint.
        time_is_estimated = parent is None and (new.parent_id is not None or new.has_lost_past)
        sync = _TranscriptSync(tx, thread, new, time_is_estimated)
        await sync.look_up([piece.message_id for piece in pieces.values()])
        for number, is_added in arrivals:
            if number in pieces and pieces[number].is_live:
                await sync.place(pieces[number], is_added)
        await sync.settle_summary(None)


async def _return_to(tx: Transaction, thread: Thread, tip_seq: int, has_travelled: bool) -> None:
    session = thread.session
    branch = await trace_branch(tx, session, session.origin + tip_seq if tip_seq else None)
    if not has_travelled and not branch.detour:
        return  # What was appended through other APIs since then stays on the branch.
    await move_head(tx, session, await tip_of(tx, session, branch))


async def _find_arrivals(
    tx: Transaction, thread: Thread, new: NewCheckpoint, state: State, parent: Parent | None, has_travelled: bool
) -> list[tuple[int, bool]]:
    """The pieces to look at, in order, each with whether this checkpoint is known to have added it."""
    channel = new.transcript_channel
    if channel is None or not (new.changes_transcript or has_travelled or parent is None):
        return []
    if channel not in state.values:
        found = await _find_in_writes(tx, thread, channel, parent, has_travelled) if parent else []
        return [(number, is_added) for number, is_added in found if new.changes_transcript or not is_added]
    now = _numbers_of([state.values[channel]])
    if parent is None or channel not in parent.state.values:
        return [(number, False) for number in now]
    earlier = _numbers_of([parent.state.values[channel]])
    if not has_travelled and now[: len(earlier)] == earlier:
        return [(number, True) for number in now[len(earlier) :]]
    are_added = await _compare(tx, thread, earlier, now)
    # On another branch, an entry may hold another version.
    # The message after a new one shows where a summary ends.
    follow_added = [False, *are_added]
    return [
        (number, is_added)
        for number, is_added, follows_added in zip(now, are_added, follow_added, strict=False)
        if is_added or follows_added or has_travelled
    ]


async def _find_in_writes(
    tx: Transaction, thread: Thread, channel: str, parent: Parent, has_travelled: bool
) -> list[tuple[int, bool]]:
    """What a delta channel gained is in its parent's writes."""
    if not has_travelled:
        writes = (await writes_of(tx, thread, "", [parent.id], Budget()))[parent.id]
        return [(n, True) for n in _numbers_of([write.value for write in writes if write.channel == channel])]
    arrivals: list[tuple[int, bool]] = []
    for ancestor in reversed(await load_ancestors(tx, thread, "", parent.id, {channel})):
        arrivals += [(n, False) for n in _numbers_of(list(ancestor.values.values()))]
        arrivals += [(n, ancestor.id == parent.id) for n in _numbers_of([write.value for write in ancestor.writes])]
        if len(arrivals) > MOST_PIECES_REFERRED_TO:
            raise _too_many_repeats()
    return arrivals


def _numbers_of(values: list[Value]) -> list[int]:
    """Naming a run of pieces again takes a few bytes, and placing each of them again takes far more."""
    spans = [span for value in values for span in value.message_ranges()]
    named = sum(map(len, spans))
    if len(spans) > 1 and named > _MOST_REPEATS and named - sum(1 for _ in numbers_in(spans)) > _MOST_REPEATS:
        raise _too_many_repeats()
    return list(chain.from_iterable(spans))


def _too_many_repeats() -> LimitExceeded:
    return LimitExceeded("A checkpoint repeats the same messages too many times.", "checkpoint")


async def _compare(tx: Transaction, thread: Thread, earlier: list[int], now: list[int]) -> list[bool]:
    """Which of `now` are new. Trimming renumbers equal messages that have no id, so their order has to tell."""
    rows = await select_pieces(tx, thread.session, "position, message_id, is_anonymous", {*earlier, *now})
    hashes = {row[0] - thread.session.origin: row[1].rpartition(OCCURRENCE_MARK)[0] for row in rows if row[2]}
    places: defaultdict[int | str, deque[int]] = defaultdict(deque)
    for place, number in enumerate(earlier):
        places[hashes.get(number, number)].append(place)
    are_added, reached = [], -1
    for number in now:
        candidates = places[hashes.get(number, number)]
        while number in hashes and candidates and candidates[0] < reached:
            candidates.popleft()
        are_added.append(not candidates)
        if candidates:
            reached = max(reached, candidates.popleft())
    return are_added


class _TranscriptSync:
    def __init__(self, tx: Transaction, thread: Thread, checkpoint: NewCheckpoint, time_is_estimated: bool) -> None:
        self._tx = tx
        self._session = thread.session
        self._checkpoint = checkpoint
        self._time_is_estimated = time_is_estimated
        self._entries: dict[str, _Placed] = {}
        self._changed_ids: set[str] = set()
        self._drafted: set[int] = set()
        self._repeated_bytes = 0
        self._summary: tuple[str, int] | None = None  # Its text and its parent, until its reach is known.

    async def look_up(self, ids: list[str]) -> None:
        columns = "id, position, parent, place IS NOT NULL, role IS NOT NULL"
        rows = await select_by_id(self._tx, self._session, columns, ids)
        self._entries.update((row[0], _Placed(*row[1:])) for row in rows)

    async def place(self, piece: _Piece, is_added: bool) -> None:
        entry = self._entries.get(piece.message_id)
        await self.settle_summary(entry)
        if entry is None:
            if await self._append(piece, piece.message_id):
                await self._hand_over(piece, self._session.end)
        elif await self._rejoin(piece.message_id) or (entry.is_current and not (piece.is_anonymous and is_added)):
            if piece.held_by != entry.position or piece.message_id in self._changed_ids:
                await self._replace(piece, entry.position)
        elif is_added:  # It was said before, somewhere else in the tree, and an entry has only one place.
            repeat_id = f"{piece.message_id}{REPEAT_MARK}{(self._session.head or 0) % 10**8}"
            await self.look_up([repeat_id])
            if repeat_id not in self._entries:
                await self._append(piece, repeat_id)
            else:
                await self._rejoin(repeat_id)

    async def settle_summary(self, first_kept: _Placed | None) -> None:
        """Make a summary that the graph just wrote the session's, in place of all before the first message it kept."""
        if self._summary is None:
            return
        (text, parent), self._summary = self._summary, None
        through = first_kept.parent if first_kept and first_kept.is_current else parent
        if through and (last := await last_living(self._tx, self._session, through)):
            await store_summary(self._tx, self._session, NewSummary(text, last.id), times.now())

    async def _rejoin(self, entry_id: str) -> bool:
        """Step onto an entry that an earlier run left just under the head."""
        entry = self._entries[entry_id]
        if entry.is_current or not entry.is_live or entry.parent != self._session.head:
            return False
        await move_head(self._tx, self._session, Node(entry.position, entry_id))
        self._entries[entry_id] = entry._replace(is_current=True)
        return True

    async def _append(self, piece: _Piece, entry_id: str) -> bool:
        draft = await self._draft(piece, entry_id)
        if draft is not None:
            parent = self._session.head
            await extend_branch(self._tx, self._session, [draft], "", {})
            self._entries[entry_id] = _Placed(self._session.end, parent, True, True)
            if parent and draft.role == "custom" and (message := decode(draft.entry)[0]).is_summary and message.text:
                self._summary = (message.text, parent)
        return draft is not None

    async def _replace(self, piece: _Piece, position: int) -> None:
        session = self._session
        draft = await self._draft(piece, piece.message_id)
        if draft is None:
            return
        [older] = await fetch_entries(self._tx, session, [position])
        # An entry that no piece points to came through another API, and stays as it was written.
        if await self._tx.execute(
            "UPDATE pieces SET body = $5, held_by = NULL "
            "WHERE owner = $1 AND session = $2 AND message_id = $3 AND held_by = $4",
            session.owner,
            session.number,
            piece.message_id,
            position,
            older,
        ):
            await forget_summary_of(self._tx, session, position)
            draft.entry = replace(decode_entry(older), message=draft.entry.message, format=draft.entry.format)
            await replace_message(self._tx, session, position, older, draft)
            await self._hand_over(piece, position)

    async def _hand_over(self, piece: _Piece, position: int) -> None:
        await self._tx.apply(
            "UPDATE pieces SET body = NULL, held_by = $3 WHERE owner = $1 AND position = $2",
            self._session.owner,
            piece.position,
            position,
        )
        self._changed_ids.add(piece.message_id)

    async def _draft(self, piece: _Piece, entry_id: str) -> Draft | None:
        """None for a piece that is no message: a graph may keep anything in its list."""
        sql = f"SELECT {PIECE_JSON} FROM pieces WHERE owner = $1 AND position = $2"
        body = piece.body or (await self._tx.fetch(sql, self._session.owner, piece.position))[0][0]
        stored = msgspec.json.decode(body, type=Piece)
        if piece.position in self._drafted:  # Naming a piece again takes a few bytes, and copying it takes far more.
            self._repeated_bytes += max(len(stored.message), _LEAST_COST_OF_REPEAT)
            if self._repeated_bytes > limits.BODY_BYTES:
                raise _too_many_repeats()
        self._drafted.add(piece.position)
        if stored.format == "blob" or stored.format == "removal":
            return None
        entry = Entry(
            entry_id,
            0,
            None,
            times.to_stamp(self._checkpoint.created_at, "created_at"),
            message=stored.message,
            format=stored.format,
            run_id=None if self._time_is_estimated else self._checkpoint.run_id,
            time_is_estimated=self._time_is_estimated,
        )
        try:
            return to_draft(entry)
        except InvalidRequest:
            return None
