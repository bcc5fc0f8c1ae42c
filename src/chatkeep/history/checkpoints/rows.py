"""A thread's row, and how checkpoints and writes are packed into theirs."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from chatkeep.history.checkpoints.deflating import deflate, inflate
from chatkeep.history.rows import SessionRow
from chatkeep.model.checkpoints import Epoch, State, Write
from chatkeep.storage import Transaction

# Blobs and removals are numbered from here, so that they leave no gaps in the runs of messages.
FIRST_OTHER_NUMBER = 50_000_000
IN_NAMESPACE = "owner = $1 AND session = $2 AND namespace = $3"

_decode_state = msgspec.msgpack.Decoder(State).decode
_decode_writes = msgspec.msgpack.Decoder(list[Write]).decode


class Thread(Struct):
    session: SessionRow
    last_message_piece: int = 0
    last_other_piece: int = FIRST_OTHER_NUMBER
    sweeps: int = 0
    synced: str | None = None  # The checkpoint that the transcript last followed.

    @property
    def epoch(self) -> Epoch:
        return Epoch(self.session.number, self.sweeps)

    @property
    def key(self) -> tuple[int, int]:
        return self.session.owner, self.session.number


async def load_thread(tx: Transaction, session: SessionRow) -> Thread:
    if not session.has_checkpoints:
        return Thread(session)
    rows = await tx.fetch(
        "SELECT last_message_piece, last_other_piece, sweeps, synced FROM threads WHERE owner = $1 AND session = $2",
        session.owner,
        session.number,
    )
    return Thread(session, *rows[0])


async def save_thread(tx: Transaction, thread: Thread) -> None:
    if not thread.session.has_checkpoints:
        await tx.apply("UPDATE sessions SET has_checkpoints = TRUE WHERE owner = $1 AND number = $2", *thread.key)
    await tx.apply(
        "INSERT INTO threads (owner, session, last_message_piece, last_other_piece, sweeps, synced) "
        "VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (session) DO UPDATE "
        "SET last_message_piece = $3, last_other_piece = $4, sweeps = $5, synced = $6",
        *thread.key,
        *msgspec.structs.astuple(thread)[1:],
    )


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


def pack(record: Any) -> bytes:
    return deflate(msgspec.msgpack.encode(record))


def pack_writes(writes: Sequence[Write]) -> bytes:
    return pack([msgspec.structs.replace(write, task_id="") for write in writes])  # The row has the task's id.


def unpack_state(packed: bytes) -> State:
    return _decode_state(inflate(packed))


def unpack_writes(packed: bytes, task_id: str) -> list[Write]:
    writes = _decode_writes(inflate(packed))
    for write in writes:
        write.task_id = task_id
    return writes
