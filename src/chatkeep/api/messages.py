"""Appending, reading, replacing and deleting messages."""

from msgspec import Struct
from msgspec.json import encode

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.native import Deleted, api
from chatkeep.history.messages import appending, batches, browsing, converting, reading, replacing
from chatkeep.history.sessions import deletion
from chatkeep.model.callers import Scope
from chatkeep.model.entries import Append, BatchPart, Entry, EntryQuery, Replacement, TranscriptQuery
from chatkeep.model.files import FilesQuery
from chatkeep.model.json_input import RawObject
from chatkeep.model.pages import Page

_MESSAGES = "/v1/sessions/{session_id}/messages"
_MESSAGE = _MESSAGES + "/{message_id}"


class Appended(Struct):
    data: list[Entry]


class TranscriptPage(Struct):
    data: list[RawObject]
    has_more: bool
    next_cursor: str | None


class Added(Struct):
    added: int


@api.route(
    "POST",
    _MESSAGES,
    access=Scope.APPEND,
    status=201,
    returns=Appended,
    errors=(404, 409, 410),
    example={"messages": [{"role": "user", "content": "Find me a train"}]},
)
async def append_messages(call: RequestContext, session_id: str, body: Append) -> bytes:
    """Append messages, all or nothing.

    With `parent_id` this is an edit or a regeneration: the new branch becomes current, and the old one stays.
    """
    entries = await appending.append_messages(call.db, call.owner, session_id, body, call.idempotency_key)
    call.live.watcher.wake(call.owner, session_id)
    return b'{"data":[%b]}' % b",".join(entries)


@api.route(
    "POST",
    "/v1/sessions/{session_id}/batches",
    access=Scope.APPEND,
    errors=(404, 409, 410),
    example={"messages": [{"role": "user", "content": "Find me a train"}]},
)
async def add_batch_part(call: RequestContext, session_id: str, body: BatchPart) -> Added:
    """Append any number of messages, all or nothing, in as many requests as they need.

    `replace` also needs the `delete` scope.
    """
    if body.replace:
        call.owner.require(Scope.DELETE)
    added = await batches.add_part(call.db, call.owner, session_id, body, call.idempotency_key)
    call.live.watcher.wake(call.owner, session_id)
    return Added(added)


@api.route("GET", _MESSAGES, access=Scope.READ, returns=Page[Entry], errors=(404,))
async def list_messages(call: RequestContext, session_id: str, query: EntryQuery) -> bytes:
    """Read the current branch, oldest first."""
    page = await reading.read_page_to_send(call.db, call.owner, session_id, query)
    has_more = b"false" if page.next_cursor is None else b"true"
    return b"".join(
        (
            b'{"data":[',
            page.joined,
            b'],"has_more":',
            has_more,
            b',"next_cursor":',
            encode(page.next_cursor),
            b"}",
        )
    )


@api.route("GET", "/v1/sessions/{session_id}/transcript", access=Scope.READ, returns=TranscriptPage, errors=(404,))
async def get_transcript(call: RequestContext, session_id: str, query: TranscriptQuery) -> bytes:
    """Read the current branch as plain messages of one format, with nothing repaired."""
    return await converting.read_transcript(call.db, call.owner, session_id, query)


@api.route("GET", _MESSAGE, access=Scope.READ, returns=Entry, errors=(404,))
async def get_message(call: RequestContext, session_id: str, message_id: str, query: FilesQuery) -> bytes:
    """Get one entry, on any branch."""
    return await browsing.read_entry(call.db, call.owner, session_id, message_id)


@api.route(
    "PUT",
    _MESSAGE,
    access=Scope.APPEND,
    also=(Scope.READ,),
    returns=Entry,
    errors=(404, 409),
    example={"message": {"role": "user", "content": "Find me a bus"}},
)
async def put_message(call: RequestContext, session_id: str, message_id: str, body: Replacement) -> bytes:
    """Replace an entry's message. It keeps its id, its place and its time."""
    return await replacing.put_message(call.db, call.owner, session_id, message_id, body, call.idempotency_key)


@api.route("DELETE", _MESSAGES, access=Scope.DELETE, errors=(404,))
async def clear_session(call: RequestContext, session_id: str) -> Deleted:
    """Delete all of a session's messages for good. It keeps its number, title and other labels."""
    await deletion.clear_session(call.db, call.owner, session_id, call.idempotency_key)
    return Deleted(session_id, True)


@api.route("DELETE", _MESSAGE, access=Scope.DELETE, errors=(404,))
async def delete_message(call: RequestContext, session_id: str, message_id: str) -> Deleted:
    """Delete one message for good. Its children join its parent.

    Anything but the words of the user or the assistant also needs the `append` scope.
    """
    await deletion.delete_message(call.db, call.owner, session_id, message_id, call.idempotency_key)
    return Deleted(message_id, True)
