"""Having the model write titles and rolling summaries, in the background."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from chatkeep import sharing
from chatkeep.chat import review_prompts
from chatkeep.chat.settings import ChatSettings
from chatkeep.context.window import ContextRequest
from chatkeep.formats.fields import to_raw
from chatkeep.history.messages.context import build_context
from chatkeep.history.sessions import reviews
from chatkeep.history.sessions.reviews import Claim
from chatkeep.model import limits
from chatkeep.model.errors import BudgetTooSmall, ChatkeepError, ModelError, SessionNotFound
from chatkeep.model.records import NewMetric
from chatkeep.storage import Database

if TYPE_CHECKING:
    from chatkeep.chat.provider import Provider

_log = logging.getLogger("chatkeep")

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 5  # After the store has failed.
_AT_ONCE = 4
_LEAST_JOB_SECONDS = 300  # `model_timeout` bounds a stall, and a whole answer may take far longer.
_SLACK = timedelta(seconds=30)  # Of a claim, beyond the time that its review may take.
_LEAST_PAUSE = timedelta(seconds=2)
# A summary is written while this share of the budget is still free, so that it is ready before anything is dropped.
_HEADROOM = 0.15


class Reviewer:
    def __init__(self, db: Database, provider: "Provider", settings: ChatSettings) -> None:
        self._db, self._provider, self._settings = db, provider, settings
        self._jobs = [self._write_title] * settings.auto_titles + [self._write_summary] * settings.auto_summaries
        self._job_seconds = max(_LEAST_JOB_SECONDS, settings.model_timeout)
        self._lease = timedelta(seconds=len(self._jobs) * self._job_seconds) + _SLACK

    async def run(self, new_context: Callable[[], contextvars.Context]) -> None:
        """Run until cancelled. Each review runs in a context of its own, which says whose share it takes."""
        running: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                claims = []
                try:
                    await self._db.build_index(reviews.REVIEW_INDEX)
                    claims = await reviews.claim_sessions(self._db, _AT_ONCE - len(running), self._lease)
                except Exception:
                    _log.exception("looking for sessions to review failed, and will be tried again")
                    await asyncio.sleep(_RETRY_SECONDS)
                running.update(tasks.create_task(self._review(claim), context=new_context()) for claim in claims)
                if running:
                    _, running = await asyncio.wait(running, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                else:
                    await asyncio.sleep(_POLL_SECONDS)

    async def _review(self, claim: Claim) -> None:
        sharing.step_aside()
        is_done, pause = False, timedelta()
        try:
            outcomes = [await self._attempt(job, claim) for job in self._jobs]
            is_done = all(outcomes)
            if None in outcomes:  # As long again as the session has waited, so that the pauses double.
                pause = max(_LEAST_PAUSE, abs(datetime.now(UTC) - datetime.fromisoformat(claim.updated_at)))
        finally:
            with contextlib.suppress(Exception):  # The claim then runs out by itself.
                await reviews.release(self._db, claim, is_done, pause)

    async def _attempt(self, job: Callable[[Claim], Awaitable[bool]], claim: Claim) -> bool | None:
        """Return whether there is nothing more to do until the next message, or None if the job failed."""
        try:
            async with asyncio.timeout(self._job_seconds):
                return await job(claim)
        except SessionNotFound:
            return True
        except Exception as error:
            code = error.code if isinstance(error, ChatkeepError) else type(error).__name__
            _log.warning("writing a title or a summary failed", extra={"fields": {"error": code}})
            return None

    async def _write_title(self, claim: Claim) -> bool:
        opening = await sharing.run(lambda: reviews.read_opening(self._db, claim))
        if not opening or (prompt := await sharing.in_thread(review_prompts.for_title, opening)) is None:
            return True
        text, usage = await self._ask(prompt.messages, "title")
        title = review_prompts.as_title(text)
        is_valid = await reviews.save_title(self._db, claim, title, prompt.sources, usage)
        _require_text(title)
        return is_valid

    async def _write_summary(self, claim: Claim) -> bool:
        """One call takes in only so much, so a long backlog takes several reviews."""
        settings = self._settings
        request = ContextRequest(int(settings.context_tokens * (1 - _HEADROOM)), counter=settings.counter)
        try:
            context = await sharing.run(lambda: build_context(self._db, claim.owner, claim.number, request))
        except BudgetTooSmall:
            return True
        if not context.dropped or any(repair.kind == "summary" for repair in context.repairs):
            return True
        earlier, text, entries = await sharing.run(lambda: reviews.read_uncovered(self._db, claim, limits.PAGE_ITEMS))
        count = context.dropped + any(repair.kind == "dropped_steps" for repair in context.repairs)
        prompt = await sharing.in_thread(review_prompts.for_summary, text, entries, count, settings)
        if prompt is None:
            return True
        text, usage = await self._ask(prompt.messages, "summary")
        summary = review_prompts.as_summary(text, settings)
        await reviews.save_summary(self._db, claim, summary, earlier, prompt.sources, usage)
        _require_text(summary)
        return False

    async def _ask(self, messages: list[dict[str, Any]], purpose: str) -> tuple[str, NewMetric]:
        answer = await self._provider.complete(messages, self._settings.max_output_tokens)
        measured = {"model": self._settings.model, "purpose": purpose, **(answer.usage or {})}
        # What was cut off may be thinking whose closing tag never came.
        is_whole = answer.finish_reason not in ("length", "content_filter")
        return answer.text if is_whole else "", NewMetric("usage", to_raw(measured))


def _require_text(text: str) -> None:
    if not text:
        raise ModelError("The model's answer was empty or cut off.")
