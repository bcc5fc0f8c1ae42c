"""A session's row, and the positions of its messages."""

import functools
from collections.abc import Iterable
from datetime import timedelta
from operator import attrgetter

import msgspec
from msgspec import UNSET, Struct

from chatkeep.model import limits, times
from chatkeep.model.sessions import DEFAULT_TITLE, NewSession, Session
from chatkeep.storage import Row, Transaction

POSITIONS_PER_SESSION = limits.MESSAGES_PER_SESSION + 1
# Work on fewer bytes than this takes about a millisecond, too little to be worth a thread.
LONG_WORK_BYTES = limits.MIB
# How far `written_at` may lag, so that a burst of writes need not update the row for it alone.
WRITE_TIME_SLACK = timedelta(seconds=1)

decode_metadata = msgspec.json.Decoder(dict[str, str]).decode


class SessionRow(Struct, gc=False):
    """The columns of `sessions`. The first ones are those of `Session`, in its order."""

    id: str
    number: int
    title: str | None
    project: str | None
    agent_type: str
    metadata: str
    pinned: bool
    archived: bool
    preview: str | None
    message_count: int
    head_id: str | None
    created_at: str
    updated_at: str
    private_metadata: str
    owner: int
    head: int | None
    preview_position: int | None
    last_seq: int
    written_bytes: int
    largest_entry: int
    latest_metric: int | None
    indexed_seq: int
    title_segment: int | None
    reply: int | None
    has_other_formats: bool
    has_checkpoints: bool
    has_batches: bool
    has_files: bool
    has_own_title: bool
    title_through: int | None
    has_own_archived: bool
    written_at: str
    is_stale: bool

    @property
    def origin(self) -> int:
        """The position before the first message; a message's position is this plus its `seq`."""
        return self.number * POSITIONS_PER_SESSION

    @property
    def end(self) -> int:
        return self.origin + self.last_seq

    def bytes_at_most(self, entries: int) -> int:
        return min(self.written_bytes, entries * self.largest_entry)

    def public(self, with_private: bool = False) -> Session:
        return to_session(msgspec.structs.astuple(self)[: len(Session.__struct_fields__)], with_private)

    def labels(self, session_id: str | None, title: str | None) -> NewSession:
        """For a new session that takes over this one's labels."""
        metadata, private = decode_metadata(self.metadata), decode_metadata(self.private_metadata)
        return NewSession(session_id, title, self.project, self.agent_type, metadata, private)


ROW_COLUMNS = ", ".join(SessionRow.__struct_fields__)
PUBLIC_COLUMNS = ", ".join(Session.__struct_fields__)


def to_session(public_columns: Row, with_private: bool = False) -> Session:
    (
        id_,
        number,
        title,
        project,
        agent_type,
        metadata,
        pinned,
        archived,
        preview,
        count,
        head,
        made,
        updated,
        private,
    ) = public_columns
    return Session(
        id_,
        number,
        title or DEFAULT_TITLE,
        project,
        agent_type,
        {} if metadata == "{}" else decode_metadata(metadata),
        pinned == 1,
        archived == 1,
        preview,
        count,
        head,
        made,
        updated,
        ({} if private == "{}" else decode_metadata(private)) if with_private else UNSET,
    )


def encode_metadata(metadata: dict[str, str] | None) -> str:
    return msgspec.json.encode(metadata or {}).decode()


# The columns that follow from a session's messages.
BRANCH_COLUMNS = (
    *("head", "head_id", "preview_position", "preview", "message_count", "last_seq", "written_bytes", "largest_entry"),
    *("updated_at", "has_other_formats", "reply"),
)
branch_of = attrgetter(*BRANCH_COLUMNS)


async def save_branch(tx: Transaction, session: SessionRow) -> None:
    await save_columns(tx, session, BRANCH_COLUMNS, branch_of(session))


async def save_columns(tx: Transaction, session: SessionRow, names: tuple[str, ...], values: Row) -> None:
    session.written_at = times.now()
    await tx.apply(_update_sql(names), session.owner, session.number, session.written_at, *values)


async def note_write(tx: Transaction, session: SessionRow) -> None:
    """For a write that saves no column of the session's row. Retention counts from it."""
    if session.written_at < times.from_now(-WRITE_TIME_SLACK):
        await save_columns(tx, session, (), ())


@functools.cache
def _update_sql(names: tuple[str, ...]) -> str:
    return f"UPDATE sessions SET {assignments_to(('written_at', *names), 3)} WHERE owner = $1 AND number = $2"


def assignments_to(names: Iterable[str], first_parameter: int) -> str:
    return ", ".join(f"{name} = ${number}" for number, name in enumerate(names, first_parameter))
