"""Cutting a session into parts that each fit in a request."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct

from chatkeep.model import limits

# Small enough that a live server's own writes wait only briefly behind one batch.
BATCH_BYTES = limits.MIB
BATCH_ITEMS = 2000
BATCH_SESSIONS = 250


class Part(Struct):
    where: str
    session: dict[str, Any]  # The fields of an `ImportedSession`.
    size: int = 0
    items: int = 0
    is_first: bool = True
    is_last: bool = False
    left_out: str | None = None  # On the last part: why the session lacks some of its source's text.
    lacks_files: bool = False  # On the last part: some that are in the export could not be stored.


class Cutter:
    def __init__(self, where: str, labels: dict[str, Any]) -> None:
        self.where = where
        self._part = Part(where, dict(labels))

    def add(self, field: str, item: Raw) -> Iterator[Part]:
        """Yield the part before, if the item begins a new one."""
        part = self._part
        if part.items and (part.items >= BATCH_ITEMS or part.size + len(item) > BATCH_BYTES):
            yield part
            labels: dict[str, Any] = {key: part.session[key] for key in ("id", "match") if key in part.session}
            part = self._part = Part(self.where, labels, is_first=False)
        if field in ("diagram", "summary"):
            part.session[field] = item
        else:
            part.session.setdefault(field, []).append(item)
        part.size += len(item)
        part.items += 1

    def finish(self, head_id: str | None) -> Part:
        self._part.session["head_id"] = head_id
        self._part.is_last = True
        return self._part
