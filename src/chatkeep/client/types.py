"""What the Python API takes and returns. Results are the native API's JSON, as typed dicts."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, Protocol, TypedDict

from chatkeep.model.callers import CredentialKind
from chatkeep.model.context import RepairKind
from chatkeep.model.entries import Format


class SdkObject(Protocol):
    """A message from the SDK of OpenAI, Anthropic or Gemini, or from LangChain."""

    def model_dump(
        self, *, mode: str = ..., by_alias: bool | None = ..., exclude_unset: bool = ...
    ) -> dict[str, Any]: ...


class PydanticAiMessage(Protocol):
    @property
    def kind(self) -> Literal["request", "response"]: ...


Message = Mapping[str, Any] | SdkObject | PydanticAiMessage


class Entry(TypedDict):
    id: str
    seq: int
    parent_id: str | None
    created_at: str
    message: dict[str, Any]
    format: NotRequired[Format]
    status: NotRequired[Literal["streaming", "incomplete"]]
    run_id: NotRequired[str]
    mission_id: NotRequired[str]
    metadata: NotRequired[dict[str, str]]
    response_metadata: NotRequired[dict[str, Any]]
    custom_data: NotRequired[dict[str, Any]]
    message_type: NotRequired[str]
    step_index: NotRequired[int]
    step_id: NotRequired[str | int]
    html_generation_id: NotRequired[str | int]
    time_is_estimated: NotRequired[bool]


class Event(TypedDict):
    id: str
    event: Literal["open", "message", "chunk", "end", "deleted"]
    data: dict[str, Any]


class SessionInfo(TypedDict):
    id: str
    number: int
    title: str
    project: str | None
    agent_type: str
    metadata: dict[str, str]
    pinned: bool
    archived: bool
    preview: str | None
    message_count: int
    head_id: str | None
    created_at: str
    updated_at: str
    private_metadata: NotRequired[dict[str, str]]


class Match(TypedDict):
    start: int
    end: int


class Hit(TypedDict):
    session_id: str
    message_id: str | None
    title: str
    snippet: str
    matches: list[Match]
    role: str | None
    created_at: str
    on_current_branch: bool


class Metric(TypedDict):
    id: int
    type: str
    data: dict[str, Any]
    message_id: str | None
    run_id: str | None
    created_at: str


class Repair(TypedDict):
    kind: RepairKind
    message_id: str
    detail: str


class Context(TypedDict):
    messages: list[Any]  # `Any` lets them pass for an SDK's own types.
    tokens: int
    dropped: int
    repairs: list[Repair]
    system: NotRequired[Any]


class Summary(TypedDict):
    content: str
    through_id: str
    created_at: str


class Diagram(TypedDict):
    format: str
    content: str


class UserInfo(TypedDict):
    id: int
    app: str
    user: str


class Me(TypedDict):
    app: str
    user: str
    id: int | None
    credential: CredentialKind
    scopes: list[str]


class Token(TypedDict):
    token: str
    app: str
    user: str
    scopes: list[str]
    expires_at: str


class Erasure(TypedDict):
    app: str
    user: str
    status: Literal["erased", "pending"]


class FileInfo(TypedDict):
    id: str
    object: str
    bytes: int
    created_at: int
    filename: str
    purpose: str
    status: str
    expires_at: int | None
    media_type: str


class FileLink(TypedDict):
    url: str
    expires_at: int
