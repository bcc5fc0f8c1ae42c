"""One turn: call the model, pass each delta on at once, and store them in batches. It outlives its caller."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Raw

from chatkeep import sharing
from chatkeep.chat.incoming import IncomingReply, Increment
from chatkeep.chat.questions import Prompt
from chatkeep.chat.reasoning import ReasoningFilter
from chatkeep.context.window import ContextRequest
from chatkeep.formats.deltas import as_delta, hide_reasoning
from chatkeep.formats.fields import object_at, text_at, without_none
from chatkeep.history.files.inlining import inlined
from chatkeep.history.messages.context import build_context
from chatkeep.history.replies import turns
from chatkeep.history.replies.turns import LEASE_SECONDS, Slot
from chatkeep.model.entries import Entry
from chatkeep.model.errors import (
    ChatkeepError,
    Gone,
    ModelError,
    NotFound,
    ReplyEnded,
    TurnInterrupted,
    Unavailable,
)
from chatkeep.model.records import NewMetric
from chatkeep.model.replies import Chunks, Delta
from chatkeep.storage import Database

if TYPE_CHECKING:
    from chatkeep.chat.provider import Provider

_log = logging.getLogger("chatkeep")

_BATCH_SECONDS = 0.05
_CHECK_SECONDS = 0.25
_RENEW_SECONDS = LEASE_SECONDS / 5
_QUIET_SECONDS = 15
HOW_TO_GO_ON = (
    "Your messages are stored, so do not send them again. To ask for another reply, "
    'POST /v1/chat/completions with "messages": [] and "regenerate": true.'
)


class Turn:
    """The caller's side of a turn."""

    def __init__(self, slot: Slot, model: str) -> None:
        self.slot = slot
        self.model = model
        self.entry = slot.entry
        self.facts: dict[str, Any] = {}  # The finished entry's `response_metadata`.
        self._unread: list[Increment] | None = []
        self._news = asyncio.Event()
        self._is_accepted = self._is_over = False
        self._error: ChatkeepError | None = None

    async def accepted(self) -> None:
        """Wait for the model to take the request, so that a refusal can still be an HTTP error."""
        while not self._is_accepted and not self._is_over:
            await self._news.wait()
            self._news.clear()
        if self._error and not self._is_accepted:
            raise self._error

    async def increments(self) -> AsyncGenerator[list[Increment]]:
        """It ends once the reply is stored whole, or else raises. An empty list marks a quiet spell."""
        try:
            while self._unread or not self._is_over:
                if not self._unread:
                    self._news.clear()
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_QUIET_SECONDS):
                            await self._news.wait()
                        continue
                unread, self._unread = self._unread or [], []
                yield unread
        finally:
            self._unread = None
        if self._error:
            raise self._error

    def accept(self) -> None:
        self._is_accepted = True
        self._news.set()

    def pass_on(self, increment: Increment) -> None:
        if self._unread is not None:
            self._unread.append(increment)
            self._news.set()

    def end(self, entry: Entry, cause: ChatkeepError | None) -> None:
        self.entry = entry
        self.facts = msgspec.json.decode(entry.response_metadata) if entry.response_metadata else {}
        if entry.status != "complete":
            self._error = cause or _ended_early(self.facts)
            if not isinstance(cause, Gone):
                self._error.message += f" {HOW_TO_GO_ON}"
        self._is_over = True
        self._news.set()


async def replay(db: Database, turn: Turn) -> None:
    """Give a repeated request the first one's reply, once that has ended."""
    entry = turn.entry
    while entry.status == "streaming":
        await asyncio.sleep(_CHECK_SECONDS)
        try:
            entry = await turns.read_slot(db, turn.slot)
        except NotFound:
            raise _deleted() from None
    if entry.status == "complete":
        turn.pass_on(Increment(as_delta(msgspec.json.decode(hide_reasoning(entry).message))))
    turn.end(entry, None)


class Writer:
    """The model's side of a turn."""

    def __init__(self, db: Database, turn: Turn, prompt: Prompt, on_stored: Callable[[], None]) -> None:
        self._db = db
        self._turn = turn
        self._slot = turn.slot
        self._on_stored = on_stored
        self._prompt = prompt
        self._reply = IncomingReply(turn.entry.id)
        self._reasoning = ReasoningFilter(prompt.keeps_reasoning)
        self._unsaved: list[Delta] = []
        self._has_unsaved = asyncio.Event()
        self._using_store = asyncio.Lock()
        self._offset = 0
        self._started = time.monotonic()
        self._first_token_ms: int | None = None

    async def run(self, provider: "Provider", parameters: dict[str, Any], stop: asyncio.Future[None]) -> None:
        """The lease is renewed, and a cancel or a shutdown is noticed, also while the model waits to be asked again."""
        asking = asyncio.create_task(self._ask(provider, parameters))
        saving = asyncio.create_task(self._save_as_it_comes())
        try:
            await asyncio.wait([asking, saving, stop], return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
            async with self._using_store:  # A cancelled statement would cost its connection.
                saving.cancel()
            asked, saved = await asyncio.gather(asking, saving, return_exceptions=True)
            failure = next((one for one in (asked, saved) if isinstance(one, Exception)), None)
            if asked is not None and failure is None:
                failure = TurnInterrupted("The server shut down before the reply was finished.")
            await self._end(None if asked is None else failure)

    async def _ask(self, provider: "Provider", parameters: dict[str, Any]) -> None:
        slot = self._slot
        request = ContextRequest(
            provider.context_tokens,
            alternates=provider.profile.alternates,
            counter=provider.counter,
            instructions=self._prompt.instructions,
        )

        async def read_prompt() -> list[Raw]:
            context = await build_context(self._db, slot.owner, slot.number, request, tip_id=slot.entry.parent_id)
            return [Raw(await inlined(self._db, slot.owner, bytes(message))) for message in context.messages]

        await provider.stream(parameters, await sharing.run(read_prompt), self._reply, self._turn.accept, self._take)

    def _take(self, increment: Increment) -> None:
        if self._first_token_ms is None:
            self._first_token_ms = self._elapsed_ms()
        self._turn.pass_on(increment)
        if kept := self._reasoning.to_store(increment.delta, self._reply.calls > 0):
            self._unsaved += kept
            self._has_unsaved.set()

    async def _save_as_it_comes(self) -> None:
        """It ends only by raising, which it does when the reply has been cancelled or deleted."""
        renewed = time.monotonic()
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS):
                    await self._has_unsaved.wait()
            await asyncio.sleep(_BATCH_SECONDS)
            self._has_unsaved.clear()
            try:
                async with self._using_store:
                    if self._unsaved or time.monotonic() - renewed > _RENEW_SECONDS:
                        await self._save()
                        renewed = time.monotonic()
                    elif (await turns.read_slot(self._db, self._slot)).status != "streaming":
                        raise ReplyEnded("The reply has ended.")
            except Unavailable:
                if time.monotonic() - renewed > LEASE_SECONDS:
                    raise

    async def _save(self) -> None:
        batch = self._unsaved.copy()
        await turns.save_progress(self._db, self._slot, Chunks(self._offset, batch))
        del self._unsaved[: len(batch)]
        self._offset += len(batch)
        self._on_stored()

    async def _end(self, failure: Exception | None) -> None:
        status: Literal["complete", "incomplete"] = "complete" if failure is None else "incomplete"
        cause = _as_cause(failure)
        facts = {"model": self._turn.model} | _ending(self._reply, failure, cause)
        measured = {"model": self._turn.model, **(self._reply.usage or {})}
        measured |= {"first_token_ms": self._first_token_ms, "latency_ms": self._elapsed_ms()}
        metric = NewMetric("usage", Raw(msgspec.json.encode(measured)), self._slot.entry.id)
        entry, give_up_at = self._slot.entry, time.monotonic() + LEASE_SECONDS
        while entry.status == "streaming":
            try:
                chunks = Chunks(self._offset, self._unsaved)
                entry = await turns.end_turn(self._db, self._slot, chunks, status, facts, metric)
            except Exception as error:
                if not isinstance(error, Unavailable) or time.monotonic() > give_up_at:
                    cause = _as_cause(error)  # The lease runs out, and upkeep ends the reply with what was saved.
                    break
                await asyncio.sleep(_CHECK_SECONDS)
        self._turn.end(entry, cause)
        self._on_stored()

    def _elapsed_ms(self) -> int:
        return round((time.monotonic() - self._started) * 1000)


def _ending(reply: IncomingReply, failure: Exception | None, cause: ChatkeepError | None) -> dict[str, Any]:
    """Why the reply ended, for its `response_metadata`."""
    reason = reply.finish_reason or ("tool_calls" if reply.calls else "stop")
    if failure is not None:
        reason = "interrupted" if isinstance(failure, TurnInterrupted) or _is_store_away(failure) else "error"
    error = cause and without_none(code=cause.code, message=cause.message)
    if error and isinstance(cause, ModelError):
        error |= without_none(model_status=cause.model_status, model_code=cause.model_code)
    used_cap = reply.reasoning_used_cap or None
    return without_none(finish_reason=reason, reasoning_used_cap=used_cap, error=error, usage=reply.usage)


def _ended_early(facts: dict[str, Any]) -> ReplyEnded:
    said = f"The reply ended early ({facts.get('finish_reason')}), and is stored as incomplete."
    cause = text_at(object_at(facts, "error"), "message")
    return ReplyEnded(f"{said} {cause}" if cause else said)


def _is_store_away(failure: Exception) -> bool:
    return isinstance(failure, Unavailable) and not isinstance(failure, ModelError)


def _as_cause(failure: Exception | None) -> ChatkeepError | None:
    if failure is None or isinstance(failure, ReplyEnded):
        return None
    if isinstance(failure, NotFound):
        return _deleted()
    if _is_store_away(failure):  # Unlike `Unavailable`, this one does not invite the same request again.
        return TurnInterrupted("The store could not be written to, so the reply was stopped.")
    if isinstance(failure, ChatkeepError) and failure.status != 500:
        _log.warning("turn failed", extra={"fields": {"error": failure.code}})
        return failure
    _log.error("turn failed", exc_info=failure)
    return TurnInterrupted("Something went wrong in the server. Its log has the cause.")


def _deleted() -> Gone:
    return Gone("The reply or its session has been deleted.")
