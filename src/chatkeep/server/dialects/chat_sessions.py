"""The Chat Sessions API: `/api/chat-sessions` and `/api/chat`, where a session goes by its number."""

import re
from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from email.utils import format_datetime
from functools import lru_cache
from typing import Annotated, Any, cast

from msgspec import Meta, Struct

from chatkeep.api.endpoints import Api, RequestContext
from chatkeep.formats.transcript import PLAIN_ROLES, ParsedEntry, PlainRole, shown_text
from chatkeep.history.messages.transcripts import open_transcript, take_entries
from chatkeep.history.sessions import deletion, lifecycle, metrics, session_previews
from chatkeep.model import limits
from chatkeep.model.callers import Scope
from chatkeep.model.errors import (
    BadRequest,
    ChatkeepError,
    InvalidRequest,
    LimitExceeded,
    NotFound,
    SessionNotFound,
)
from chatkeep.model.json_input import RawObject
from chatkeep.model.pages import PageQuery
from chatkeep.model.transfer import Download
from chatkeep.server.dialects.shared import OffsetTime, Rename, to_offset_time
from chatkeep.server.http.responses import ITEMS, list_response

_DEFAULT_SESSIONS = 20
_MOST_SESSIONS = 100
_MOST_MESSAGES = 1000
_INTEGER = re.compile(r"([+-]?)([0-9]+)")
# Taken as text, because this API gives a meaning to values that a strict parser would refuse.
_IntegerText = Annotated[str | None, Meta(extra_json_schema={"type": "integer"})]


class Failure(Struct):
    success: Annotated[bool, Meta(extra_json_schema={"const": False})]
    error: str


class Success(Struct):
    success: Annotated[bool, Meta(extra_json_schema={"const": True})]


class ChatMetric(Struct):
    id: int
    type: str
    data: RawObject


class ChatSession(Struct, gc=False):
    id: int
    agent_type: str
    title: str
    user_id: int
    created_at: Annotated[str, Meta(examples=["Tue, 01 Sep 2026 09:30:00 GMT"])]
    last_message: str | None
    latest_metrics: ChatMetric | None


class ChatSessions(Success, omit_defaults=True):
    """The paging fields come only when `page` or `limit` was given."""

    sessions: list[ChatSession]
    total: int | None = None
    page: int | None = None
    limit: int | None = None
    hasMore: bool | None = None  # noqa: N815


class ChatSessionsQuery(Struct):
    page: Annotated[_IntegerText, Meta(description="From 1. Lower or unreadable values mean 1.")] = None
    limit: Annotated[_IntegerText, Meta(description="From 1 to 100. Other values mean 20.")] = None


class ChatMessagesQuery(Struct):
    mission_id: Annotated[str, Meta(description="Only messages of this mission.")] = ""
    limit: Annotated[_IntegerText, Meta(description="The most messages to return. Over 1,000 means 1,000.")] = None
    latest: Annotated[bool, Meta(description="With `limit`, take the newest messages.")] = False


class ChatLine(Struct, gc=False):
    role: PlainRole
    content: str
    timestamp: OffsetTime
    html_generation_id: str | int | None
    mission_id: str | None
    message_type: str | None
    step_index: int | None
    step_id: str | int | None


class ChatLines(Success):
    messages: list[ChatLine]


class CopiedMetric(Struct):
    metrics_type: str
    metrics_data: RawObject


class Opening(Struct):
    message: str
    metrics: list[CopiedMetric]


class Copied(Success):
    data: Opening


class Confirmation(Success):
    message: str


class Renamed(Confirmation):
    title: str


def explain(error: ChatkeepError) -> tuple[int, Failure]:
    if isinstance(error, SessionNotFound):
        return 403, Failure(False, "The session does not belong to the caller.")
    is_bad_request = isinstance(error, InvalidRequest) and not isinstance(error, LimitExceeded)
    return 400 if is_bad_request else error.status, Failure(False, error.message)


api = Api("Chat Sessions", ("/api",), Failure, explain)


@api.route("GET", "/api/chat-sessions", access=Scope.READ, returns=ChatSessions)
async def list_chats(call: RequestContext, query: ChatSessionsQuery) -> bytes | Download:
    """List sessions, latest created first. With neither `page` nor `limit`, list them all."""
    if query.page is None and query.limit is None:
        batches = (_chats(batch) async for batch in session_previews.all_previews(call.db, call.owner))
        return await list_response(ChatSessions(True, cast(Any, ITEMS)), batches)
    page = max(_integer(query.page) or 1, 1)
    limit = _integer(query.limit)
    if limit is None or not 1 <= limit <= _MOST_SESSIONS:
        limit = _DEFAULT_SESSIONS
    found, total = await session_previews.page_of_previews(call.db, call.owner, (page - 1) * limit, limit)
    envelope = ChatSessions(True, cast(Any, ITEMS), total, page, limit, page * limit < total)
    return await list_response(envelope, (_chats(batch) async for batch in found))


@api.route("GET", "/api/chat/messages/{session_id}", access=Scope.READ, returns=ChatLines)
async def list_chat_messages(call: RequestContext, session_id: str, query: ChatMessagesQuery) -> bytes | Download:
    """List a session's messages, oldest first."""
    number, mission_id = _session_number(session_id), query.mission_id

    def wanted(entries: list[ParsedEntry]) -> list[ParsedEntry]:
        of_mission = [entry for entry in entries if entry.mission_id == mission_id] if mission_id else entries
        return [entry for entry in of_mission if entry.message.role in PLAIN_ROLES]

    if not query.limit:
        transcript = await open_transcript(call.db, call.owner, number)
        batches = (_lines(wanted(entries)) async for entries in transcript.pages())
        return await list_response(ChatLines(True, cast(Any, ITEMS)), batches)
    limit = _integer(query.limit)
    if limit is None or limit < 1:
        raise BadRequest("limit must be a whole number, 1 or more.", "limit")
    window = take_entries(call.db, call.owner, number, min(limit, _MOST_MESSAGES), wanted, query.latest)
    return await list_response(ChatLines(True, cast(Any, ITEMS)), (_lines(entries) async for entries in window))


@api.route("GET", "/api/chat/{session_id}/copy", access=Scope.READ, returns=Copied, errors=(404,))
async def copy_chat(call: RequestContext, session_id: str) -> bytes | Download:
    """Get a session's first user message, and all of its metrics."""
    number = _session_number(session_id)
    window = take_entries(
        call.db, call.owner, number, 1, lambda entries: [t for t in entries if t.message.role == "user"]
    )
    opening = [entry async for entries in window for entry in entries]
    if not opening:
        raise NotFound("The session has no user message to copy.")
    data = Opening(shown_text(opening[0].message), cast(Any, ITEMS))
    return await list_response(Copied(True, data), _copied_metrics(call, number))


@api.route("PUT", "/api/chat/{session_id}/rename", access=Scope.RENAME, example={"title": "Oslo in May"})
async def rename_chat(call: RequestContext, session_id: str, body: Rename) -> Renamed:
    """Rename a session."""
    session = await lifecycle.update_session(
        call.db, call.owner, _session_number(session_id), body.as_changes(), call.idempotency_key
    )
    return Renamed(True, "Session renamed successfully", session.title)


@api.route("DELETE", "/api/chat/{session_id}", access=Scope.DELETE)
async def delete_chat(call: RequestContext, session_id: str) -> Confirmation:
    """Delete a session with its messages, metrics and diagram."""
    await deletion.delete_session(call.db, call.owner, _session_number(session_id), call.idempotency_key)
    return Confirmation(True, "Chat session deleted successfully")


def _integer(text: str | None) -> int | None:
    """None if unreadable. One too long for the databases comes back as the largest that they take."""
    match = _INTEGER.fullmatch((text or "").strip())
    if match is None:
        return None
    size = min(int(match[2].lstrip("0")[:20] or 0), limits.LARGEST_INTEGER)
    return -size if match[1] == "-" else size


def _session_number(text: str) -> int:
    number = _integer(text)
    if number is None or abs(number) == limits.LARGEST_INTEGER:
        raise BadRequest(f"session_id must be a whole number below {limits.LARGEST_INTEGER}.", "session_id")
    return number


@lru_cache(maxsize=1024)
def _http_day(day: str) -> str:
    return format_datetime(datetime.fromisoformat(day))[:16]


def _chats(batch: Iterable[session_previews.SessionPreview]) -> list[ChatSession]:
    return [
        ChatSession(
            one.number,
            one.agent_type,
            one.title,
            one.owner_id,
            f"{_http_day(one.created_at[:10])} {one.created_at[11:19]} GMT",
            one.last_text,
            ChatMetric(*one.latest_metric) if one.latest_metric else None,
        )
        for one in batch
    ]


def _lines(entries: list[ParsedEntry]) -> list[ChatLine]:
    return [
        ChatLine(
            PLAIN_ROLES[entry.message.role],
            shown_text(entry.message),
            to_offset_time(entry.created_at),
            entry.html_generation_id,
            entry.mission_id,
            entry.message_type,
            entry.step_index,
            entry.step_id,
        )
        for entry in entries
    ]


async def _copied_metrics(call: RequestContext, number: int) -> AsyncIterator[list[CopiedMetric]]:
    query = PageQuery()
    while True:
        page = await metrics.list_metrics(call.db, call.owner, number, query)
        yield [CopiedMetric(metric.type, metric.data) for metric in page.data]
        if not page.has_more:
            return
        query = PageQuery(cursor=page.next_cursor)
