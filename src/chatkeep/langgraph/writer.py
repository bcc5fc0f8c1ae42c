"""Sending a thread's updates, and remembering enough about it to send each message only once."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from langgraph.checkpoint.serde.base import SerializerProtocol

from chatkeep.api import checkpoints
from chatkeep.client.caller import Caller
from chatkeep.langgraph.serializer import EMPTY_LIST
from chatkeep.langgraph.values import Known, Packer
from chatkeep.model import limits
from chatkeep.model.checkpoints import CheckpointUpdate, Epoch, Loaded, NewPiece, Numbered, Value
from chatkeep.model.errors import Gone, StalePieces
from chatkeep.model.names import new_id

_log = logging.getLogger("chatkeep")

_MOST_THREADS = 50_000
_MOST_KNOWN_PIECES = 200_000
_MOST_RUNS = 50_000
_BYTES_PER_REQUEST = 12 * limits.MIB

ThreadKey = tuple[str | None, str]  # A user, and a thread's id.


class Start(NamedTuple):
    """The checkpoint that a run began from, with those of its values that are nothing but a list of messages."""

    epoch: Epoch
    checkpoint_id: str
    lists: dict[str, Value]


@dataclass(slots=True)
class Run:
    """A run writes only to the session that it began in, even if a new thread has since taken the id."""

    session: int | None
    start: Start | None = None
    is_dropped: bool = False
    opening: str = field(default_factory=lambda: new_id("run"))  # Stands for the session until that is known.


class ThreadWriter:
    """Forgetting costs only time: the store recognises a piece that it is sent again."""

    def __init__(self, cuts_messages: bool) -> None:
        self._cuts_messages = cuts_messages
        self._lock = threading.Lock()
        self._epochs: OrderedDict[ThreadKey, Epoch] = OrderedDict()
        self._known: OrderedDict[tuple[ThreadKey, Epoch], Known] = OrderedDict()
        self._known_pieces = 0
        self._runs: OrderedDict[tuple[ThreadKey, Hashable], Run] = OrderedDict()

    def learn(self, thread: ThreadKey, epoch: Epoch, pieces: Known, *, afresh: bool = False) -> None:
        with self._lock:
            self._epochs.pop(thread, None)
            self._epochs[thread] = epoch
            known = self._known.pop((thread, epoch), {})
            self._known_pieces -= len(known) + bool(known)
            if afresh:
                known = pieces
            else:
                known.update(pieces)
            if known:
                self._known[thread, epoch] = known
                self._known_pieces += len(known) + 1
            while self._known_pieces > _MOST_KNOWN_PIECES and len(self._known) > 1:
                self._known_pieces -= len(self._known.popitem(last=False)[1]) + 1
            if len(self._epochs) > _MOST_THREADS:
                self._epochs.popitem(last=False)

    def knows(self, thread: ThreadKey, epoch: Epoch) -> bool:
        return self._epochs.get(thread) == epoch and (thread, epoch) in self._known

    def begin_run(self, thread: ThreadKey, run_key: Hashable, loaded: Loaded | None) -> None:
        run = Run(None)
        if loaded is not None:
            run.session = loaded.epoch.session
            if first := loaded.checkpoint:
                lists = {name: one for name, one in first.state.values.items() if (one.type, one.data) == EMPTY_LIST}
                run.start = Start(loaded.epoch, first.id, lists)
        with self._lock:
            self._runs.pop((thread, run_key), None)
            self._runs[thread, run_key] = run
            if len(self._runs) > _MOST_RUNS:
                self._runs.popitem(last=False)

    async def save(
        self,
        caller: Caller,
        thread_id: str,
        serde: SerializerProtocol,
        build: Callable[[Packer, Start | None], CheckpointUpdate],
        *,
        run_key: Hashable,
        starts_thread: bool,
    ) -> None:
        """An update from a run whose thread has been deleted is dropped, as if it had come just before that."""
        thread = (caller.user, thread_id)
        run = self._find_run(thread, run_key)
        while not run.is_dropped:
            epoch = self._epoch_for(thread, run)
            packer = Packer(serde, self._known.get((thread, epoch), {}) if epoch else {}, self._cuts_messages)
            update = build(packer, run.start if run.start and run.start.epoch == epoch else None)
            update.epoch, update.pieces = epoch, _first_batch(packer.pieces)
            update.opening = None if epoch else run.opening
            is_whole = len(update.pieces) == len(packer.pieces)
            try:
                numbered = await _send(caller, thread_id, update if is_whole else _pieces_only(update))
            except StalePieces:
                assert epoch is not None
                self.learn(thread, Epoch(epoch.session, None), {})
                continue
            except Gone:
                if starts_thread and epoch is not None:
                    run.session = None
                    continue
                _log.warning("A run's checkpoint was not stored, because its thread or its parent had been deleted.")
                run.is_dropped = True
                return
            run.session = numbered.epoch.session
            self.learn(thread, numbered.epoch, dict(zip(packer.provisional, numbered.numbers, strict=False)))
            if is_whole:
                return

    def _find_run(self, thread: ThreadKey, run_key: Hashable) -> Run:
        """An update from outside any run, such as `update_state`'s, goes to the session that was last seen."""
        with self._lock:
            if (thread, run_key) in self._runs:
                self._runs.move_to_end((thread, run_key))
                return self._runs[thread, run_key]
            epoch = self._epochs.get(thread)
            return Run(epoch.session if epoch else None)

    def _epoch_for(self, thread: ThreadKey, run: Run) -> Epoch | None:
        if run.session is None:
            return None
        epoch = self._epochs.get(thread)
        return epoch if epoch and epoch.session == run.session else Epoch(run.session, None)


async def _send(caller: Caller, thread_id: str, update: CheckpointUpdate) -> Numbered:
    body = msgspec.json.encode(update)
    return msgspec.json.decode(
        await caller.send(checkpoints.save_checkpoint, {"session_id": thread_id}, body=body, is_repeatable=True),
        type=Numbered,
    )


def _first_batch(pieces: list[NewPiece]) -> list[NewPiece]:
    """As many as fit one request. A long history goes ahead of its checkpoint, a batch at a time."""
    size = 0
    for count, piece in enumerate(pieces):
        size += len(piece.message)
        if count and (count == limits.MESSAGES_PER_APPEND or size > _BYTES_PER_REQUEST):
            return pieces[:count]
    return pieces


def _pieces_only(update: CheckpointUpdate) -> CheckpointUpdate:
    return msgspec.structs.replace(update, checkpoint=None, writes=[])
