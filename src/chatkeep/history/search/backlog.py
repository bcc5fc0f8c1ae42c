"""The documents that no segment has yet."""

from collections.abc import Iterator
from typing import NamedTuple

from chatkeep.history.search.invalidation import TITLE_IN_BACKLOG
from chatkeep.history.sessions.rows import POSITIONS_PER_SESSION

# Spelt as in the index `sessions_with_backlog`, or SQLite would not use it.
HAS_BACKLOG = f"(indexed_seq < last_seq OR title_segment = {TITLE_IN_BACKLOG})"


class Progress(NamedTuple):
    """How far a session is indexed."""

    number: int
    owner: int
    indexed_seq: int
    last_seq: int
    title_segment: int | None
    title: str | None
    edits: int

    @property
    def origin(self) -> int:
        return self.number * POSITIONS_PER_SESSION

    @property
    def has_waiting_title(self) -> bool:
        return self.title_segment == TITLE_IN_BACKLOG

    @property
    def backlog_size(self) -> int:
        return self.has_waiting_title + self.last_seq - self.indexed_seq

    def backlog(self) -> Iterator[int]:
        if self.has_waiting_title:
            yield self.origin
        yield from range(self.origin + self.indexed_seq + 1, self.origin + self.last_seq + 1)


PROGRESS_COLUMNS = ", ".join(Progress._fields)
