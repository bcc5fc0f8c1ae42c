"""Chatting in the Chat History dialect: `/agent`, with answers as lines of JSON."""

import json
from collections.abc import AsyncGenerator
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from chatkeep.api.endpoints import RequestContext, Stream
from chatkeep.chat.questions import read_prompt
from chatkeep.chat.reasoning import reasoning_of
from chatkeep.chat.turn import Turn
from chatkeep.history.replies.turns import reset_session
from chatkeep.model.callers import Scope
from chatkeep.model.errors import BadRequest, ChatkeepError, InvalidRequest
from chatkeep.model.names import Id, check_id, check_ids
from chatkeep.model.sessions import NewSession
from chatkeep.server.dialects.chat_history import Envelope, api

_NDJSON = "application/x-ndjson"
_AGENTS = ("/agent/{ontology_id}", "/api/v1/agent/{ontology_id}")


class AgentSession(Struct, kw_only=True):
    session_id: Annotated[Id | None, Meta(description="`default` if left out.")] = None

    def __post_init__(self) -> None:
        check_ids(session_id=self.session_id)

    @property
    def chosen_id(self) -> str:
        return self.session_id or "default"


class AgentMessage(AgentSession):
    message: str
    model: str | None = None
    attachment_paths: Annotated[list[str] | None, Meta(description="Refused unless empty.")] = None


@api.route(
    "POST",
    *(path + "/chat" for path in _AGENTS),
    access=Scope.CHAT,
    returns=_NDJSON,
    errors=(409, 410, 501, 502, 504),
    example={"message": "Find me a train", "session_id": "trip"},
)
async def agent_chat(call: RequestContext, ontology_id: str, body: AgentMessage) -> Stream:
    """Continue a session with a model, creating it in this project if need be."""
    settings = call.live.settings
    model = settings.choose_model(body.model)
    check_id(ontology_id, "ontology_id")
    if not body.message.strip():
        raise BadRequest("message cannot be blank.", "message")
    if body.attachment_paths:
        raise InvalidRequest("This server keeps no files. Put their text in message.", "attachment_paths")
    messages = Raw(msgspec.json.encode([{"role": "user", "content": body.message}]))
    session = NewSession(body.chosen_id, project=ontology_id)
    prompt = await read_prompt(session, messages, False, settings)
    prompt.keeps_reasoning = False  # This dialect has no tools, and promises that reasoning is never stored.
    parameters = {"model": model, "max_tokens": settings.max_output_tokens}
    turn = await call.live.take_turn(call.owner, prompt, parameters, call.idempotency_key, body)
    return await Stream.begin(_NDJSON, _lines(turn, ontology_id))


@api.route(
    "POST",
    *(path + "/reset" for path in _AGENTS),
    access=Scope.DELETE,
    errors=(409,),
    example={"session_id": "trip"},
    body_is_optional=True,
)
async def agent_reset(call: RequestContext, ontology_id: str, body: AgentSession) -> Envelope[None]:
    """Empty a session's history."""
    check_id(ontology_id, "ontology_id")
    await reset_session(call.db, call.owner, body.chosen_id, call.idempotency_key)
    return Envelope("success", "Session reset", None)


async def _lines(turn: Turn, project: str) -> AsyncGenerator[bytes]:
    yield _line("metadata", project_id=project, model=turn.model, context_loaded=turn.entry.seq > 2)
    try:
        async for increments in turn.increments():
            texts = (
                (kind, text)
                for delta, _ in increments
                for kind, text in (
                    ("reasoning", reasoning_of(delta)),
                    ("content", delta.get("content") or delta.get("refusal")),
                )
            )
            yield b"".join(_line(kind, chunk=text) for kind, text in texts if text) if increments else b"\n"
    except ChatkeepError as error:
        yield _line("error", status="error", message=error.message)
    else:
        yield _line("done", project_id=project)


def _line(kind: str, **data: object) -> bytes:
    # In ASCII, because the SDK would split a line at U+2028.
    return json.dumps({"type": kind, "data": data}).encode() + b"\n"
