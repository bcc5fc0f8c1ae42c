"""Streaming one completion from an OpenAI-compatible endpoint."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec
from aiohttp import ClientResponse
from msgspec import Struct

from chatkeep import sse
from chatkeep.chat.settings import ChatSettings
from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, ModelError, ModelRefused, ModelTimeout
from chatkeep.model.json_input import parse_document
from chatkeep.model.replies import Delta
from chatkeep.outbound import BrokenExchange, Host, NotConnected

_CONNECT_SECONDS = 10
_HEADERS = {"content-type": "application/json", "accept": sse.MEDIA_TYPE, "accept-encoding": "identity"}
_DRAIN_SECONDS = 0.05
# Under the 5 seconds after which several model servers hang up, so that no request meets a closing connection.
_IDLE_SECONDS = 3
_EVENT_BYTES = 4 * limits.MIB
_ERROR_BYTES = 16 * limits.KIB
_QUOTED_CHARACTERS = 500
_KEY_FRAGMENT = 8
_FAULTS_OF_THE_REQUEST = (400, 413, 422)


class Choice(Struct):
    delta: Delta | None = None
    finish_reason: str | None = None
    logprobs: dict[str, Any] | None = None
    error: Any = None


class Chunk(Struct):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class Provider:
    def __init__(self, settings: ChatSettings) -> None:
        self.context_tokens = settings.context_tokens
        self._key = settings.model_key or ""
        self._patience_seconds = settings.model_timeout
        self._host = Host(
            settings.model_url or "",
            {"authorization": f"Bearer {self._key}"} if self._key else {},
            connect_seconds=_CONNECT_SECONDS,
            idle_seconds=_IDLE_SECONDS,
            pool_size=0,
        )

    async def close(self) -> None:
        await self._host.close()

    async def stream(self, body: bytes, on_accepted: Callable[[], None], on_chunk: Callable[[Chunk], None]) -> None:
        """Return once the model has said that it is done. Any other ending raises `ModelError`."""
        is_finished = False
        try:
            async with (
                asyncio.timeout(self._patience_seconds) as deadline,
                self._host.request("POST", "/chat/completions", _HEADERS, body, None) as response,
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
            raise ModelError(f"The model failed: {self._quote(event.data)}")
        try:
            chunk = parse_document(event.data, Chunk)
        except InvalidRequest:
            raise ModelError("The model sent something that is not a Chat Completions chunk.") from None
        failed = [choice for choice in chunk.choices or () if choice.error or choice.finish_reason == "error"]
        if chunk.error or failed:
            cause = chunk.error or failed[0].error or "it gave no cause"
            raise ModelError(f"The model failed: {self._quote(msgspec.json.encode(cause))}")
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
        kind = ModelRefused if status in _FAULTS_OF_THE_REQUEST else ModelError
        answer = "without a stream" if status == 200 else status
        return kind(f"The model answered {answer}: {self._quote(body[:_ERROR_BYTES])}")

    def _quote(self, body: bytes) -> str:
        try:
            cause: Any = parse_document(body, object)
        except InvalidRequest:
            cause = body.decode(errors="replace")
        for name in ("error", "message"):
            if isinstance(cause, dict) and cause.get(name):
                cause = cause[name]
        text = cause if isinstance(cause, str) else msgspec.json.encode(cause).decode()
        return f"{self._scrub(text).rstrip('.') or 'it gave no cause'}."

    def _scrub(self, text: str) -> str:
        """Providers echo a key whole, cut short, escaped or starred out, so any word with part of it goes."""
        key = self._key or "***"
        fragments = [re.escape(key[at : at + _KEY_FRAGMENT]) for at in range(len(key) - _KEY_FRAGMENT + 1)]
        secret = re.compile("|".join([r"\*\*\*", rf"(?<!\w){re.escape(key)}(?!\w)", *fragments]))
        words = text.split(maxsplit=_QUOTED_CHARACTERS)
        return " ".join("[key]" if secret.search(word) else word for word in words)[:_QUOTED_CHARACTERS]


async def _events_of(response: ClientResponse) -> AsyncIterator[sse.Event]:
    parser = sse.EventParser(_EVENT_BYTES)
    async for received in response.content.iter_any():
        for event in parser.feed(received):
            yield event
    for event in parser.feed(b"\n\n\n"):  # Some servers leave out the last blank line.
        yield event
