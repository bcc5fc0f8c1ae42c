"""Sessions on their way in or out: the form that every source is turned into, and what became of each."""

from collections.abc import AsyncIterator, Mapping
from typing import Annotated, ClassVar, Literal, NamedTuple, TypedDict

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from chatkeep.model.checkpoints import ArchivedCheckpoint, ArchivedPiece
from chatkeep.model.context import NewSummary
from chatkeep.model.entries import Entry
from chatkeep.model.names import Id, Metadata, Title, check_ids
from chatkeep.model.pages import RowId
from chatkeep.model.records import Diagram, NewMetric
from chatkeep.model.times import ZonedTime

# Message ids that were derived from another program's start with this.
DERIVED_ID_PREFIX = "imp_"
# The keys of `metadata` that say where an imported session is from.
SOURCE_KEY, SOURCE_ID_KEY, SOURCE_TIME_KEY = "imported_from", "source_id", "source_updated_at"
JSON_LINES = "application/x-ndjson"

ExportFormat = Literal["chatkeep", "openai", "markdown"]
Match = Annotated[
    Literal["start", "messages", "id", "source"],
    Meta(
        description="When a stored session with this id is the same chat: if `created_at` and the first entry agree, "
        "if all the entries that both have agree, or if the user's among them do. Otherwise it gets another id. "
        "`source` is like `id`, and also finds the chat under another id, by `created_at` and the `imported_from` and "
        "`source_id` of its metadata."
    ),
]


class ExportQuery(Struct, forbid_unknown_fields=True):
    format: ExportFormat = "chatkeep"


class ImportedEntry(Entry, forbid_unknown_fields=True):
    """An entry with its own place in the tree. Without `parent_id` it follows the one before it."""

    seq: int = 0
    parent_id: str | UnsetType | None = UNSET  # type: ignore[assignment]
    created_at: str = ""
    part_of: Annotated[
        Id | None, Meta(description="A later entry. If that is stored already it holds this one, which is left out.")
    ] = None


class ImportedMetric(NewMetric):
    created_at: ZonedTime | None = None


class ImportedSummary(NewSummary):
    created_at: ZonedTime | None = None


class Resume(Struct, forbid_unknown_fields=True):
    """Carries one part's result to the next part of the same session."""

    number: RowId | None
    head: RowId | None
    is_new: bool
    has_added: bool
    state_differs: bool = False
    has_new_labels: bool = False
    has_new_files: bool = False


class ImportedSession(Struct, forbid_unknown_fields=True):
    """A session, or one part of a long one. Parents come before their children."""

    id: Id
    match: Match = "start"
    title: Title | None = None
    project: Id | None = None
    agent_type: Id | None = None
    metadata: Metadata | None = None
    private_metadata: Metadata | None = None
    pinned: bool = False
    archived: bool = False
    created_at: ZonedTime | None = None
    updated_at: ZonedTime | None = None
    entries: list[ImportedEntry] = []
    metrics: list[ImportedMetric] = []
    diagram: Diagram | None = None
    summary: ImportedSummary | None = None
    pieces: Annotated[list[ArchivedPiece], Meta(description="A graph's messages and large values, in order.")] = []
    checkpoints: Annotated[list[ArchivedCheckpoint], Meta(description="Oldest first, after their pieces.")] = []
    head_id: Annotated[Id | None, Meta(description="By default the last entry.")] | UnsetType = UNSET
    resume: Annotated[Resume | None, Meta(description="The `resume` of the part before.")] = None

    def __post_init__(self) -> None:
        check_ids(head_id=self.head_id)

    @property
    def has_private_data(self) -> bool:
        return bool(self.private_metadata or self.pieces or self.checkpoints)


class Import(Struct, forbid_unknown_fields=True):
    # A message lies this much deeper here than in an append, and whatever was appended must import.
    extra_depth: ClassVar[int] = 3

    # Raw, so that a bad session fails alone.
    sessions: Annotated[
        Raw, Meta(extra_json_schema={"type": "array", "items": {"$ref": "#/components/schemas/ImportedSession"}})
    ]
    dry_run: bool = False


class Outcome(Struct):
    status: Literal["created", "updated", "unchanged", "failed"]
    id: Annotated[str | None, Meta(description="The id that the session has here.")] = None
    added: Annotated[int, Meta(description="Entries that were new.")] = 0
    differing: Annotated[int, Meta(description="Entries that are stored with another message, which stays.")] = 0
    error: Annotated[str | None, Meta(description="Why it failed, or why its graph state was left out.")] = None
    resume: Resume | None = None


class Imported(Struct):
    data: list[Outcome]


class ImportFailure(TypedDict):
    where: str
    cause: str


class NamedSession(TypedDict):
    where: str
    session_id: str


class ImportReport(TypedDict):
    """`created`, `updated`, `unchanged` and `empty` count conversations."""

    ok: bool  # Nothing failed, and at least one conversation or file was found.
    dry_run: bool
    created: int
    updated: int
    unchanged: int
    empty: int
    messages_added: int
    messages_differing: int
    files: int  # Stored beside the messages, or there already.
    files_passed_over: int
    failures: list[ImportFailure]
    differing: list[NamedSession]  # Those with `messages_differing`.
    partial: list[NamedSession]  # Those of the failures of which some is stored.


class Download(NamedTuple):
    """An answer that is sent as it is read."""

    media_type: str
    file_name: str | None
    chunks: AsyncIterator[bytes]
    headers: Mapping[str, str] = {}
    status: int | None = None  # By default the route's.
