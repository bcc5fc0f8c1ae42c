"""What a worker has to share, and what each user has of it."""

import time
from weakref import WeakValueDictionary

from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.sharing.turnstiles import LONGEST_REST_SECONDS, Standing, Turnstile

_REQUESTS_FOR_EACH_USER = 64
# Long work has a thread, a connection and up to a few hundred MiB. Python's pool has five threads or more.
_LANES = 4
_LANES_FOR_EACH_USER = 2
_UNSENT_BYTES = 320 * limits.MIB
_UNSENT_BYTES_FOR_EACH_USER = 64 * limits.MIB
_COMPANY_SECONDS = 2.0


class Account:
    def __init__(self, shares: "Shares") -> None:
        self.shares = shares
        self.unsent_bytes = 0
        self.at_gate = Standing(self._has_company, self._has_room_for_short_work)
        self.at_lanes = Standing(self._has_company, self._has_room_for_long_work)

    def add_unsent(self, size: int) -> None:
        self.unsent_bytes += size
        self.shares.unsent_bytes += size

    def _has_company(self) -> bool:
        return self.shares.has_light_user_besides(self)

    def _has_room_for_long_work(self) -> bool:
        return self.unsent_bytes < min(_UNSENT_BYTES_FOR_EACH_USER, _UNSENT_BYTES - self.shares.unsent_bytes)

    def _has_room_for_short_work(self) -> bool:
        return self.unsent_bytes < 2 * _UNSENT_BYTES_FOR_EACH_USER


class Shares:
    def __init__(self) -> None:
        self.gate = Turnstile(_REQUESTS_FOR_EACH_USER, limits.LARGEST_INTEGER)
        self.lanes = Turnstile(_LANES_FOR_EACH_USER, _LANES)
        self.unsent_bytes = 0
        self._accounts: WeakValueDictionary[tuple[str, str], Account] = WeakValueDictionary()
        # These keep an account until any rest that it owes is over.
        self._recent: dict[tuple[str, str], Account] = {}
        self._earlier = self._recent
        self._recent_until = 0.0
        # The last two users who came with no rest owed, and when.
        self._light: list[tuple[Account | None, float]] = [(None, 0.0), (None, 0.0)]

    def arrive(self, owner: Owner) -> Account:
        key, now = (owner.app, owner.user), time.monotonic()
        if now > self._recent_until:
            self._earlier, self._recent, self._recent_until = self._recent, {}, now + 2 * LONGEST_REST_SECONDS
        account = self._recent.get(key)
        if account is None:
            account = self._recent[key] = self._accounts[key] = self._accounts.get(key) or Account(self)
        if account.at_gate.rested_at <= now and account.at_lanes.rested_at <= now and not account.at_lanes.running:
            if self._light[0][0] is not account:
                self._light[1] = self._light[0]
            self._light[0] = (account, now)
        return account

    def has_light_user_besides(self, account: Account) -> bool:
        """Only their sake makes anyone rest. Users who are all busy take turns, and leave nothing idle."""
        _, seen_at = self._light[self._light[0][0] is account]
        return time.monotonic() - seen_at < _COMPANY_SECONDS
