"""Telling a worker's event streams when to read. One query covers all of them, so there is no broker."""

import asyncio
import contextlib
import contextvars
import logging
import time
from collections.abc import Iterator

from chatkeep.history.accounts.keys import KEY_PREFIX, unrevoked_keys
from chatkeep.history.replies.events import Mark, read_marks
from chatkeep.model import times
from chatkeep.model.callers import Grant, Owner
from chatkeep.model.errors import ChatkeepError, Overloaded, Unauthenticated, Unavailable
from chatkeep.sharing import Quota
from chatkeep.storage import Database

_log = logging.getLogger("chatkeep")

_POLL_SECONDS = 0.1
_KEY_CHECK_SECONDS = 0.5


class Watch:
    """One stream's interest in a session. It holds no events, only whether there may be some."""

    def __init__(self, number: int, grant: Grant) -> None:
        self.number = number
        self.grant = grant
        self.mark: Mark | None = None  # What the stream has caught up with.
        self.news = asyncio.Event()
        self._ending: ChatkeepError | None = None

    def end(self, cause: ChatkeepError) -> None:
        self._ending = cause
        self.news.set()

    def check(self) -> None:
        if self._ending is not None:
            raise self._ending


class Watcher:
    def __init__(self, db: Database, most_streams: int) -> None:
        self._db = db
        self._loop = asyncio.get_running_loop()
        self._streams = Quota(most_streams, "event streams open")
        self._watches: dict[tuple[Owner, str], set[Watch]] = {}
        self._poller: asyncio.Task[None] | None = None
        self._is_closed = False

    @contextlib.contextmanager
    def watching(self, owner: Owner, session_id: str, watch: Watch) -> Iterator[None]:
        if self._is_closed:
            raise shutting_down()
        self._streams.take(owner)
        watches = self._watches.setdefault((owner, session_id), set())
        watches.add(watch)
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll(), context=contextvars.Context())  # It is no one user's.
        try:
            yield
        finally:
            self._streams.give_back(owner)
            watches.remove(watch)
            if not watches:
                del self._watches[owner, session_id]

    def wake(self, owner: Owner, session_id: str) -> None:
        """Spare this worker's streams the wait for the next poll. An embedded store's callers are on any thread."""
        if watches := self._watches.get((owner, session_id)):
            for watch in watches.copy():
                with contextlib.suppress(RuntimeError):  # The store has closed since.
                    self._loop.call_soon_threadsafe(watch.news.set)

    def end_streams(self) -> None:
        self._is_closed = True
        for watch in self._all():
            watch.end(shutting_down())

    async def close(self) -> None:
        self.end_streams()
        if self._poller is not None:
            self._poller.cancel()
            await asyncio.wait([self._poller])

    def _all(self) -> list[Watch]:
        return [watch for watches in self._watches.values() for watch in watches]

    async def _poll(self) -> None:
        keys_checked = time.monotonic()
        while self._watches:
            await asyncio.sleep(_POLL_SECONDS)
            watches = self._all()
            try:
                if time.monotonic() - keys_checked > _KEY_CHECK_SECONDS:
                    keys_checked = time.monotonic()
                    await self._check_credentials(watches)
                marks = await read_marks(self._db, list({watch.number for watch in watches}))
            except Exception as error:
                if not isinstance(error, Unavailable):
                    _log.exception("watching sessions failed")
                for watch in watches:  # No stream may go on with a key that cannot be checked.
                    watch.end(Unavailable("The store does not answer. Reconnect with Last-Event-ID."))
                continue
            for watch in watches:
                if marks.get(watch.number, ()) != watch.mark:
                    watch.news.set()

    async def _check_credentials(self, watches: list[Watch]) -> None:
        stored = {key_id for watch in watches if (key_id := watch.grant.key_id or "").startswith(KEY_PREFIX)}
        revoked = stored - await unrevoked_keys(self._db, list(stored)) if stored else stored
        now = times.now()
        for watch in watches:
            if watch.grant.key_id in revoked:
                watch.end(Unauthenticated("This key has been revoked."))
            elif watch.grant.expires_at is not None and watch.grant.expires_at <= now:
                watch.end(Unauthenticated("This credential has expired."))


def shutting_down() -> Overloaded:
    return Overloaded("The server is shutting down. Retry shortly.")
