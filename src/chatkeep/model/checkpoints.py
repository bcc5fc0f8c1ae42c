"""LangGraph checkpoints as Chatkeep keeps them.

A checkpoint's values are bytes that the server never decodes, with holes where their messages were. Each
message, and each large value, is a numbered piece that is stored once however many checkpoints hold it.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from operator import attrgetter
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from chatkeep.model import limits
from chatkeep.model.entries import Int64
from chatkeep.model.errors import InvalidRequest, LimitExceeded
from chatkeep.model.names import Id, check_id, check_ids, check_no_nul
from chatkeep.model.pages import PageQuery, RowId
from chatkeep.model.times import ZonedTime

# A request calls its own new pieces by this plus their index, until the store has numbered them.
FIRST_PROVISIONAL = 10**9
# Blobs and removals are numbered from here, so that they leave no gaps in the runs of messages.
FIRST_OTHER_NUMBER = 50_000_000
# A message without an id is named by its hash, this, and how many equal ones come before it in its list.
OCCURRENCE_MARK = "_"
LONGEST_PIECE_ID = 200  # Leaves room to make an id for a second entry of the same message.
MOST_PIECES_REFERRED_TO = 5_000_000
_MOST_SINGLE_PIECES = 200_000  # New pieces, blobs and removals, which are looked up one by one.
_NAME_BYTES = 2000  # PostgreSQL's limit on an index row is about 2,700.

Namespace = Annotated[str, Meta(description="The subgraph; empty for the graph itself.")]
Runs = Annotated[
    list[tuple[int, Annotated[int, Meta(ge=1)]]],
    Meta(description="Piece numbers, as runs of (distance from the end of the last run, length)."),
]


def to_runs(numbers: list[int]) -> Runs:
    if numbers and numbers == list(range(numbers[0], numbers[0] + len(numbers))):
        return [(numbers[0], len(numbers))]
    if len(numbers) < 32:
        return join_runs(zip(numbers, repeat(1)))
    # A long list is nearly always a few long runs, which halving finds without a step for each number.
    halves = (numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :])
    return join_runs((run.start, len(run)) for half in halves for run in to_ranges(to_runs(half)))


def join_runs(spans: Iterable[tuple[int, int]]) -> Runs:
    """From each span's first number and length."""
    runs: Runs = []
    first = end = end_before = 0
    for number, length in spans:
        if number != end:
            if end:
                runs.append((first - end_before, end - first))
            first, end_before = number, end
        end = number + length
    return [*runs, (first - end_before, end - first)] if end else []


def to_ranges(runs: Runs) -> Iterator[range]:
    end = 0
    for distance, length in runs:
        end += distance + length
        yield range(end - length, end)


def numbers_in(spans: Iterable[range]) -> Iterator[int]:
    """Each number once. A thread's spans overlap nearly whole, so going through each would take quadratic time."""
    reached = None
    for span in sorted(spans, key=attrgetter("start")):
        reached = span.start if reached is None else max(reached, span.start)
        yield from range(reached, span.stop)
        reached = max(reached, span.stop)


def from_runs(runs: Runs) -> list[int]:
    return list(chain.from_iterable(to_ranges(runs)))


class Hole(Struct, array_like=True):
    """Where messages belong in a value: in the list at `path` from `index` on or, with no index, at `path` itself."""

    path: list[str | Int64]
    index: Int64 | None
    runs: Runs
    # The messages that were given as `{"role", "content", "id"}`, by place, with the role as it was spelled.
    roles: dict[Int64, str] = field(default_factory=dict)


class Value(Struct, array_like=True):
    """What LangGraph's serializer made of a value. The bytes of a large one are in the piece `blob`."""

    type: str
    data: bytes
    holes: list[Hole] = field(default_factory=list)
    blob: int = 0

    def message_ranges(self) -> list[range]:
        return [numbers for hole in self.holes for numbers in to_ranges(hole.runs)]

    def piece_ranges(self) -> list[range]:
        return self.message_ranges() + ([range(self.blob, self.blob + 1)] if self.blob else [])


class Piece(Struct):
    """`message` is a message in that format, or base64 text for a blob."""

    message: Raw
    format: Literal["chat", "langchain", "removal", "blob"] = "chat"


class NewPiece(Piece, kw_only=True, forbid_unknown_fields=True):
    id: Annotated[Id, Meta(description="The message's id, or the one that a removal names, or a blob's hash.")]
    is_anonymous: Annotated[bool, Meta(description="It had no id, so a repeat of it is a new message.")] = False

    def __post_init__(self) -> None:
        _check_piece_id(self.id)


def _check_piece_id(piece_id: str) -> None:
    check_id(piece_id, "pieces.id")
    if len(piece_id) > LONGEST_PIECE_ID:
        raise LimitExceeded(f"A piece's id has up to {LONGEST_PIECE_ID} characters.", "pieces.id")


class State(Struct, array_like=True):
    """A checkpoint's content. `delta_channels` are those that it leaves to be rebuilt from its ancestors."""

    frame: Value
    metadata: Value
    values: dict[str, Value]
    delta_channels: list[str]


class Write(Struct, array_like=True):
    task_id: str
    task_path: str
    index: Annotated[Int64, Meta(description="The first write at an index stays, unless the index is negative.")]
    channel: str
    value: Value


class NewCheckpoint(Struct, forbid_unknown_fields=True):
    created_at: ZonedTime
    state: State
    parent_id: Id | None = None
    run_id: Id | None = None
    transcript_channel: Annotated[str | None, Meta(description="The channel that holds the conversation.")] = None
    changes_transcript: bool = True
    needs_parent: Annotated[bool, Meta(description="Refuse with 410 if the parent has been deleted.")] = True
    has_lost_past: Annotated[bool, Meta(description="It has no parent only because that was pruned.")] = False

    def __post_init__(self) -> None:
        check_ids(parent_id=self.parent_id, run_id=self.run_id)


class Epoch(Struct, frozen=True):
    """Piece numbers hold for one session, until its next sweep of unused pieces."""

    session: RowId
    sweeps: Annotated[RowId | None, Meta(description="Null in an update that refers to no stored piece.")]


class CheckpointUpdate(Struct, forbid_unknown_fields=True):
    """A checkpoint, or one task's writes that wait on one, with the pieces that the store may lack."""

    checkpoint_id: Id
    namespace: Namespace = ""
    epoch: Annotated[Epoch | None, Meta(description="Refuse with 410 if this session has been deleted.")] = None
    opening: Annotated[
        Id | None,
        Meta(description="In place of `epoch`: a random name, which ties updates to the first one's session."),
    ] = None
    pieces: Annotated[list[NewPiece], Meta(max_length=limits.MESSAGES_PER_APPEND)] = field(default_factory=list)
    checkpoint: NewCheckpoint | None = None
    writes: list[Write] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_ids(checkpoint_id=self.checkpoint_id, opening=self.opening)
        if len({write.task_id for write in self.writes}) > 1:
            raise InvalidRequest("writes must all be of one task. Send each task's in a request of its own.", "writes")
        state = self.checkpoint.state if self.checkpoint else None
        _check_contents(self.namespace, self.checkpoint_id, state, self.writes)


def _values_of(state: State | None, writes: list[Write]) -> Iterator[Value]:
    yield from state.values.values() if state else ()
    yield from (write.value for write in writes)


def _check_contents(namespace: str, checkpoint_id: str, state: State | None, writes: list[Write]) -> None:
    check_no_nul(namespace, "namespace")
    for task_id in {write.task_id for write in writes} or [""]:
        if writes:
            check_id(task_id, "task_id")
        if len((namespace + checkpoint_id + task_id).encode()) > _NAME_BYTES:
            raise LimitExceeded(f"namespace and the ids are too long; the limit is {_NAME_BYTES} bytes.", "namespace")
    lengths = (length for value in _values_of(state, writes) for hole in value.holes for _, length in hole.runs)
    if sum(lengths) > MOST_PIECES_REFERRED_TO:
        raise LimitExceeded(f"A checkpoint can refer to up to {MOST_PIECES_REFERRED_TO} messages.", "checkpoint")
    spans = (span for value in _values_of(state, writes) for span in value.message_ranges())
    if sum(len(span) for span in spans if span.stop > FIRST_OTHER_NUMBER) > _MOST_SINGLE_PIECES:
        raise LimitExceeded(f"A checkpoint can refer to new pieces up to {_MOST_SINGLE_PIECES} times.", "checkpoint")
    if state and any(value.holes or value.blob for value in (state.frame, state.metadata)):
        raise InvalidRequest("A checkpoint's frame and metadata cannot refer to pieces.", "checkpoint")


class ArchivedPiece(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A piece in an export. It has `content`, or is the message of the entry `entry_id`, or was deleted."""

    number: Annotated[int, Meta(ge=1, lt=2 * FIRST_OTHER_NUMBER)]
    id: Id
    is_anonymous: bool = False
    is_deleted: bool = False
    entry_id: Id | None = None
    content: Piece | UnsetType = UNSET

    def __post_init__(self) -> None:
        _check_piece_id(self.id)
        check_ids(entry_id=self.entry_id)
        if self.content is UNSET and self.entry_id is None and not self.is_deleted:
            raise InvalidRequest("A piece needs content, entry_id or is_deleted.", "pieces")


class ArchivedCheckpoint(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A checkpoint in an export, with the writes that wait on it."""

    id: Id
    state: State
    writes: list[Write] = field(default_factory=list)
    namespace: Namespace = ""
    parent_id: Id | None = None
    run_id: Id | None = None
    tip_id: Annotated[Id | None, Meta(description="The transcript's head as of this checkpoint.")] = None
    is_hidden: bool = False

    def __post_init__(self) -> None:
        check_ids(id=self.id, parent_id=self.parent_id, run_id=self.run_id, tip_id=self.tip_id)
        _check_contents(self.namespace, self.id, self.state, self.writes)

    def values(self) -> Iterator[Value]:
        return _values_of(self.state, self.writes)


class Numbered(Struct):
    epoch: Epoch
    numbers: Annotated[list[int], Meta(description="The number of each piece that was sent.")]


class Checkpoint(Struct):
    id: str
    parent_id: str | None
    state: State
    writes: list[Write]


class Ancestor(Struct, array_like=True):
    """What an earlier checkpoint gives to delta channels: the values that they start from, and writes to replay."""

    id: str
    values: dict[str, Value]
    writes: list[Write]


_Numbers = Annotated[Raw, Meta(extra_json_schema={"type": "array", "items": {"type": "integer"}})]
_Objects = Annotated[Raw, Meta(extra_json_schema={"type": "array", "items": {"type": "object"}})]
NO_PIECES = Raw(b"[]")


class Loaded(Struct):
    """A checkpoint or its ancestors, with the pieces that they hold. Those of deleted messages are left out."""

    epoch: Epoch
    edits: Annotated[int, Meta(description="A piece that was read stays as it was until this or the epoch changes.")]
    checkpoint: Checkpoint | None
    ancestors: Annotated[list[Ancestor], Meta(description="Newest first.")]
    numbers: Annotated[_Numbers, Meta(description="Those of `pieces`.")]
    pieces: Annotated[_Objects, Meta(description="Each has `message` and `format`.")]
    checkpoint_id: str | None = None
    has_more: Annotated[bool, Meta(description="Ask again, with the highest of `numbers` as `from_piece`.")] = False

    def piece_ranges(self) -> list[range]:
        values = [value for one in self.ancestors for value in one.values.values()]
        values += [write.value for one in self.ancestors for write in one.writes]
        if self.checkpoint:
            values += [*self.checkpoint.state.values.values(), *(write.value for write in self.checkpoint.writes)]
        return [numbers for value in values for numbers in value.piece_ranges()]


class CheckpointQuery(Struct, forbid_unknown_fields=True):
    namespace: Namespace = ""
    checkpoint_id: Annotated[Id | None, Meta(description="By default, the latest.")] = None
    history_of: Annotated[
        dict[str, str],
        Meta(description="`history_of[0]=channel`: give instead the ancestors that these channels are rebuilt from."),
    ] = field(default_factory=dict)
    from_piece: Annotated[
        int, Meta(ge=0, lt=2 * FIRST_OTHER_NUMBER, description="Give this piece in place of all those below it.")
    ] = 0
    in_parts: Annotated[bool, Meta(description="Take `has_more` in place of a 413 for pieces over 32 MiB.")] = False

    def __post_init__(self) -> None:
        check_no_nul(self.namespace, "namespace")
        check_ids(checkpoint_id=self.checkpoint_id)


class HeaderQuery(PageQuery, kw_only=True):
    session_id: Id | None = None
    namespace: Namespace | None = None
    checkpoint_id: Id | None = None
    before: Annotated[Id | None, Meta(description="Only checkpoints whose ids sort before this.")] = None

    def __post_init__(self) -> None:
        check_no_nul(self.namespace or "", "namespace")
        check_ids(session_id=self.session_id, checkpoint_id=self.checkpoint_id, before=self.before)


class CheckpointHeader(Struct):
    session_id: str
    namespace: str
    id: str
    metadata: Value


class Pruning(Struct, forbid_unknown_fields=True):
    keep: Annotated[Literal["latest", "none"], Meta(description="What to keep of each namespace.")] = "latest"


class ThreadCopy(Struct, forbid_unknown_fields=True):
    id: Id | None = None

    def __post_init__(self) -> None:
        check_ids(id=self.id)
