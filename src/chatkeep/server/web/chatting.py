"""Following a session, and continuing it with the server's model."""

import contextlib
from collections.abc import AsyncGenerator

import msgspec
from msgspec import Raw, Struct
from starlette.responses import PlainTextResponse, Response

from chatkeep.api import events, messages, replies
from chatkeep.api.completions import CompletionRequest, create_completion
from chatkeep.api.endpoints import RequestContext, Stream
from chatkeep.api.sessions import get_session
from chatkeep.chat.turn import HOW_TO_GO_ON
from chatkeep.formats.registry import decode
from chatkeep.history.accounts.sign_ins import verify_cookie
from chatkeep.history.messages import browsing
from chatkeep.model.callers import Scope
from chatkeep.model.entries import Append, decode_entry
from chatkeep.model.errors import ChatkeepError, InvalidRequest, Unauthenticated
from chatkeep.model.json_input import parse_strings
from chatkeep.model.names import new_id
from chatkeep.model.replies import Cancel, EventQuery
from chatkeep.model.transfer import JSON_LINES
from chatkeep.server.http.responses import encode
from chatkeep.server.http.streams import StreamResponse
from chatkeep.server.web.editing import edited, require_words
from chatkeep.server.web.routing import Visit, json_line, route
from chatkeep.sharing import in_thread

# An error of a turn ends with this advice to callers of the API, once their messages are stored.
_ADVICE = f" {HOW_TO_GO_ON}"


class _Question(Struct, forbid_unknown_fields=True):
    text: str | None = None  # Without it, the last question is answered again.
    replaces: str | None = None  # The message that it is an edit of.


@route("GET", "/sessions/{session_id}/events", Scope.READ)
async def follow_session(visit: Visit, call: RequestContext, session_id: str) -> Response:
    query = visit.parse(EventQuery, "after", "follow")
    query.files = "links"  # An event only tells the page to look again, so no file is loaded for it.
    stream = await events.follow_session(call, session_id, query)

    async def while_signed_in() -> AsyncGenerator[bytes]:
        async with contextlib.aclosing(stream.rest):
            yield stream.first
            with contextlib.suppress(Unauthenticated):
                async for chunk in stream.rest:
                    await verify_cookie(call.db, visit.secret)
                    yield chunk

    return StreamResponse(await Stream.begin(stream.media_type, while_signed_in()))


@route("GET", "/sessions/{session_id}/messages/{message_id}/words", Scope.READ)
async def get_words_to_edit(visit: Visit, call: RequestContext, session_id: str, message_id: str) -> Response:
    entry = decode_entry(await browsing.read_entry(call.db, call.owner, session_id, message_id))
    return PlainTextResponse(require_words(await in_thread(decode, entry)).text)


@route("POST", "/chat", Scope.CHAT)
async def start_chat(visit: Visit, call: RequestContext) -> Response:
    question = parse_strings(visit.form, _Question)
    if question.text is None:
        raise InvalidRequest("A new chat needs a message.", "text")
    return await _answer(visit, call, new_id("chat"), question)


@route("POST", "/sessions/{session_id}/chat", Scope.CHAT)
async def continue_chat(visit: Visit, call: RequestContext, session_id: str) -> Response:
    await get_session(call, session_id)  # Or the turn would make a deleted session anew.
    return await _answer(visit, call, session_id, parse_strings(visit.form, _Question))


@route("POST", "/sessions/{session_id}/stop", Scope.CHAT)
async def stop_reply(visit: Visit, call: RequestContext, session_id: str) -> Response:
    await replies.cancel_reply(call, session_id, parse_strings(visit.form, Cancel))
    return Response(status_code=204)


async def _answer(visit: Visit, call: RequestContext, session_id: str, question: _Question) -> Response:
    call.live.settings.choose_model(None)  # Without a model, not even an edit is stored.
    new = [] if question.text is None else [{"role": "user", "content": question.text}]
    if question.replaces is not None:
        call.owner.require(Scope.APPEND)
        if not question.text:
            raise InvalidRequest("An edited message cannot be empty.", "text")
        old = decode_entry(await browsing.read_entry(call.db, call.owner, session_id, question.replaces))
        await messages.append_messages(
            call, session_id, Append(await in_thread(edited, old, question.text), old.parent_id)
        )
        new = []
    request = CompletionRequest(messages=Raw(encode(new)), regenerate=not new, stream=True)
    in_session = msgspec.structs.replace(call, header={"x-session-id": session_id}.get)
    address = visit.url("sessions", session_id, project=None, archived=None)
    return StreamResponse(await Stream.begin(JSON_LINES, _outcome(in_session, request, address, question)))


async def _outcome(
    call: RequestContext, request: CompletionRequest, address: str, question: _Question
) -> AsyncGenerator[bytes]:
    """Say where the question is stored, and then what went wrong, if anything. The reply itself comes as events."""
    try:
        stream = await create_completion(call, request)
    except ChatkeepError as error:
        if error.status == 500 or (_ADVICE not in error.message and question.replaces is None):
            raise
        yield json_line(address=address, problem=_problem(error.code, error.message))
        return
    assert isinstance(stream, Stream)
    async with contextlib.aclosing(stream.rest):
        yield json_line(address=address)
        async for chunk in stream.rest:
            if chunk.startswith(b'data: {"error"'):
                failure = msgspec.json.decode(chunk.removeprefix(b"data:"))["error"]
                yield json_line(problem=_problem(failure["code"], failure["message"]))


def _problem(code: str, message: str) -> str:
    return "" if code == "reply_ended" else message.rpartition(_ADVICE)[0] or message
