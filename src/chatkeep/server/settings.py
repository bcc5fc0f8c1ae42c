"""The server's options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from chatkeep.chat.settings import ChatSettings
from chatkeep.model.callers import DEFAULT_APP
from chatkeep.model.errors import ConfigurationError, InvalidRequest
from chatkeep.model.names import check_name

_SHORTEST_SECRET_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}  # RFC 7518, section 3.2
_PUBLIC_KEY_ALGORITHMS = {f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)} | {"EdDSA"}
_WEB_URL = re.compile(r"https?://([\w.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]+)?([/?]\S*)?")
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s*A-Z]+/?")
_LONGEST_TIMEOUT_SECONDS = 86_400


@dataclass(frozen=True, kw_only=True)
class JwtSettings:
    issuer: str
    audience: str | Sequence[str]
    jwks_url: str | None = None
    secret: str | None = field(default=None, repr=False)
    algorithms: Sequence[str] = ()
    user_claim: str = "sub"
    app_claim: str | None = None
    app: str = DEFAULT_APP

    def __post_init__(self) -> None:
        if bool(self.jwks_url) == bool(self.secret):
            raise ConfigurationError("JWT sign-in needs one of --jwt-jwks-url and --jwt-secret, and not both.")
        if not self.issuer or not self.audiences or not all(self.audiences):
            raise ConfigurationError("JWT sign-in needs --jwt-issuer and --jwt-audience.")
        if self.jwks_url and not _WEB_URL.fullmatch(self.jwks_url):
            raise ConfigurationError("--jwt-jwks-url must be an https:// or http:// URL.")
        allowed = set(_SHORTEST_SECRET_BYTES) if self.secret else _PUBLIC_KEY_ALGORITHMS
        if not allowed.issuperset(self.pinned_algorithms):
            raise ConfigurationError(f"With this kind of key, --jwt-algorithm is one of: {', '.join(sorted(allowed))}.")
        if self.secret:
            shortest = max(_SHORTEST_SECRET_BYTES[name] for name in self.pinned_algorithms)
            if len(self.secret.encode()) < shortest:
                raise ConfigurationError(f"--jwt-secret must have at least {shortest} bytes.")
        try:
            check_name(self.app, "--jwt-app")
        except InvalidRequest as error:
            raise ConfigurationError(error.message) from None

    @property
    def audiences(self) -> list[str]:
        return [self.audience] if isinstance(self.audience, str) else list(self.audience)

    @property
    def pinned_algorithms(self) -> list[str]:
        return list(self.algorithms) or (["HS256"] if self.secret else ["RS256", "ES256"])


@dataclass(frozen=True, kw_only=True)
class Settings(ChatSettings):
    jwt: JwtSettings | None = None
    cors_origins: Sequence[str] = ()
    retention: timedelta | None = None
    expire_pinned: bool = False
    rate_limit: int | None = None  # Requests a minute, for each user.
    max_requests: int = 1024
    client_timeout: float = 30.0
    shutdown_timeout: int = 20

    @property
    def turn_grace_seconds(self) -> float:
        """The rest of the time is for storing the turns that had to be cut."""
        return max(self.shutdown_timeout - 2, self.shutdown_timeout / 2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shutdown_timeout < 1:
            raise ConfigurationError("--shutdown-timeout must be 1 or more.")
        if self.retention is not None and self.retention <= timedelta(0):
            raise ConfigurationError("--retention must be longer than zero. Leave it out to keep everything.")
        if self.expire_pinned and self.retention is None:
            raise ConfigurationError("--expire-pinned needs --retention.")
        if self.max_requests < 1 or (self.rate_limit is not None and self.rate_limit < 1):
            raise ConfigurationError("--max-requests and --rate-limit must be 1 or more.")
        if not 0 < self.client_timeout <= _LONGEST_TIMEOUT_SECONDS:
            raise ConfigurationError(f"--client-timeout must be above 0 and at most {_LONGEST_TIMEOUT_SECONDS}.")
        if not all(map(_ORIGIN.fullmatch, self.cors_origins)):
            raise ConfigurationError("Each --cors-origin is * or an origin in lower case, such as https://example.com.")
