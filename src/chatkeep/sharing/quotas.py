"""Things that are held for as long as a client likes, such as streams, and so are refused rather than waited for."""

from collections.abc import Hashable

from chatkeep.model.errors import Overloaded, RateLimited

# One user gets up to seven eighths of what the others leave, so there is nearly always something left.
_HELD_PER_FREE = 7


class Quota:
    def __init__(self, capacity: int, what: str) -> None:
        self._free = capacity
        self._what = what
        self._held: dict[Hashable, int] = {}

    def take(self, user: Hashable, amount: int = 1) -> None:
        """Callers who are not known yet count as one, under None."""
        held = self._held.get(user, 0)
        is_over_share = held >= _HELD_PER_FREE * self._free
        if amount > self._free or (is_over_share and user is None):
            raise Overloaded(f"The server has as many {self._what} as it can take. Retry shortly.")
        if is_over_share:
            raise RateLimited(f"This user has as many {self._what} as their share allows. Retry when one has ended.")
        if amount:
            self._held[user] = held + amount
        self._free -= amount

    def give_back(self, user: Hashable, amount: int = 1) -> None:
        self._free += amount
        if left := self._held.pop(user, 0) - amount:
            self._held[user] = left
