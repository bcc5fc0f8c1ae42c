"""Turning a bearer credential into what it grants."""

import time

from chatkeep.history.accounts.keys import KEY_PREFIX, verify_key
from chatkeep.model import times
from chatkeep.model.callers import Grant
from chatkeep.model.errors import Unauthenticated
from chatkeep.server.settings import JwtSettings
from chatkeep.storage import Database

# Revoking a key is promised to take effect within a second, on every server.
_TRUST_SECONDS = 0.5


class Credentials:
    def __init__(self, db: Database, jwt: JwtSettings | None) -> None:
        self._db = db
        self._verify_jwt = None
        if jwt is not None:
            from chatkeep.server.auth.jwts import JwtVerifier  # Loads the cryptography library.

            self._verify_jwt = JwtVerifier(jwt).verify
        self._trusted: dict[str, Grant] = {}
        self._trusted_until = 0.0

    async def verify(self, credential: str) -> Grant:
        if time.monotonic() > self._trusted_until:
            self.forget()
        trusted = self._trusted  # A slow look-up then fills the generation that it began in.
        grant = trusted.get(credential)
        if grant is None:
            grant = trusted[credential] = await self._look_up(credential)
        if grant.expires_at is not None and grant.expires_at <= times.now():
            raise Unauthenticated("This credential has expired.")
        return grant

    def forget(self) -> None:
        self._trusted = {}
        self._trusted_until = time.monotonic() + _TRUST_SECONDS

    async def _look_up(self, credential: str) -> Grant:
        if self._verify_jwt is None or credential.startswith(KEY_PREFIX):
            return await verify_key(self._db, credential)
        return await self._verify_jwt(credential)
