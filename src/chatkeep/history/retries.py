"""Idempotency keys: a repeated write is answered from a receipt, and not run again."""

import hashlib
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

import msgspec

from chatkeep.history.ownership import OWNER_ID, session_not_found
from chatkeep.model import times
from chatkeep.model.callers import Owner
from chatkeep.model.errors import Gone, IdempotencyConflict, NotFound
from chatkeep.model.names import check_id
from chatkeep.storage import Transaction

T = TypeVar("T")

KEY_LIFETIME = timedelta(hours=24)

# Row numbers and times from which an answer can be rebuilt. It never holds a caller's text.
Receipt = list[Any]


async def run_once(
    tx: Transaction,
    owner: Owner,
    key: str | None,
    request: object,
    perform: Callable[[], Awaitable[tuple[T, Receipt]]],
    replay: Callable[[Receipt], Awaitable[T]],
) -> T:
    """`request` is all that the answer depends on. `replay` raises `NotFound` if the result was deleted."""
    if key is None:
        return (await perform())[0]
    check_id(key, "Idempotency-Key")
    this_key = (owner.app, owner.user, _digest(key.encode()))
    request_hash = _digest(msgspec.json.format(msgspec.json.encode(request), indent=-1))
    # A second request with this key waits here until the first commits or fails.
    is_claimed = await tx.execute(
        "INSERT INTO retries (owner, key_hash, request_hash, created_at) "
        "SELECT id, $3, $4, $5 FROM owners WHERE app = $1 AND name = $2 "
        "ON CONFLICT (owner, key_hash) DO UPDATE "
        "SET request_hash = excluded.request_hash, created_at = excluded.created_at "
        "WHERE retries.created_at < $6",
        *this_key,
        request_hash,
        times.now(),
        times.from_now(-KEY_LIFETIME),
    )
    where = f"WHERE owner = {OWNER_ID} AND key_hash = $3"
    if is_claimed:
        answer, receipt = await perform()
        await tx.apply(f"UPDATE retries SET receipt = $4 {where}", *this_key, msgspec.json.encode(receipt))
        return answer
    earlier = await tx.fetch_one(f"SELECT request_hash, receipt FROM retries {where}", *this_key)
    if earlier is None:  # There is no such owner, so there is no session to write to.
        raise session_not_found()
    if earlier[0] != request_hash:
        raise IdempotencyConflict(
            "This idempotency key was first used with a different request. Resend that one, or use a new key.",
            "Idempotency-Key",
        )
    try:
        return await replay(msgspec.json.decode(earlier[1]))
    except NotFound:
        raise Gone(
            "This request succeeded before, and what it stored has since been deleted.", "Idempotency-Key"
        ) from None


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
