"""The turns, reviews and event streams that one worker has going."""

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Callable
from typing import Any

from chatkeep import sharing
from chatkeep.chat.questions import Prompt
from chatkeep.chat.reviewer import Reviewer
from chatkeep.chat.settings import ChatSettings
from chatkeep.chat.turn import Turn, Writer, replay
from chatkeep.chat.watching import Watcher
from chatkeep.history.files.uploads import check_quota
from chatkeep.history.replies.turns import begin_turn
from chatkeep.model.callers import Owner
from chatkeep.storage import Database


class Live:
    def __init__(self, db: Database, settings: ChatSettings) -> None:
        self.settings = settings
        self.watcher = Watcher(db, settings.max_streams)
        self._db = db
        self._turns = sharing.Quota(settings.max_streams, "turns running")
        self._writers: set[asyncio.Task[None]] = set()
        self._stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._stopping: asyncio.TimerHandle | None = None
        self._reviewing: asyncio.Task[None] | None = None
        self._provider = None
        if settings.model_url:
            from chatkeep.chat.provider import Provider  # Loads aiohttp, which only a server with a model needs.

            self._provider = Provider(settings)

    def start_reviews(self, new_context: Callable[[], contextvars.Context]) -> None:
        if self._provider and (self.settings.auto_titles or self.settings.auto_summaries):
            reviewer = Reviewer(self._db, self._provider, self.settings)
            self._reviewing = asyncio.create_task(reviewer.run(new_context), context=new_context())

    async def take_turn(
        self, owner: Owner, prompt: Prompt, parameters: dict[str, Any], key: str | None, request: object
    ) -> Turn:
        """Return once the model has accepted the request. `parameters` go to it, and name a chosen `model`."""
        assert self._provider is not None and prompt.question.session.id is not None
        with contextlib.ExitStack() as held:
            self._turns.take(owner)
            held.callback(self._turns.give_back, owner)
            sizes = {id_: len(file) for draft in prompt.question.drafts for id_, file in (draft.files or {}).items()}
            await check_quota(self._db, owner, sizes, self.settings.file_quota)
            slot = await begin_turn(self._db, owner, prompt.question, self.settings.max_turns, key, request)
            sharing.step_aside()
            turn = Turn(slot, parameters["model"])
            if slot.is_replay:
                await replay(self._db, turn)
            else:
                wake = functools.partial(self.watcher.wake, owner, prompt.question.session.id)
                writer = Writer(self._db, turn, prompt, wake)
                task = asyncio.create_task(writer.run(self._provider, parameters, self._stop))
                self._writers.add(task)
                task.add_done_callback(self._writers.discard)
                held_by_task = held.pop_all()
                task.add_done_callback(lambda _: held_by_task.close())
                wake()
        await turn.accepted()
        return turn

    def begin_shutdown(self, grace_seconds: float) -> None:
        """Event streams end now, and the turns that are still running after `grace_seconds` end as incomplete."""
        if self._stopping is None:
            self.watcher.end_streams()
            self._stopping = asyncio.get_running_loop().call_later(grace_seconds, self._stop.set_result, None)

    async def close(self, grace_seconds: float) -> None:
        self.begin_shutdown(grace_seconds)
        if self._reviewing:
            self._reviewing.cancel()
            await asyncio.wait([self._reviewing])
        if self._writers:
            await asyncio.wait(self._writers)
        assert self._stopping is not None
        self._stopping.cancel()
        await self.watcher.close()
        if self._provider is not None:
            await self._provider.close()
