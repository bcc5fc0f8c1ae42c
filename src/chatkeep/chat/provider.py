"""Streaming one completion from an OpenAI-compatible endpoint."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from aiohttp import ClientResponse
from msgspec import Raw
from yarl import URL

from chatkeep import sse
from chatkeep.chat.failures import failure_in_stream, refusal
from chatkeep.chat.incoming import Chunk, IncomingReply, Increment
from chatkeep.chat.outgoing import request_body
from chatkeep.chat.retries import Retries, retry_after
from chatkeep.chat.settings import ChatSettings
from chatkeep.formats.fields import to_raw
from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, ModelError, ModelTimeout
from chatkeep.model.json_input import parse_document
from chatkeep.model.names import new_id
from chatkeep.outbound import BrokenExchange, Host, NotConnected

_PATH = "/chat/completions"
_CONNECT_SECONDS = 10
_HEADERS = {"content-type": "application/json", "accept": sse.MEDIA_TYPE, "accept-encoding": "identity"}
_DRAIN_SECONDS = 0.05
# Under the 5 seconds after which several model servers hang up, so that no request meets a closing connection.
_IDLE_SECONDS = 3
_EVENT_BYTES = 4 * limits.MIB
_ERROR_BYTES = 16 * limits.KIB


class Answer(NamedTuple):
    text: str  # Without reasoning.
    finish_reason: str | None
    usage: dict[str, Any] | None


class Provider:
    def __init__(self, settings: ChatSettings) -> None:
        self.context_tokens, self.counter = settings.context_tokens, settings.counter
        self.profile = profile = settings.profile
        self._model = settings.choose_model(None)
        self._url = settings.model_url or ""
        self._key = settings.model_key or ""
        self._patience_seconds = settings.model_timeout
        self._host = Host(
            str(URL(self._url).origin()),
            {profile.key_header: profile.key_prefix + self._key} if self._key else {},
            connect_seconds=_CONNECT_SECONDS,
            idle_seconds=_IDLE_SECONDS,
            pool_size=0,
        )

    async def close(self) -> None:
        await self._host.close()

    async def complete(self, messages: list[dict[str, Any]], max_tokens: int) -> Answer:
        """Ask the default model, outside any session. A failure raises `ModelError`."""
        reply, increments = IncomingReply(new_id("msg")), list[Increment]()
        parameters = {"model": self._model, "max_tokens": max_tokens}
        await self.stream(parameters, list(map(to_raw, messages)), reply, lambda: None, increments.append)
        return Answer("".join(delta.get("content", "") for delta, _ in increments), reply.finish_reason, reply.usage)

    async def stream(
        self,
        parameters: dict[str, Any],
        messages: Sequence[Raw],
        reply: IncomingReply,
        on_accepted: Callable[[], None],
        on_increment: Callable[[Increment], None],
    ) -> None:
        """Return once the model has said that it is done. Any other ending raises `ModelError`."""

        def take(chunk: Chunk) -> None:
            if increment := reply.take(chunk):
                on_increment(increment)

        target, body = self._target(parameters["model"]), request_body(self.profile, parameters, messages)
        retries = Retries()
        while True:
            try:
                return await self._attempt(target, body, on_accepted, take)
            except ModelError as error:
                if reply.has_begun or (pause := retries.pause_after(error)) is None:
                    raise
            await asyncio.sleep(pause)

    def _target(self, model: str) -> str:
        """Azure names the model in the path, and its portal shows the whole URL rather than a base."""
        url = URL(self._url.replace("{model}", quote(model, safe="")))
        path = url.raw_path.rstrip("/").removesuffix(_PATH) + _PATH
        return f"{path}?{url.raw_query_string}" if url.raw_query_string else path

    async def _attempt(
        self, target: str, body: bytes, on_accepted: Callable[[], None], on_chunk: Callable[[Chunk], None]
    ) -> None:
        is_finished = False
        try:
            async with (
                asyncio.timeout(self._patience_seconds) as deadline,
                self._host.request("POST", target, _HEADERS, body, None) as response,
            ):
                if response.status != 200 or "json" in response.headers.get("content-type", ""):
                    raise await self._refusal(response)
                on_accepted()
                async for event in _events_of(response):
                    if event.data.strip() == b"[DONE]":
                        is_finished = True
                        # Reading on to the end lets the connection be used again.
                        deadline.reschedule(asyncio.get_running_loop().time() + _DRAIN_SECONDS)
                        continue
                    chunk = self._parse(event)
                    on_chunk(chunk)
                    is_finished = is_finished or any(choice.finish_reason for choice in chunk.choices or ())
                    if chunk.choices:  # Keep-alive comments do not count, or a stall could last for ever.
                        deadline.reschedule(asyncio.get_running_loop().time() + self._patience_seconds)
        except (TimeoutError, BrokenExchange, sse.EventTooLarge) as error:
            if not is_finished:
                raise self._broken(error) from error
        if not is_finished:
            raise ModelError("The model's stream ended before the reply did.")

    def _parse(self, event: sse.Event) -> Chunk:
        if event.name == "error":
            raise failure_in_stream(event.data, self._key)
        try:
            chunk = parse_document(event.data, Chunk)
        except InvalidRequest:
            raise ModelError("The model sent something that is not a Chat Completions chunk.") from None
        failed = [choice for choice in chunk.choices or () if choice.error or choice.finish_reason == "error"]
        if chunk.error or failed:
            cause = chunk.error or failed[0].error or "it gave no cause"
            raise failure_in_stream(msgspec.json.encode(cause), self._key)
        return chunk

    def _broken(self, error: Exception) -> ModelError:
        if isinstance(error, TimeoutError):
            return ModelTimeout(f"The model sent nothing for {self._patience_seconds:g} seconds.")
        if isinstance(error, sse.EventTooLarge):
            return ModelError(f"The model sent a chunk of more than {_EVENT_BYTES // limits.MIB} MiB.")
        if isinstance(error, NotConnected):
            return ModelError(f"Cannot connect to the model at CHATKEEP_MODEL_URL: {error}.")
        return ModelError(f"The connection to the model broke: {error}.")

    async def _refusal(self, response: ClientResponse) -> ModelError:
        status, body = response.status, b""
        if 300 <= status < 400:
            return ModelError(f"The model answered {status}. Redirects are not followed; check CHATKEEP_MODEL_URL.")
        async for received in response.content.iter_any():
            body += received
            if len(body) > _ERROR_BYTES:
                break
        return refusal(status, body[:_ERROR_BYTES], self._key, retry_after(response.headers))


async def _events_of(response: ClientResponse) -> AsyncIterator[sse.Event]:
    parser = sse.EventParser(_EVENT_BYTES)
    async for received in response.content.iter_any():
        for event in parser.feed(received):
            yield event
    for event in parser.feed(b"\n\n\n"):  # Some servers leave out the last blank line.
        yield event
