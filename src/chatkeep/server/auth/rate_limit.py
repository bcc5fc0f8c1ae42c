"""A token bucket for each user, kept by each worker."""

import math
import time

from chatkeep.model.callers import Owner
from chatkeep.model.errors import RateLimited

_WINDOW_SECONDS = 60.0


class RateLimit:
    def __init__(self, requests_a_minute: int) -> None:
        self._limit = requests_a_minute
        self._seconds_a_request = _WINDOW_SECONDS / requests_a_minute
        self._full_again_at: dict[Owner, float] = {}
        self._next_sweep = 0.0

    def admit(self, owner: Owner) -> None:
        now = time.monotonic()
        if now > self._next_sweep:  # A full bucket needs no record.
            self._full_again_at = {key: at for key, at in self._full_again_at.items() if at > now}
            self._next_sweep = now + _WINDOW_SECONDS
        debt = max(self._full_again_at.get(owner, now) - now, 0.0) + self._seconds_a_request
        if debt > _WINDOW_SECONDS:
            raise RateLimited(
                f"This user is over the limit of {self._limit} requests a minute.",
                retry_after_seconds=math.ceil(debt - _WINDOW_SECONDS),
            )
        self._full_again_at[owner] = now + debt
