"""OpenAI's Chat Completions, with the history supplied by the server."""

import functools
from collections.abc import AsyncGenerator
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from chatkeep import sse
from chatkeep.api.conversations import OpenAIError, explain
from chatkeep.api.endpoints import Api, RequestContext, Stream
from chatkeep.chat.questions import read_prompt
from chatkeep.chat.turn import Turn
from chatkeep.formats.deltas import hide_reasoning, join
from chatkeep.model.callers import Scope
from chatkeep.model.entries import RawMessage, RawMessageList
from chatkeep.model.errors import BadRequest, ChatkeepError, Overloaded, RateLimited, RequestTimeout
from chatkeep.model.names import check_id
from chatkeep.model.sessions import NewSession

# Listed, because a gateway's own parameters could change the model, its address or the cap on output.
PASSED_ON = (
    *("tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "reasoning", "verbosity"),
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "logit_bias", "logprobs", "top_logprobs"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "prediction"),
    *("metadata", "user", "safety_identifier", "prompt_cache_key"),
    *("thinking", "enable_thinking", "reasoning_format", "include_reasoning"),
)

_TokenCount = Annotated[int, Meta(ge=1, description="Lowered to the server's cap.")]
_PassedOn: Any = msgspec.defstruct(
    "PassedOn",
    [(name, Annotated[Raw, Meta(description="Passed to the model.")] | UnsetType, UNSET) for name in PASSED_ON],
    kw_only=True,
)


class StreamOptions(Struct):
    include_usage: bool | None = None


class TemplateOptions(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """How llama.cpp and vLLM are told to think. Other keys could replace the template or the messages."""

    enable_thinking: bool | None = None
    thinking: bool | None = None
    reasoning_effort: str | None = None


class CompletionRequest(_PassedOn, forbid_unknown_fields=True):  # type: ignore[misc, call-arg]
    messages: RawMessageList
    model: str | None = None
    regenerate: Annotated[bool, Meta(description="Answer the last user message or tool result again.")] = False
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_completion_tokens: _TokenCount | None = None
    max_tokens: _TokenCount | None = None
    n: Annotated[int, Meta(ge=1, le=1, description="A turn has one reply.")] | None = None
    store: Annotated[
        bool | None,
        Meta(description="The turn is always stored here. OpenAI and Azure are sent `metadata` only with this."),
    ] = None
    chat_template_kwargs: TemplateOptions | UnsetType = UNSET


class CompletionChoice(Struct):
    index: int
    message: RawMessage
    finish_reason: str
    logprobs: dict[str, Any] | None


class Completion(Struct):
    id: Annotated[str, Meta(description="The id of the reply's entry.")]
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[CompletionChoice]
    usage: dict[str, Any] | None


def retry_advice(error: ChatkeepError) -> dict[str, str]:
    """OpenAI's SDK resends with no idempotency key, so it may do so only if nothing can have been stored."""
    stored_nothing = isinstance(error, Overloaded | RateLimited | RequestTimeout)
    return {} if stored_nothing else {"x-should-retry": "false"}


api = Api("OpenAI Chat Completions", ("/v1/chat",), OpenAIError, explain, retry_advice)


@api.route(
    "POST",
    "/v1/chat/completions",
    access=Scope.CHAT,
    returns=Completion,
    errors=(409, 410, 501, 502, 504),
    example={"messages": [{"role": "user", "content": "Find me a train"}]},
)
async def create_completion(call: RequestContext, body: CompletionRequest) -> Completion | Stream:
    """Continue the session in `X-Session-Id` with a model, creating it if need be.

    Send only the new user messages or tool results. System messages apply to this call alone.
    With `stream`, the answer is server-sent `chat.completion.chunk` events.
    """
    settings = call.live.settings
    model = settings.choose_model(body.model)
    session_id = call.header("x-session-id")
    if session_id is None:
        raise BadRequest("Name the session in the X-Session-Id header. A new id starts a new one.", "X-Session-Id")
    check_id(session_id, "X-Session-Id")
    prompt = await read_prompt(NewSession(session_id), body.messages, body.regenerate, settings)
    cap = min(filter(None, (settings.max_output_tokens, body.max_completion_tokens, body.max_tokens)))
    parameters = {
        name: value for name in (*PASSED_ON, "chat_template_kwargs") if (value := getattr(body, name)) is not UNSET
    }
    parameters |= {"model": model, "max_tokens": cap, "store": body.store}
    turn = await call.live.take_turn(call.owner, prompt, parameters, call.idempotency_key, body)
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return await Stream.begin(sse.MEDIA_TYPE, _chunks(turn, with_usage))
    logprobs = join(
        [increment.logprobs async for increments in turn.increments() for increment in increments if increment.logprobs]
    )
    choice = CompletionChoice(0, hide_reasoning(turn.entry).message, turn.facts["finish_reason"], logprobs or None)
    return Completion(turn.entry.id, "chat.completion", _created(turn), turn.model, [choice], turn.facts.get("usage"))


async def _chunks(turn: Turn, with_usage: bool) -> AsyncGenerator[bytes]:
    labels = {"id": turn.entry.id, "object": "chat.completion.chunk", "created": _created(turn), "model": turn.model}
    chunk = functools.partial(_choice_chunk, labels)
    yield chunk({"role": "assistant", "content": ""})
    try:
        async for increments in turn.increments():
            yield b"".join(chunk(*increment) for increment in increments) or sse.HEARTBEAT
    except ChatkeepError as error:
        yield _event(explain(error)[1])
        return
    usage = _event(labels | {"choices": [], "usage": turn.facts.get("usage")}) if with_usage else b""
    yield chunk({}, None, turn.facts["finish_reason"]) + usage + sse.Event("", b"[DONE]").encode()


def _choice_chunk(labels: dict[str, Any], delta: object, logprobs: object = None, reason: str | None = None) -> bytes:
    return _event(labels | {"choices": [{"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": reason}]})


def _event(content: object) -> bytes:
    return sse.Event("", msgspec.json.encode(content)).encode()


def _created(turn: Turn) -> int:
    return int(datetime.fromisoformat(turn.entry.created_at).timestamp())
