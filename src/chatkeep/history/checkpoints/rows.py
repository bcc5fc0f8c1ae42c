"""A thread's columns, and how checkpoints and writes are packed into rows."""

import re
from collections.abc import AsyncGenerator, Sequence
from operator import attrgetter
from typing import Literal

import msgspec
from msgspec import Struct

from chatkeep.history.accounts.ownership import find_session_with
from chatkeep.history.checkpoints.compression import deflate, inflate
from chatkeep.history.sessions.rows import BRANCH_COLUMNS, SessionRow, branch_of, save_columns
from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.model.checkpoints import FIRST_OTHER_NUMBER, Epoch, State, Value, Write
from chatkeep.model.errors import TooLarge
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Row, Transaction

IN_NAMESPACE = "owner = $1 AND session = $2 AND namespace = $3"

_PACKED_AND_KEY: dict[str, tuple[str, tuple[str, ...]]] = {
    "checkpoints": ("state", ("id",)),
    "checkpoint_writes": ("writes", ("checkpoint_id", "task_id")),
}
_ROWS_PER_READ = 200
_SMALL_BYTES = 32 * limits.KIB
_LEAST_ROW_BYTES = 256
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


class Budget:
    """What one read may unpack. A few stored bytes can stand for megabytes."""

    def __init__(self, limit: int = limits.CHECKPOINT_BYTES) -> None:
        self.left = limit

    def inflate(self, packed: bytes) -> bytes:
        plain = inflate(packed)
        self.left -= len(plain) + _LEAST_ROW_BYTES
        if self.left < 0:
            limit = f"{limits.CHECKPOINT_BYTES // limits.MIB} MiB"
            raise TooLarge(f"A checkpoint with its writes and the ancestors that it rests on is over {limit}.")
        return plain


async def scan(
    tx: Transaction,
    session: SessionRow,
    table: Literal["checkpoints", "checkpoint_writes"],
    namespace: str | None = None,
    condition: str = "",
    *args: object,
    columns: str = "",
) -> AsyncGenerator[Row]:
    """Newest first, holding few bytes at a time. A row is its key, then `columns`, then what is packed.

    With `namespace` the key leaves that out, and the parameters of `condition` start at $4.
    """
    packed, key = _PACKED_AND_KEY[table]
    where, args = "owner = $1 AND session = $2", (session.owner, session.number, *args)
    if namespace is None:
        key = ("namespace", *key)
    else:
        where, args = IN_NAMESPACE, (*args[:2], namespace, *args[2:])
    names, marks = ", ".join(key), ", ".join(f"${len(args) + at + 1}" for at in range(len(key)))
    source, further = f"FROM {table} WHERE {where} {condition}", ""
    last: Row = ()
    while True:
        rows = await tx.fetch(
            f"SELECT {names}{columns and ', '}{columns}, {if_small(packed)} {source} {further} "
            f"ORDER BY {' DESC, '.join(key)} DESC LIMIT {_ROWS_PER_READ}",
            *args,
            *last,
        )
        for row in rows:
            if row[-1] is None:
                [large] = await tx.fetch(f"SELECT {packed} {source} AND ({names}) = ({marks})", *args, *row[: len(key)])
                yield (*row[:-1], *large)
            else:
                yield row
        if len(rows) < _ROWS_PER_READ:
            return
        further, last = f"AND ({names}) < ({marks})", rows[-1][: len(key)]


def if_small(column: str) -> str:
    """SQL for the column, or for NULL where it is too large to be read with many others."""
    return f"CASE WHEN length({column}) <= {_SMALL_BYTES} THEN {column} END"


async def writes_of(
    tx: Transaction, thread: Thread, namespace: str, ids: Sequence[str], budget: Budget
) -> dict[str, list[Write]]:
    """By checkpoint, in the order that LangGraph applies them."""
    found: dict[str, list[Write]] = {checkpoint_id: [] for checkpoint_id in ids}
    # Ids rise with time, so few others lie between those of one checkpoint's nearest ancestors.
    between = ("AND checkpoint_id >= $4 AND checkpoint_id <= $5", min(ids, default=""), max(ids, default=""))
    async for checkpoint_id, task_id, packed in scan(tx, thread.session, "checkpoint_writes", namespace, *between):
        if checkpoint_id in found:
            found[checkpoint_id] += unpack_writes(packed, task_id, budget)
    for writes in found.values():
        writes.sort(key=lambda write: (write.task_path, write.task_id, write.index))
    return found


def pack_state(state: State) -> bytes:
    """The channels that it lacks come first and plain, so that a walk through ancestors can pass it unread."""
    lacking = [channel for channel in state.delta_channels if channel not in state.values]
    return _encode((lacking, deflate(_encode(state))))


def pack_writes(writes: Sequence[Write]) -> bytes:
    plain = _encode([msgspec.structs.replace(write, task_id="") for write in writes])  # The row has the id.
    if len(plain) > limits.BODY_BYTES:
        raise TooLarge(f"One task's writes come to more than {limits.BODY_BYTES // limits.MIB} MiB.", "writes")
    return deflate(plain)


def unpack_state(packed: bytes, budget: Budget | None = None) -> State:
    return _decode_state((budget or Budget()).inflate(_decode_packed_state(packed)[1]))


def lacking_in(packed_state: bytes) -> frozenset[str]:
    """The channels that it leaves to its ancestors."""
    return _decode_packed_state(packed_state)[0]


def values_in(packed_state: bytes, channels: set[str], budget: Budget | None = None) -> dict[str, Value]:
    if channels <= lacking_in(packed_state):
        return {}
    values = unpack_state(packed_state, budget).values
    return {channel: value for channel, value in values.items() if channel in channels}


def unpack_writes(packed: bytes, task_id: str, budget: Budget | None = None) -> list[Write]:
    writes = _decode_writes((budget or Budget()).inflate(packed))
    for write in writes:
        write.task_id = task_id
    return writes
