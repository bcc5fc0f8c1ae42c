"""A session's row, and the positions of its messages."""

import msgspec
from msgspec import Struct

from chatkeep.model import limits
from chatkeep.model.sessions import DEFAULT_TITLE, Session
from chatkeep.storage import Row, Transaction

POSITIONS_PER_SESSION = limits.MESSAGES_PER_SESSION + 1
# Work on fewer bytes than this takes about a millisecond, too little to be worth a thread.
LONG_WORK_BYTES = limits.MIB

_decode_metadata = msgspec.json.Decoder(dict[str, str]).decode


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
    owner: int
    head: int | None
    shown: int | None
    last_seq: int
    written_bytes: int
    largest_entry: int
    latest_metric: int | None
    indexed_seq: int
    title_segment: int | None
    reply: int | None
    has_other_formats: bool
    has_checkpoints: bool

    @property
    def origin(self) -> int:
        """The position before the first message; a message's position is this plus its `seq`."""
        return self.number * POSITIONS_PER_SESSION

    @property
    def end(self) -> int:
        return self.origin + self.last_seq

    def bytes_at_most(self, entries: int) -> int:
        return min(self.written_bytes, entries * self.largest_entry)

    def public(self) -> Session:
        return to_session(msgspec.structs.astuple(self)[: len(Session.__struct_fields__)])


ROW_COLUMNS = ", ".join(SessionRow.__struct_fields__)
PUBLIC_COLUMNS = ", ".join(Session.__struct_fields__)


def to_session(public_columns: Row) -> Session:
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
    ) = public_columns
    return Session(
        id_,
        number,
        title or DEFAULT_TITLE,
        project,
        agent_type,
        {} if metadata == "{}" else _decode_metadata(metadata),
        pinned == 1,
        archived == 1,
        preview,
        count,
        head,
        made,
        updated,
    )


def encode_metadata(metadata: dict[str, str] | None) -> str:
    return msgspec.json.encode(metadata or {}).decode()


async def save_branch(tx: Transaction, session: SessionRow) -> None:
    """Store the columns that follow from the session's messages."""
    await tx.apply(
        "UPDATE sessions SET head = $3, head_id = $4, shown = $5, preview = $6, message_count = $7, "
        "last_seq = $8, written_bytes = $9, largest_entry = $10, updated_at = $11, has_other_formats = $12, "
        "reply = $13 WHERE owner = $1 AND number = $2",
        session.owner,
        session.number,
        session.head,
        session.head_id,
        session.shown,
        session.preview,
        session.message_count,
        session.last_seq,
        session.written_bytes,
        session.largest_entry,
        session.updated_at,
        bool(session.has_other_formats),
        session.reply,
    )
