"""What one worker keeps between requests: the open store, and its short-lived caches and counters."""

import asyncio
import contextlib
from typing import NamedTuple

from chatkeep.chat.live import Live
from chatkeep.maintenance.retention import Retention
from chatkeep.maintenance.upkeep import open_to_serve, run_upkeep
from chatkeep.model import limits
from chatkeep.server.auth.credentials import Credentials
from chatkeep.server.auth.rate_limit import RateLimit
from chatkeep.server.settings import Settings
from chatkeep.server.telemetry import Telemetry
from chatkeep.sharing import Quota
from chatkeep.sharing.accounts import Account, Shares
from chatkeep.sharing.work import on_account
from chatkeep.storage import Database


class OpenStore(NamedTuple):
    db: Database
    credentials: Credentials
    upkeep: asyncio.Task[None]
    live: Live


class Service:
    def __init__(self, location: str, settings: Settings) -> None:
        self.settings = settings
        self.telemetry = Telemetry()
        self.shares = Shares()
        self.slots = Quota(settings.max_requests, "requests in progress")
        self.body_bytes = Quota(8 * limits.BODY_BYTES, "large requests in progress")
        self.rate_limit = RateLimit(settings.rate_limit) if settings.rate_limit else None
        self._location = location
        self._store: OpenStore | None = None
        self._opening = asyncio.Lock()

    async def store(self) -> OpenStore:
        """Opened on first use, because an app that is mounted in another hears of no start-up."""
        if self._store is not None:
            return self._store
        async with self._opening:
            if self._store is None:
                db = await open_to_serve(self._location)
                age = self.settings.retention
                upkeep = asyncio.create_task(
                    run_upkeep(db, Retention(age, self.settings.expire_pinned) if age else None),
                    context=on_account(Account(self.shares)),
                )
                live = Live(db, self.settings)
                live.start_reviews(lambda: on_account(Account(self.shares)))
                self._store = OpenStore(db, Credentials(db, self.settings.jwt), upkeep, live)
            return self._store

    def begin_shutdown(self) -> None:
        if self._store is not None:
            self._store.live.begin_shutdown(self.settings.turn_grace_seconds)

    async def close(self) -> None:
        if self._store is not None:
            await self._store.live.close(self.settings.turn_grace_seconds)
        store, self._store = self._store, None
        if store is not None:
            store.upkeep.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await store.upkeep
            await store.db.close()
