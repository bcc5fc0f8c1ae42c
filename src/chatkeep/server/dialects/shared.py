"""What two or more dialects have in common."""

from typing import Annotated

from msgspec import Meta, Struct

from chatkeep.model.errors import BadRequest
from chatkeep.model.names import Title
from chatkeep.model.sessions import SessionChanges

OffsetTime = Annotated[str, Meta(examples=["2026-06-24T08:30:00+00:00"])]


def to_offset_time(stamp: str) -> OffsetTime:
    return stamp[:19] + "+00:00"


class Rename(Struct):
    title: Annotated[Title | None, Meta(description="Null or blank is 400.")]

    def as_changes(self) -> SessionChanges:
        if self.title is None:
            raise BadRequest("title is required.", "title")
        return SessionChanges(title=self.title)
