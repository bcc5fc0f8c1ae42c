"""A search of one user's titles and messages."""

from typing import Annotated

from msgspec import Meta, Struct

from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, LimitExceeded
from chatkeep.model.names import Id, check_ids
from chatkeep.model.pages import PageQuery, PageSize
from chatkeep.model.times import Stamp, ZonedTime

DEFAULT_HITS = 20


class SearchQuery(PageQuery, kw_only=True):
    q: Annotated[
        str,
        Meta(
            description='Words and "quoted phrases", which must all match. The last word may be a prefix.',
            extra_json_schema={"minLength": 1, "maxLength": limits.QUERY_CHARACTERS},
        ),
    ]
    limit: PageSize = DEFAULT_HITS
    session_id: Id | None = None
    project: Id | None = None
    role: Annotated[str | None, Meta(description="Only messages with this role, and no titles.")] = None
    after: ZonedTime | None = None
    before: ZonedTime | None = None

    def __post_init__(self) -> None:
        check_ids(session_id=self.session_id, project=self.project)
        if len(self.q) > limits.QUERY_CHARACTERS:
            raise LimitExceeded(f"q has {len(self.q)} characters; the limit is {limits.QUERY_CHARACTERS}.", "q")
        try:
            self.q.encode()
        except UnicodeEncodeError:
            raise InvalidRequest("q must be valid UTF-8.", "q") from None


class Match(Struct, gc=False):
    """A range of the snippet, in Unicode code points. `end` is exclusive."""

    start: int
    end: int


class Hit(Struct):
    session_id: str
    message_id: Annotated[str | None, Meta(description="Null when the title matched.")]
    title: str
    snippet: Annotated[str, Meta(description="Plain text around the first match.")]
    matches: list[Match]
    role: str | None
    created_at: Annotated[Stamp, Meta(description="The message's, or for a title the session's.")]
    on_current_branch: bool
