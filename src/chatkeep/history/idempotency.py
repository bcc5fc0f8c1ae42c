"""Idempotency keys: a repeated write is answered from a receipt, and not run again."""

import hashlib
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

import msgspec

from chatkeep.history.accounts.ownership import OWNER_ID, ensure_owner, session_key, session_not_found
from chatkeep.model import times
from chatkeep.model.callers import Owner
from chatkeep.model.errors import Gone, IdempotencyConflict, NotFound
from chatkeep.model.names import check_id
from chatkeep.model.sessions import SessionRef
from chatkeep.storage import Database, Row, Transaction
from chatkeep.storage.database import Write

T = TypeVar("T")

KEY_LIFETIME = timedelta(hours=24)

# Row numbers and times from which an answer can be rebuilt. It never holds a caller's text.
Receipt = list[Any]
_Key = tuple[str, str, bytes]  # An app, a user and the key's hash.


async def write_once(
    db: Database,
    owner: Owner,
    key: str | None,
    request: object,
    perform: Callable[[Transaction], Awaitable[tuple[T, Receipt]]],
    replay: Callable[[Transaction, Receipt], Awaitable[T]],
    *,
    may_be_first: bool = False,
    within: SessionRef | None = None,
) -> T:
    """`request` is all that the answer depends on. `replay` raises `NotFound` if the result was deleted.

    With `may_be_first`, the owner need not exist yet. `within` is as for `Database.write`.
    """
    if key is None:
        return (await db.write(perform, session_key(owner, within)))[0]
    check_id(key, "Idempotency-Key")
    this_key = (owner.app, owner.user, _digest(key.encode()))
    request_hash = _digest(msgspec.json.format(msgspec.json.encode(request), indent=-1))

    async def write(tx: Transaction) -> T:
        if may_be_first:
            await ensure_owner(tx, owner)
        if claimed := await _claim(tx, this_key, request_hash):
            answer, receipt = await perform(tx)
            sql = "UPDATE retries SET receipt = $3 WHERE owner = $1 AND key_hash = $2"
            await tx.apply(sql, *claimed, msgspec.json.encode(receipt))
            return answer
        receipt = await _earlier_receipt(tx, this_key, request_hash)
        try:
            return await replay(tx, receipt)
        except NotFound:
            raise Gone(
                "This request succeeded before, and what it stored has since been deleted.", "Idempotency-Key"
            ) from None

    return await db.write(write, session_key(owner, within))


async def change_once(
    db: Database, owner: Owner, key: str | None, request: object, change: Write[T], within: SessionRef | None = None
) -> T:
    """For a write whose result is plain JSON without a caller's text, and so can be its own receipt."""

    async def perform(tx: Transaction) -> tuple[T, Receipt]:
        result = await change(tx)
        return result, [result]

    async def replay(tx: Transaction, receipt: Receipt) -> T:
        result: T = receipt[0]
        return result

    return await write_once(db, owner, key, request, perform, replay, within=within)


async def claim_erasure(tx: Transaction, owner: Owner, key: str) -> bool:
    """False: this is a repeat. The record belongs to no owner, since theirs go with them."""
    check_id(key, "Idempotency-Key")
    return bool(
        await tx.execute(
            "INSERT INTO retries (owner, key_hash, request_hash, created_at) VALUES (0, $1, $1, $2) "
            "ON CONFLICT DO NOTHING",
            _digest(msgspec.json.encode([owner.app, owner.user, key])),
            times.now(),
        )
    )


async def _claim(tx: Transaction, this_key: _Key, request_hash: bytes) -> Row | None:
    """Return the key of the claimed row. A second request waits here until the first commits or fails."""
    return await tx.fetch_one(
        "INSERT INTO retries (owner, key_hash, request_hash, created_at) "
        "SELECT id, $3, $4, $5 FROM owners WHERE app = $1 AND user_name = $2 "
        "ON CONFLICT (owner, key_hash) DO UPDATE "
        "SET request_hash = excluded.request_hash, created_at = excluded.created_at "
        "WHERE retries.created_at < $6 RETURNING owner, key_hash",
        *this_key,
        request_hash,
        times.now(),
        times.from_now(-KEY_LIFETIME),
    )


async def _earlier_receipt(tx: Transaction, this_key: _Key, request_hash: bytes) -> Receipt:
    sql = f"SELECT request_hash, receipt FROM retries WHERE owner = {OWNER_ID} AND key_hash = $3"
    earlier = await tx.fetch_one(sql, *this_key)
    if earlier is None:  # There is no such owner, so there is no session to write to.
        raise session_not_found()
    if earlier[0] != request_hash:
        raise IdempotencyConflict(
            "This idempotency key was first used with a different request. Resend that one, or use a new key.",
            "Idempotency-Key",
        )
    receipt: Receipt = msgspec.json.decode(earlier[1])
    return receipt


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
