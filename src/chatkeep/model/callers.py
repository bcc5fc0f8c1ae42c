"""Who owns data, and what a credential may do with it."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from chatkeep.model.errors import Forbidden
from chatkeep.model.names import check_name
from chatkeep.model.times import Stamp

DEFAULT_APP = "default"


class Scope(StrEnum):
    READ = "read"
    CHAT = "chat"
    RENAME = "rename"
    DELETE = "delete"
    FEEDBACK = "feedback"
    APPEND = "append"
    ERASE = "erase"
    PRIVATE = "private"


ALL_SCOPES = frozenset(Scope)
BROWSER_SCOPES = ALL_SCOPES - {Scope.APPEND, Scope.ERASE, Scope.PRIVATE}
READ_ONLY_SCOPES = frozenset({Scope.READ, Scope.PRIVATE})


class Owner(Struct, frozen=True, eq=False):
    """A user in an app, as one caller reaches them."""

    app: str
    user: str
    may_be_new: bool = True  # False: the caller knows that they existed, so if they are missing they were erased.
    scopes: frozenset[Scope] = ALL_SCOPES

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Owner) and self.user == other.user and self.app == other.app

    def __hash__(self) -> int:
        return hash((self.app, self.user))

    def __post_init__(self) -> None:
        check_name(self.app, "app")
        check_name(self.user, "user")

    @property
    def shows_private(self) -> bool:
        return Scope.PRIVATE in self.scopes

    def require(self, scope: Scope, subject: str = "This") -> None:
        if scope not in self.scopes:
            raise Forbidden(f'{subject} needs the "{scope}" scope, which this credential lacks.')


CredentialKind = Literal["user", "service", "token", "jwt"]


class Grant(Struct, frozen=True):
    """What a verified credential allows. A service key has no user of its own."""

    kind: CredentialKind
    user: str | None
    apps: tuple[str, ...]
    scopes: frozenset[Scope]
    expires_at: Stamp | None
    key_id: str | None = None

    def owner(self, app: str, user: str) -> Owner:
        """A user's own key or token is made together with the user, so it never has to make them."""
        return Owner(app, user, self.kind in ("service", "jwt"), self.scopes)

    def require_service_key(self) -> None:
        if self.kind != "service":
            raise Forbidden("This needs a service key. Make one with `chatkeep keys create --service`.")
