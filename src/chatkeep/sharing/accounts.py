"""What a worker has to share, and what each user has of it."""

import time
from weakref import WeakValueDictionary

from chatkeep.model import limits
from chatkeep.model.callers import Owner
from chatkeep.sharing.turnstiles import Gate, Standing, Turnstile

_UNSENT_BYTES = 320 * limits.MIB
_UNSENT_BYTES_FOR_EACH_USER = 64 * limits.MIB
_COMPANY_SECONDS = 2.0
_JUDGED_SECONDS = 0.01
# So work that never lets up has a fifth of the time, and down to a fiftieth if more of it is queued behind.
_REST_PER_COST = 4
_MOST_PRESSURE = 12
_LONGEST_REST_SECONDS = 5.0
_LONGEST_REST_UNDER_PRESSURE = 15.0
_MOST_RUNNING_WHILE_LIGHT = 4
_MOST_REST_WHILE_LIGHT = 0.25


class Account:
    def __init__(self, shares: "Shares") -> None:
        self.shares = shares
        self.unsent_bytes = 0
        self.judged_at = 0.0
        self.at_gate = Standing(self._has_company, self._has_room_for_short_work)
        self.at_lanes = Standing(self._has_company, self._has_room_for_long_work)
        self.at_uploads = Standing(self._has_company, self._has_room_for_short_work)

    def charge(self, standing: Standing, seconds: float) -> None:
        queued = len(self.at_gate.waiting) + len(self.at_lanes.waiting) + len(self.at_uploads.waiting)
        now = time.monotonic()
        is_chance = standing is self.at_gate and standing.rested_at < now  # One slow step may be garbage collection.
        pressure = min(1 + queued, _MOST_PRESSURE) if not is_chance and self._has_company() else 1
        longest = _LONGEST_REST_UNDER_PRESSURE if pressure > 1 else _LONGEST_REST_SECONDS
        owed = max(standing.rested_at, now) + _REST_PER_COST * pressure * seconds
        standing.rested_at = max(standing.rested_at, min(owed, now + longest))

    def is_light(self, now: float) -> bool:
        gate = self.at_gate
        if gate.running > _MOST_RUNNING_WHILE_LIGHT:
            gate.pressed_at = now
        owed = max(gate.rested_at, self.at_lanes.rested_at) - now
        return owed < _MOST_REST_WHILE_LIGHT and now - gate.pressed_at > _COMPANY_SECONDS / 2

    def add_unsent(self, size: int) -> None:
        self.unsent_bytes += size
        self.shares.unsent_bytes += size
        if size < 0:
            self.shares.lanes.call_next()

    def _has_company(self) -> bool:
        return self.shares.has_light_user_besides(self)

    def _has_room_for_long_work(self) -> bool:
        return self.unsent_bytes < min(_UNSENT_BYTES_FOR_EACH_USER, _UNSENT_BYTES - self.shares.unsent_bytes)

    def _has_room_for_short_work(self) -> bool:
        return self.unsent_bytes < 2 * _UNSENT_BYTES_FOR_EACH_USER


class Shares:
    def __init__(self) -> None:
        self.gate = Gate(alone=64, in_company=16, in_all=limits.LARGEST_INTEGER)
        # Long work has a thread, a connection and up to a few hundred MiB. Python's pool has five threads or more.
        self.lanes = Turnstile(alone=2, in_company=1, in_all=4)
        self.uploads = Turnstile(alone=4, in_company=2, in_all=limits.LARGEST_INTEGER)
        self.unsent_bytes = 0
        self._accounts: WeakValueDictionary[tuple[str, str], Account] = WeakValueDictionary()
        # These keep an account until its pause is over.
        self._recent: dict[tuple[str, str], Account] = {}
        self._earlier = self._recent
        self._recent_until = 0.0
        # The last two users who were light when they came, and when that was.
        self._light: list[tuple[Account | None, float]] = [(None, 0.0), (None, 0.0)]

    def arrive(self, owner: Owner) -> Account:
        key, now = (owner.app, owner.user), time.monotonic()
        if now > self._recent_until:
            self._earlier, self._recent, self._recent_until = self._recent, {}, now + _LONGEST_REST_UNDER_PRESSURE
        account = self._recent.get(key)
        if account is None:
            account = self._recent[key] = self._accounts[key] = self._accounts.get(key) or Account(self)
        if now - account.judged_at > _JUDGED_SECONDS and account.is_light(now):
            account.judged_at = now
            if self._light[0][0] is not account:
                self._light[1] = self._light[0]
            self._light[0] = (account, now)
        return account

    def has_light_user_besides(self, account: Account) -> bool:
        """Busy users are paused only while such a user is active. Otherwise they alternate at full speed."""
        now = time.monotonic()
        for other, seen_at in self._light:
            if other is not account and other is not None and now - seen_at < _COMPANY_SECONDS and other.is_light(now):
                return True
        return False
