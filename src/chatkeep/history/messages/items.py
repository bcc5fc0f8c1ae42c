"""A session's current branch as the items of a conversation."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from chatkeep.formats.drafts import Draft, is_same_message, to_draft
from chatkeep.formats.items import (
    MAIN_SLOT,
    Item,
    as_listed,
    entry_and_slot,
    items_of,
    new_item_id,
    opens_on_result,
    parse_items,
    without_item,
)
from chatkeep.history.accounts.ownership import ensure_owner, find_session, lock_session, set_columns
from chatkeep.history.idempotency import Receipt, write_once
from chatkeep.history.messages.appending import extend_branch, read_drafts
from chatkeep.history.messages.reading import Span, read_span
from chatkeep.history.messages.tree import fetch_entries, prepare_to_walk, replace_message, select_by_id
from chatkeep.history.sessions.deletion import check_may_delete, remove_message
from chatkeep.history.sessions.lifecycle import insert_session
from chatkeep.history.sessions.rows import SessionRow, encode_metadata, save_branch
from chatkeep.history.sessions.summaries import forget_summary_of
from chatkeep.model import limits, times
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Entry, decode_entries, decode_entry
from chatkeep.model.errors import InvalidRequest, NotFound
from chatkeep.model.names import check_no_nul, new_id
from chatkeep.model.sessions import NewSession, Session, SessionChanges
from chatkeep.storage import Database, Transaction

_ENTRIES_TO_LOOK_BACK = 32


class _Spot(NamedTuple):
    """Where an item is, or was."""

    position: int
    slot: int
    is_current: bool
    is_deleted: bool  # Its whole entry.


class _Placed(NamedTuple):
    position: int
    item: Item


async def create_conversation(
    db: Database, owner: Owner, metadata: dict[str, str] | None, items: Raw, idempotency_key: str | None
) -> Session:
    new = NewSession(new_id("conv"), metadata=metadata)
    drafts = await read_drafts(items, parse_items)

    async def perform(tx: Transaction) -> tuple[Session, Receipt]:
        owner_id = await ensure_owner(tx, owner)
        session = await insert_session(tx, owner_id, new)
        await _store(tx, session, drafts)
        return session.public(), [session.number]

    async def replay(tx: Transaction, receipt: Receipt) -> Session:
        return replace((await find_session(tx, owner, receipt[0])).public(), metadata=metadata or {})

    return await write_once(
        db, owner, idempotency_key, ("conversation", metadata, items), perform, replay, may_be_first=True
    )


async def set_metadata(
    db: Database, owner: Owner, session_id: str, metadata: dict[str, str], idempotency_key: str | None
) -> Session:
    """With a key, a late retry does not undo a newer change."""
    changes = SessionChanges(metadata=metadata)

    async def perform(tx: Transaction) -> tuple[Session, Receipt]:
        session = await set_columns(tx, owner, session_id, {"metadata": encode_metadata(metadata)})
        return session.public(), [session.number]

    async def replay(tx: Transaction, receipt: Receipt) -> Session:
        return replace((await find_session(tx, owner, receipt[0])).public(), metadata=metadata)

    return await write_once(db, owner, idempotency_key, ("metadata", session_id, changes), perform, replay)


async def add_items(db: Database, owner: Owner, session_id: str, items: Raw, idempotency_key: str | None) -> list[Item]:
    """Return the stored item for each one sent, whether it was stored now or before."""
    drafts = await read_drafts(items, parse_items)
    if not drafts:
        raise InvalidRequest("items cannot be empty.", "items")

    async def perform(tx: Transaction) -> tuple[list[Item], Receipt]:
        session = await lock_session(tx, owner, session_id)
        placed = await _store(tx, session, drafts)
        return [item for _, item in placed], [session.number, [(at, item.slot) for at, item in placed]]

    async def replay(tx: Transaction, receipt: Receipt) -> list[Item]:
        number, spots = receipt
        session = await find_session(tx, owner, number)
        stored = await fetch_entries(tx, session, [at for at, _ in spots])
        return [
            await _item_in(tx, session, decode_entry(entry), slot)
            for entry, (_, slot) in zip(stored, spots, strict=True)
        ]

    return await write_once(
        db, owner, idempotency_key, ("items", session_id, items), perform, replay, within=session_id
    )


async def list_items(
    db: Database, owner: Owner, session_id: str, after: str | None, limit: int, is_backward: bool
) -> tuple[list[Item], bool]:
    """Return a page in the order asked for, and whether there are more."""
    async with db.reading() as tx:
        session = await find_session(tx, owner, session_id)
        start = (session.end + 1 if is_backward else session.origin, MAIN_SLOT)
        if after is not None:
            start = (await _find_spot(tx, session, after, "after"))[:2]
        found: list[Item] = []
        page_bytes = 0
        following: int | None = start[0]
        batch = limit + 2  # With the entry that `after` is in, and one that shows whether there are more.
        while following is not None:
            first, last = (session.origin, min(following, session.end)) if is_backward else (following, session.end)
            joined, following = await read_span(tx, session, Span("place", first, last), batch, is_backward)
            entries = decode_entries(joined)
            listed = list(zip(entries, await _items_of(tx, session, entries), strict=True))
            for entry, items in reversed(listed) if is_backward else listed:
                for item in reversed(items) if is_backward else items:
                    spot = (session.origin + entry.seq, item.slot)
                    if spot < start if is_backward else spot > start:
                        page_bytes += len(item.written)
                        if len(found) == limit or (found and page_bytes > limits.PAGE_BYTES):
                            return found, True
                        found.append(item)
            batch = min(2 * batch, limits.PAGE_ITEMS)  # Some entries hold no item.
        return found, False


async def get_item(db: Database, owner: Owner, session_id: str, item_id: str) -> Item:
    async with db.reading() as tx:
        return (await _find_item(tx, await find_session(tx, owner, session_id), item_id))[1]


async def delete_item(
    db: Database, owner: Owner, session_id: str, item_id: str, idempotency_key: str | None = None
) -> Session:
    """An entry that holds other items too stays, with its id and its time."""

    async def perform(tx: Transaction) -> tuple[Session, Receipt]:
        session = await lock_session(tx, owner, session_id)
        entry, item = await _find_item(tx, session, item_id)
        if len(items_of([entry])[0]) == 1:
            await remove_message(tx, owner, session, entry.id)
        else:
            position, stored = session.origin + entry.seq, msgspec.json.encode(entry)
            check_may_delete(owner, stored)
            rest = to_draft(replace(entry, message=without_item(entry, item.slot)))
            prepare_to_walk(tx, session)
            await forget_summary_of(tx, session, position)
            await replace_message(tx, session, position, stored, rest)
            await save_branch(tx, session)
        return session.public(), [session.number]

    async def replay(tx: Transaction, receipt: Receipt) -> Session:
        return (await find_session(tx, owner, receipt[0])).public()

    return await write_once(db, owner, idempotency_key, ("delete item", session_id, item_id), perform, replay)


async def _store(tx: Transaction, session: SessionRow, drafts: Sequence[Draft]) -> list[_Placed]:
    """An item is a repeat only if the conversation shows the same item under the same id."""
    spots = await _find_spots(tx, session, [draft.entry.id for draft in drafts if draft.has_chosen_id])
    shown = await _fetch_shown(tx, session, spots)
    new: list[Draft] = []
    placed = []
    for draft in drafts:
        item_id, message = draft.entry.id, draft.entry.message
        earlier, spot = shown.get(item_id), spots.get(item_id)
        if earlier is not None and _is_same_item(earlier.item, Item(item_id, MAIN_SLOT, message)):
            placed.append(earlier)
            continue
        is_an_entrys = spot is not None and spot.slot == MAIN_SLOT
        if earlier is None and spot is not None and is_an_entrys and spot.is_deleted:
            await _release_id(tx, session, spot.position)
        elif earlier is not None or is_an_entrys:
            item_id = new_item_id(message)
        new.append(replace(draft, entry=replace(draft.entry, id=item_id)))
        shown[item_id] = _Placed(session.end + len(new), Item(item_id, MAIN_SLOT, message))
        placed.append(shown[item_id])
    if new:
        await extend_branch(tx, session, new, times.now(), {})
        await save_branch(tx, session)
    return placed


def _is_same_item(stored: Item, sent: Item) -> bool:
    """An item can be sent again as it was written, or as it was listed."""
    return is_same_message(as_listed(stored), as_listed(sent))


async def _release_id(tx: Transaction, session: SessionRow, position: int) -> None:
    """Give a deleted entry's row an id that no caller can choose."""
    sql = "UPDATE messages SET id = $3 WHERE owner = $1 AND position = $2"
    await tx.apply(sql, session.owner, position, f"\x01{position}")


async def _find_spots(tx: Transaction, session: SessionRow, item_ids: list[str]) -> dict[str, _Spot]:
    """An id is an entry's own, or else that of an item inside an entry."""
    if not item_ids:
        return {}
    calls = {item_id: call for item_id in item_ids if (call := entry_and_slot(item_id))}
    rows = await select_by_id(tx, session, "id, position, place, role", item_ids + [id_ for id_, _ in calls.values()])
    entries = {id_: _Spot(position, MAIN_SLOT, place is not None, role is None) for id_, position, place, role in rows}
    spots = {item_id: entries[id_]._replace(slot=slot) for item_id, (id_, slot) in calls.items() if id_ in entries}
    return spots | {item_id: entries[item_id] for item_id in item_ids if item_id in entries}


async def _find_spot(tx: Transaction, session: SessionRow, item_id: str, param: str) -> _Spot:
    check_no_nul(item_id, param)
    if spot := (await _find_spots(tx, session, [item_id])).get(item_id):
        return spot
    raise _no_such_item(param)


async def _fetch_shown(tx: Transaction, session: SessionRow, spots: dict[str, _Spot]) -> dict[str, _Placed]:
    """The items that the current branch shows in the entries at these spots."""
    positions = list({spot.position for spot in spots.values() if spot.is_current})
    stored = await fetch_entries(tx, session, positions) if positions else []
    return {
        item.id: _Placed(position, item)
        for position, entry in zip(positions, stored, strict=True)
        for item in (await _items_of(tx, session, [decode_entry(entry)]))[0]
    }


async def _find_item(tx: Transaction, session: SessionRow, item_id: str) -> tuple[Entry, Item]:
    spot = await _find_spot(tx, session, item_id, "item_id")
    if not spot.is_current:
        raise _no_such_item("item_id")
    entry = decode_entry((await fetch_entries(tx, session, [spot.position]))[0])
    return entry, await _item_in(tx, session, entry, spot.slot)


async def _items_of(tx: Transaction, session: SessionRow, entries: list[Entry]) -> list[list[Item]]:
    """For consecutive entries of the current branch."""
    earlier: list[Entry] = []
    if opens_on_result(entries):
        before = Span("place", session.origin, session.origin + entries[0].seq - 1)
        earlier = decode_entries((await read_span(tx, session, before, _ENTRIES_TO_LOOK_BACK, is_backward=True))[0])
    return items_of(entries, earlier)


async def _item_in(tx: Transaction, session: SessionRow, entry: Entry, slot: int) -> Item:
    for item in (await _items_of(tx, session, [entry]))[0]:
        if item.slot == slot:
            return item
    raise _no_such_item("item_id")


def _no_such_item(param: str) -> NotFound:
    return NotFound(f"{param} names no item of this conversation.", param)
