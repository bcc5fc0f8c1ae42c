"""Sign-in with JWTs from the operator's identity provider."""

import asyncio
import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jwt

from chatkeep import __version__
from chatkeep.model.callers import ALL_SCOPES, BROWSER_SCOPES, Grant, Scope
from chatkeep.model.errors import InvalidRequest, Unauthenticated, Unavailable
from chatkeep.model.names import check_name
from chatkeep.server.settings import JwtSettings

_log = logging.getLogger("chatkeep")

# Providers put their own words in `scope`, and a bare "read" there is not about Chatkeep.
# Cognito puts the API's own name and a slash in front.
_OUR_SCOPE = re.compile(r"(?:^|/)chatkeep[:/.]([^/]*)$", re.IGNORECASE)
# In order. Clerk's session tokens have only the second, and Cognito's access tokens only the third.
_AUDIENCE_CLAIMS = ("aud", "azp", "client_id")
_CLOCK_SKEW_SECONDS = 30
_FETCH_SECONDS = 5
_REFETCH_SECONDS = 5


class JwtVerifier:
    def __init__(self, settings: JwtSettings) -> None:
        self._settings = settings
        self._key_source = settings.secret or _ProviderKeys(settings.jwks_url or "")

    async def verify(self, token: str) -> Grant:
        settings, source = self._settings, self._key_source
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in settings.pinned_algorithms:
                raise jwt.InvalidAlgorithmError("its algorithm is not one that this server accepts")
            claims = jwt.decode(
                token,
                source if isinstance(source, str) else await source.key_for(header),
                algorithms=settings.pinned_algorithms,
                issuer=settings.issuer,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "iss"], "verify_aud": False},
            )
            _check_audience(claims, settings.audiences)
            # The leeway is for tokens from a clock that runs ahead. It must not lengthen a token's life.
            if float(claims["exp"]) <= time.time():
                raise jwt.ExpiredSignatureError("it has expired")
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
            reason = str(error)[:200].encode(errors="replace").decode()  # It can quote half a character of the token.
            raise Unauthenticated(f"The token was refused: {reason.rstrip('.')}.") from None
        apps = claims.get(settings.app_claim) if settings.app_claim else settings.app
        names = {_name(app, settings.app_claim) for app in (apps if apps and isinstance(apps, list) else [apps])}
        return Grant(
            "jwt",
            _name(claims.get(settings.user_claim), settings.user_claim),
            tuple(names),
            _scopes(claims),
            None,
        )


class _ProviderKeys(jwt.PyJWKClient):
    """PyJWT caches the key set for five minutes, and refetches it for an unknown key id."""

    def __init__(self, url: str) -> None:
        super().__init__(
            url,
            headers={"User-Agent": f"chatkeep/{__version__}"},
            timeout=_FETCH_SECONDS,
            cooldown_duration=_REFETCH_SECONDS,
        )
        self._thread = ThreadPoolExecutor(1, "chatkeep-jwks")  # A slow provider must not take the shared ones.
        self._unreachable_until = 0.0

    async def key_for(self, header: dict[str, Any]) -> Any:
        loop = asyncio.get_running_loop()
        # The bare key, since PyJWT would tie one that names no algorithm to its family's first.
        return (await loop.run_in_executor(self._thread, self.get_signing_key, header.get("kid", ""))).key

    def fetch_data(self) -> Any:
        """A failed fetch is no fault of the token's, and is not tried again for every request."""
        if time.monotonic() >= self._unreachable_until:
            try:
                return super().fetch_data()
            except (jwt.PyJWTError, ValueError, OSError) as error:
                self._unreachable_until = time.monotonic() + _REFETCH_SECONDS
                cause = error.__cause__ or error
                fields = {"cause": type(cause).__name__, "status": getattr(cause, "status", None)}
                _log.warning("the JWKS URL gave no signing keys", extra={"fields": fields})
        raise Unavailable("The identity provider's keys cannot be fetched. Retry shortly.", None, _REFETCH_SECONDS)


def _check_audience(claims: dict[str, Any], audiences: list[str]) -> None:
    name = next((name for name in _AUDIENCE_CLAIMS if claims.get(name) is not None), None)
    if name is None:
        raise jwt.InvalidAudienceError('it has none of the claims "aud", "azp" and "client_id"')
    named = claims[name] if isinstance(claims[name], list) else [claims[name]]
    if not any(one in audiences for one in named):
        raise jwt.InvalidAudienceError(f'its "{name}" claim is not an audience that this server accepts')


def _name(value: object, claim: str | None) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise Unauthenticated(f'The token was refused: its "{claim}" claim is missing or is not a name.')
    try:
        check_name(str(value), f'its "{claim}" claim')
    except InvalidRequest as error:
        raise Unauthenticated(f"The token was refused: {error.message}") from None
    return str(value)


def _scopes(claims: dict[str, Any]) -> frozenset[Scope]:
    named = set()
    for listed in (claims.get("scope"), claims.get("scp")):
        words = listed.split() if isinstance(listed, str) else listed if isinstance(listed, list) else []
        named |= {found[1].lower() for word in words if isinstance(word, str) and (found := _OUR_SCOPE.search(word))}
    return frozenset(scope for scope in ALL_SCOPES if scope in named) if named else BROWSER_SCOPES
