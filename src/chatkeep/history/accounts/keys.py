"""Keys and browser tokens. The store holds only their hashes, so a secret is shown once."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import groupby
from typing import Annotated

from msgspec import Meta, Struct

from chatkeep.history.accounts.ownership import ensure_owner
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.model import times
from chatkeep.model.callers import BROWSER_SCOPES, CredentialKind, Grant, Owner, Scope
from chatkeep.model.errors import Forbidden, NotFound, Unauthenticated
from chatkeep.model.names import check_id, check_name
from chatkeep.model.times import Stamp
from chatkeep.storage import Database, Transaction

KEY_PREFIX = "ck_"


class Key(Struct):
    id: str
    kind: CredentialKind
    user: str | None
    apps: list[str]
    scopes: list[Scope]
    created_at: Stamp
    expires_at: Stamp | None
    revoked_at: Stamp | None = None


class NewToken(Struct, forbid_unknown_fields=True):
    expires_in: Annotated[int, Meta(ge=1, le=86_400, description="Seconds until the token expires.")] = 900
    scopes: (
        Annotated[list[Scope], Meta(min_length=1, description="By default, all but `append`, `erase` and `private`.")]
        | None
    ) = None


class Token(Struct):
    token: str
    app: str
    user: str
    scopes: list[Scope]
    expires_at: Stamp


def check_holder(user: str | None, apps: Iterable[str]) -> None:
    if user is not None:
        check_name(user, "user")
    for app in apps:
        check_name(app, "app")


async def create_key(
    db: Database,
    user: str | None,
    apps: Sequence[str],
    scopes: Iterable[Scope],
    expires_at: Stamp | None = None,
) -> str:
    """Make a key for `user`, or a service key for None, and return its secret."""
    check_holder(user, apps)
    kind: CredentialKind = "service" if user is None else "user"
    key = Key(_new_key_id(), kind, user, sorted(set(apps)), _in_order(scopes), times.now(), expires_at)
    secret = f"{key.id}_{secrets.token_hex(24)}"

    async def write(tx: Transaction) -> None:
        if user is not None:
            for app in key.apps:
                await ensure_owner(tx, Owner(app, user))
        await _insert(tx, key, secret, None)

    await db.write(write)
    return secret


async def mint_token(
    db: Database,
    service: Grant,
    service_secret: str,
    owner: Owner,
    new: NewToken,
    idempotency_key: str | None,
) -> Token:
    """Make a short-lived credential for one user. It can do no more than the service key, and dies with it."""
    scopes = _in_order(new.scopes or BROWSER_SCOPES & service.scopes)
    if not service.scopes.issuperset(scopes):
        raise Forbidden("A token cannot have a scope that the service key lacks.", "scopes")

    def token_for(key_id: str, expires_at: Stamp) -> Token:
        # Derived and not random, so that a retry gets the same token though only its hash is stored.
        secret = hmac.new(service_secret.encode(), key_id.encode(), "sha256").hexdigest()[:48]
        return Token(f"{key_id}_{secret}", owner.app, owner.user, scopes, expires_at)

    async def perform(tx: Transaction) -> tuple[Token, Receipt]:
        await ensure_owner(tx, owner)
        expires_at = times.from_now(timedelta(seconds=new.expires_in))
        expires_at = min(expires_at, service.expires_at or expires_at)
        key = Key(_new_key_id(), "token", owner.user, [owner.app], scopes, times.now(), expires_at)
        token = token_for(key.id, expires_at)
        await _insert(tx, key, token.token, service.key_id)
        return token, [key.id, expires_at]

    async def replay(tx: Transaction, receipt: Receipt) -> Token:
        return token_for(*receipt)

    return await write_once(
        db, owner, idempotency_key, ("token", service.key_id, new), perform, replay, may_be_first=True
    )


async def verify_key(db: Database, secret: str) -> Grant:
    return await grant_of_hash(db, hash_secret(secret))


async def grant_of_hash(db: Database, key_hash: str) -> Grant:
    rows = await db.fetch(
        "SELECT keys.id, keys.kind, keys.user_name, keys.scopes, keys.expires_at, "
        "coalesce(keys.revoked_at, minter.revoked_at), key_apps.app "
        "FROM keys JOIN key_apps ON key_apps.key_id = keys.id "
        "LEFT JOIN keys AS minter ON minter.id = keys.minted_by WHERE keys.hash = $1",
        key_hash,
    )
    if not rows:
        raise Unauthenticated("This key is not known. Make one with `chatkeep keys create`.")
    key_id, kind, user, scopes, expires_at, revoked_at, _ = rows[0]
    if revoked_at is not None:
        raise Unauthenticated("This key has been revoked.")
    return Grant(kind, user, tuple(row[-1] for row in rows), frozenset(_parse_scopes(scopes)), expires_at, key_id)


async def unrevoked_keys(db: Database, key_ids: list[str]) -> set[str]:
    rows = await db.fetch(
        "SELECT keys.id FROM keys LEFT JOIN keys AS minter ON minter.id = keys.minted_by "
        "WHERE keys.id = ANY($1) AND coalesce(keys.revoked_at, minter.revoked_at) IS NULL",
        key_ids,
    )
    return {key_id for (key_id,) in rows}


async def list_keys(db: Database) -> list[Key]:
    """Oldest first, without browser tokens."""
    rows = await db.fetch(
        "SELECT id, kind, user_name, scopes, created_at, expires_at, revoked_at, app "
        "FROM keys JOIN key_apps ON key_id = id WHERE minted_by IS NULL ORDER BY created_at, id, app"
    )
    return [
        Key(key_id, kind, user, [row[-1] for row in apps], _parse_scopes(scopes), *stamps)
        for (key_id, kind, user, scopes, *stamps), apps in groupby(rows, lambda row: tuple(row[:-1]))
    ]


async def revoke_key(db: Database, id_or_secret: str) -> str:
    """Return the key's id."""
    check_id(id_or_secret, "key")

    async def write(tx: Transaction) -> str:
        row = await tx.fetch_one(
            "UPDATE keys SET revoked_at = coalesce(revoked_at, $3) "
            "WHERE id = coalesce((SELECT id FROM keys WHERE hash = $2), $1) RETURNING id",
            id_or_secret,
            hash_secret(id_or_secret),
            times.now(),
        )
        if row is None:
            raise NotFound("There is no such key. `chatkeep keys list` shows their ids.")
        return str(row[0])

    return await db.write(write)


async def remove_user_keys(tx: Transaction, owner: Owner) -> None:
    """A key that also reaches other apps loses only this one."""
    await tx.apply(
        "DELETE FROM key_apps WHERE app = $1 AND key_id IN (SELECT id FROM keys WHERE user_name = $2)",
        owner.app,
        owner.user,
    )
    await tx.apply(
        "DELETE FROM keys WHERE user_name = $1 AND NOT EXISTS (SELECT 1 FROM key_apps WHERE key_id = keys.id)",
        owner.user,
    )


async def _insert(tx: Transaction, key: Key, secret: str, minted_by: str | None) -> None:
    await tx.apply(
        "INSERT INTO keys (id, hash, kind, user_name, scopes, minted_by, created_at, expires_at) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        key.id,
        hash_secret(secret),
        key.kind,
        key.user,
        " ".join(key.scopes),
        minted_by,
        key.created_at,
        key.expires_at,
    )
    await tx.execute_many("INSERT INTO key_apps (key_id, app) VALUES ($1, $2)", [(key.id, app) for app in key.apps])


def _new_key_id() -> str:
    return KEY_PREFIX + secrets.token_hex(8)


def hash_secret(secret: str) -> str:
    # A secret has 192 random bits, so a slow hash would add nothing. The prefix lets the algorithm change.
    return "sha256:" + hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _in_order(scopes: Iterable[Scope]) -> list[Scope]:
    return sorted(set(scopes), key=list(Scope).index)


def _parse_scopes(text: str) -> list[Scope]:
    return [Scope(name) for name in text.split()]
