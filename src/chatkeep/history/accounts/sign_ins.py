"""The web page's credentials: single-use links, and the cookies of signed-in browsers.

Each is a row of `keys` that names the key it stands for. It reaches no app of its own, so no API route takes it.
"""

import secrets
from datetime import timedelta

from chatkeep.history.accounts.keys import grant_of_hash, hash_secret, verify_key
from chatkeep.model import times
from chatkeep.model.callers import Grant
from chatkeep.model.errors import Unauthenticated
from chatkeep.storage import Database, Transaction

LINK_MINUTES = 15
COOKIE_LIFETIME = timedelta(days=14)


async def make_link(db: Database, key: str) -> str:
    """Return the link's code."""
    grant = _unexpired(await verify_key(db, key))
    return await db.write(lambda tx: _issue(tx, "link", grant.key_id, timedelta(minutes=LINK_MINUTES)))


async def sign_in_with_key(db: Database, key: str) -> str:
    """Return the cookie's value."""
    grant = _unexpired(await verify_key(db, key))
    return await db.write(lambda tx: _issue(tx, "cookie", grant.key_id, COOKIE_LIFETIME))


async def sign_in_with_link(db: Database, code: str) -> str:
    """Use the link up, and return the cookie's value."""

    async def write(tx: Transaction) -> str:
        row = await tx.fetch_one(
            "DELETE FROM keys WHERE hash = $1 AND kind = 'link' AND expires_at > $2 RETURNING minted_by",
            hash_secret(code),
            times.now(),
        )
        if row is None:
            raise Unauthenticated("This link has been used or has expired. Sign in with a key.")
        return await _issue(tx, "cookie", row[0], COOKIE_LIFETIME)

    return await db.write(write)


async def verify_cookie(db: Database, cookie: str) -> Grant:
    """What the key behind the cookie allows at this moment."""
    rows = await db.fetch(
        "SELECT keys.hash FROM keys AS cookie JOIN keys ON keys.id = cookie.minted_by "
        "WHERE cookie.hash = $1 AND cookie.kind = 'cookie' AND cookie.expires_at > $2 AND cookie.revoked_at IS NULL",
        hash_secret(cookie),
        times.now(),
    )
    if not rows:
        raise Unauthenticated("You are not signed in.")
    return _unexpired(await grant_of_hash(db, rows[0][0]))


async def sign_out(db: Database, cookie: str) -> None:
    await db.write(lambda tx: tx.execute("DELETE FROM keys WHERE hash = $1 AND kind = 'cookie'", hash_secret(cookie)))


async def _issue(tx: Transaction, kind: str, key_id: str | None, lifetime: timedelta) -> str:
    secret = secrets.token_hex(24)
    await tx.apply(
        "INSERT INTO keys (id, hash, kind, scopes, minted_by, created_at, expires_at) "
        "VALUES ($1, $2, $3, '', $4, $5, $6)",
        f"{kind}_{secrets.token_hex(8)}",
        hash_secret(secret),
        kind,
        key_id,
        times.now(),
        times.from_now(lifetime),
    )
    return secret


def _unexpired(grant: Grant) -> Grant:
    if grant.expires_at is not None and grant.expires_at <= times.now():
        raise Unauthenticated("This key has expired.")
    return grant
