"""OpenAI's Conversations API. A conversation is a session, and its items are the session's current branch."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from chatkeep.api.endpoints import Api, RequestContext
from chatkeep.formats.items import Item, as_listed
from chatkeep.history.messages import items
from chatkeep.history.sessions import deletion, lifecycle, listing
from chatkeep.model import limits
from chatkeep.model.callers import Scope
from chatkeep.model.errors import ChatkeepError, RequestTimeout, Unavailable
from chatkeep.model.files import FileMode, FilesQuery
from chatkeep.model.json_input import RawObject, compact
from chatkeep.model.names import Metadata
from chatkeep.model.sessions import Session

_CONVERSATIONS = "/v1/conversations"
_CONVERSATION = _CONVERSATIONS + "/{session_id}"
_ITEMS = _CONVERSATION + "/items"
_ITEM = _ITEMS + "/{message_id}"

_NO_ITEMS = Raw(b"[]")
_EXAMPLE_ITEMS = [{"role": "user", "content": "Find me a train"}]
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}

RawItems = Annotated[
    Raw,
    Meta(
        description="Items of the Responses API, of any type.",
        extra_json_schema={"type": "array", "maxItems": limits.MESSAGES_PER_APPEND, "items": {"type": "object"}},
    ),
]


class OpenAIErrorDetail(Struct):
    message: str
    type: str
    param: str | None
    code: str


class OpenAIError(Struct):
    error: OpenAIErrorDetail


class NewConversation(Struct, forbid_unknown_fields=True):
    items: RawItems | UnsetType = UNSET
    metadata: Metadata | None = None
    safety_identifier: Annotated[str | None, Meta(description="Accepted, and not stored.")] = None


class ConversationChanges(Struct, forbid_unknown_fields=True):
    metadata: Metadata | None


class NewItems(Struct, forbid_unknown_fields=True):
    items: RawItems


class ListQuery(Struct):
    """Other parameters are ignored. `include[]` is one: an item always comes whole."""

    after: Annotated[str | None, Meta(description="The `last_id` of the page before.")] = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    files: FileMode = "inline"


class Conversation(Struct):
    id: str
    object: Literal["conversation"]
    created_at: Annotated[int, Meta(description="Unix seconds.")]
    metadata: dict[str, str]


class DeletedConversation(Struct):
    id: str
    object: Literal["conversation.deleted"]
    deleted: bool


class _List(Struct):
    object: Literal["list"]
    first_id: str | None
    last_id: str | None
    has_more: bool


class ConversationList(_List):
    data: list[Conversation]


class ItemList(_List):
    data: list[RawObject]


def explain(error: ChatkeepError) -> tuple[int, OpenAIError]:
    status = 400 if error.status == 422 else error.status
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return status, OpenAIError(OpenAIErrorDetail(error.message, kind, error.param, error.code))


def retry_advice(error: ChatkeepError) -> dict[str, str]:
    """Left to itself, OpenAI's SDK sends a request that got a 409 twice more."""
    can_pass = error.status >= 500 or isinstance(error, Unavailable | RequestTimeout)
    return {} if can_pass else {"x-should-retry": "false"}


api = Api("OpenAI Conversations", (_CONVERSATIONS,), OpenAIError, explain, retry_advice)


@api.route(
    "POST",
    _CONVERSATIONS,
    access=Scope.CHAT,
    errors=(409, 410),
    example={},
    body_is_optional=True,
)
async def create_conversation(call: RequestContext, body: NewConversation) -> Conversation:
    """Create a conversation.

    Giving it `items` or `metadata` also needs the `append` scope.
    """
    first_items = _NO_ITEMS if body.items is UNSET or body.items == Raw(b"null") else compact(body.items)
    if first_items != _NO_ITEMS or body.metadata:
        call.owner.require(Scope.APPEND, "Giving a conversation items or metadata")
    return _conversation(
        await items.create_conversation(call.db, call.owner, body.metadata, first_items, call.idempotency_key)
    )


@api.route("GET", _CONVERSATIONS, access=Scope.READ, errors=(404,))
async def list_conversations(call: RequestContext, query: ListQuery) -> ConversationList:
    """List conversations, by the time they were created."""
    found = await listing.list_by_creation(call.db, call.owner, query.after, query.limit + 1, query.order == "desc")
    data = [_conversation(session) for session in found[: query.limit]]
    first_id, last_id = (data[0].id, data[-1].id) if data else (None, None)
    return ConversationList("list", first_id, last_id, len(found) > query.limit, data)


@api.route("GET", _CONVERSATION, access=Scope.READ, errors=(404,))
async def get_conversation(call: RequestContext, session_id: str) -> Conversation:
    """Get a conversation."""
    return _conversation(await lifecycle.get_session(call.db, call.owner, session_id))


@api.route(
    "POST",
    _CONVERSATION,
    access=Scope.RENAME,
    also=(Scope.READ, Scope.APPEND),
    errors=(404, 409, 410),
    example={"metadata": {"to": "Oslo"}},
)
async def update_conversation(call: RequestContext, session_id: str, body: ConversationChanges) -> Conversation:
    """Replace a conversation's metadata."""
    metadata = body.metadata or {}
    return _conversation(await items.set_metadata(call.db, call.owner, session_id, metadata, call.idempotency_key))


@api.route("DELETE", _CONVERSATION, access=Scope.DELETE, errors=(404,))
async def delete_conversation(call: RequestContext, session_id: str) -> DeletedConversation:
    """Delete a conversation with all of its items."""
    await deletion.delete_session(call.db, call.owner, session_id, call.idempotency_key)
    return DeletedConversation(session_id, "conversation.deleted", True)


@api.route("POST", _ITEMS, access=Scope.APPEND, errors=(404, 409, 410), example={"items": _EXAMPLE_ITEMS})
async def create_items(call: RequestContext, session_id: str, body: NewItems) -> ItemList:
    """Add items, all or nothing."""
    return _item_list(await items.add_items(call.db, call.owner, session_id, body.items, call.idempotency_key), False)


@api.route("GET", _ITEMS, access=Scope.READ, errors=(404,))
async def list_items(call: RequestContext, session_id: str, query: ListQuery) -> ItemList:
    """List a conversation's items."""
    page = await items.list_items(call.db, call.owner, session_id, query.after, query.limit, query.order == "desc")
    return _item_list(*page)


@api.route("GET", _ITEM, access=Scope.READ, errors=(404,))
async def get_item(call: RequestContext, session_id: str, message_id: str, query: FilesQuery) -> RawObject:
    """Get an item."""
    return as_listed(await items.get_item(call.db, call.owner, session_id, message_id))


@api.route("DELETE", _ITEM, access=Scope.DELETE, also=(Scope.READ,), errors=(404, 409))
async def delete_item(call: RequestContext, session_id: str, message_id: str) -> Conversation:
    """Delete one item for good.

    Anything but the words of the user or the assistant also needs the `append` scope.
    """
    return _conversation(await items.delete_item(call.db, call.owner, session_id, message_id, call.idempotency_key))


def _conversation(session: Session) -> Conversation:
    created_at = datetime.fromisoformat(session.created_at).replace(microsecond=0)
    return Conversation(session.id, "conversation", int(created_at.timestamp()), session.metadata)


def _item_list(found: list[Item], has_more: bool) -> ItemList:
    first_id, last_id = (found[0].id, found[-1].id) if found else (None, None)
    return ItemList("list", first_id, last_id, has_more, [as_listed(item) for item in found])
