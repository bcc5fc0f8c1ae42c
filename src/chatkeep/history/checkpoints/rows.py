"""A thread's columns, and how checkpoints and writes are packed into rows."""

import re
from collections.abc import Sequence
from operator import attrgetter

import msgspec
from msgspec import Struct

from chatkeep.history.checkpoints.deflating import deflate, inflate
from chatkeep.history.ownership import find_session_with
from chatkeep.history.rows import BRANCH_COLUMNS, SessionRow, branch_of, save_columns
from chatkeep.model.callers import Owner
from chatkeep.model.checkpoints import FIRST_OTHER_NUMBER, Epoch, State, Value, Write
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Transaction

IN_NAMESPACE = "owner = $1 AND session = $2 AND namespace = $3"

_TASK_ID = re.compile(r":[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\||$)")
_encode = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(State).decode
_decode_packed_state = msgspec.msgpack.Decoder(tuple[frozenset[str], bytes]).decode
_decode_writes = msgspec.msgpack.Decoder(list[Write]).decode


class Thread(Struct):
    """A session, with more of its columns."""

    session: SessionRow
    message_pieces: int
    other_pieces: int
    sweeps: int
    synced: str | None  # The checkpoint that the transcript last followed.
    edits: int

    @property
    def epoch(self) -> Epoch:
        return Epoch(self.session.number, self.sweeps)

    @property
    def key(self) -> tuple[int, int]:
        return self.session.owner, self.session.number

    def has_piece(self, number: int) -> bool:
        """Whether that number has been given out."""
        return 0 < number <= self.message_pieces or 0 < number - FIRST_OTHER_NUMBER <= self.other_pieces


_READ_COLUMNS = ", ".join(Thread.__struct_fields__[1:])
_SAVED_COLUMNS = ("message_pieces", "other_pieces", "sweeps", "synced")
counters_of = attrgetter(*_SAVED_COLUMNS)


def is_one_call(namespace: str) -> bool:
    """A subgraph gets a new namespace for each call, named after the task, unless it keeps state between calls."""
    return bool(_TASK_ID.search(namespace))


async def find_thread(tx: Transaction, owner: Owner, ref: SessionRef, *, lock: bool) -> Thread:
    session, columns = await find_session_with(tx, owner, ref, _READ_COLUMNS, lock=lock)
    return Thread(session, *columns)


async def save_thread(tx: Transaction, thread: Thread, *, with_branch: bool) -> None:
    names, values = ("has_checkpoints", *_SAVED_COLUMNS), (True, *counters_of(thread))
    if with_branch:
        await save_columns(tx, thread.session, names + BRANCH_COLUMNS, values + branch_of(thread.session))
    else:
        await save_columns(tx, thread.session, names, values)


async def writes_of(tx: Transaction, thread: Thread, namespace: str, ids: Sequence[str]) -> dict[str, list[Write]]:
    """By checkpoint, in the order that LangGraph applies them."""
    found: dict[str, list[Write]] = {checkpoint_id: [] for checkpoint_id in ids}
    select = f"SELECT checkpoint_id, task_id, writes FROM checkpoint_writes WHERE {IN_NAMESPACE} AND checkpoint_id"
    # Ids rise with time, so few others lie between those of one checkpoint's nearest ancestors.
    for checkpoint_id, task_id, packed in await tx.fetch(
        f"{select} >= $4 AND checkpoint_id <= $5", *thread.key, namespace, min(ids, default=""), max(ids, default="")
    ):
        if checkpoint_id in found:
            found[checkpoint_id] += unpack_writes(packed, task_id)
    for writes in found.values():
        writes.sort(key=lambda write: (write.task_path, write.task_id, write.index))
    return found


def pack_state(state: State) -> bytes:
    """The channels that it lacks come first and plain, so that a walk through ancestors can pass it unread."""
    lacking = [channel for channel in state.delta_channels if channel not in state.values]
    return _encode((lacking, deflate(_encode(state))))


def pack_writes(writes: Sequence[Write]) -> bytes:
    return deflate(_encode([msgspec.structs.replace(write, task_id="") for write in writes]))  # The row has the id.


def unpack_state(packed: bytes) -> State:
    return _decode_state(inflate(_decode_packed_state(packed)[1]))


def values_in(packed_state: bytes, channels: set[str]) -> dict[str, Value]:
    if channels <= _decode_packed_state(packed_state)[0]:
        return {}
    return {channel: value for channel, value in unpack_state(packed_state).values.items() if channel in channels}


def unpack_writes(packed: bytes, task_id: str) -> list[Write]:
    writes = _decode_writes(inflate(packed))
    for write in writes:
        write.task_id = task_id
    return writes
