"""Deleting leaves no row behind, lets others write meanwhile, and survives a crash."""

import asyncio
import contextlib
from datetime import timedelta

import pytest

from chatkeep.history.accounts import erasure
from chatkeep.history.messages import appending, reading
from chatkeep.history.search.invalidation import State
from chatkeep.history.sessions import deletion, lifecycle, listing
from chatkeep.maintenance.upkeep import tidy
from chatkeep.model import times
from chatkeep.model.entries import Append, EntryQuery
from chatkeep.model.errors import Unavailable
from chatkeep.model.sessions import Fork, NewSession, SessionQuery
from tests.support.stores import ALICE, BOB, add_full_session, all_rows, opened, problems, request, said

pytestmark = pytest.mark.anyio

LARGE = 5000


def tables_with(tables, column, value):
    return {name for name, rows in tables.items() if any(row.get(column) == value for row in rows)}


async def add_large_session(db):
    await add_full_session(db, ALICE, "large")
    for _ in range(LARGE // 1000):
        await appending.append_messages(db, ALICE, "large", request(Append, messages=said(*["Hi"] * 1000)))


async def count_messages(db):
    return (await db.fetch("SELECT count(*) FROM messages"))[0][0]


async def listed(db, owner):
    return {session.id for session in (await listing.list_sessions(db, owner, SessionQuery())).data}


@contextlib.contextmanager
def crashing_at_second_write(db):
    write = db.write

    async def crash(operation, within=None):
        raise Unavailable("Crashed.")

    async def write_once(operation, within=None):
        db.write = crash
        return await write(operation)

    db.write = write_once
    with pytest.raises(Unavailable):
        yield
    db.write = write


async def test_a_deleted_session_has_no_row_left_and_its_fork_is_whole(store):
    async with opened(store) as db:
        doomed = await add_full_session(db, ALICE, "chat")
        await add_full_session(db, BOB, "chat")
        await lifecycle.fork_session(db, ALICE, "chat", Fork(id="fork"))
        before = await all_rows(db)
        assert tables_with(before, "session", doomed.number) >= {"messages", "metrics", "diagrams", "search_spans"}
        fork = await reading.read_entries(db, ALICE, "fork", EntryQuery())

        await deletion.delete_session(db, ALICE, "chat")
        [span] = [row for row in before["search_spans"] if row["session"] == doomed.number]
        for segment in before["search_segments"]:
            segment["state"] = State.HAS_DELETED_TERMS if segment["id"] == span["segment"] else State.BUILT
        assert await all_rows(db) == {
            name: [row for row in rows if row.get("number" if name == "sessions" else "session") != doomed.number]
            for name, rows in before.items()
        }
        assert await reading.read_entries(db, ALICE, "fork", EntryQuery()) == fork


async def test_another_process_writes_between_the_batches_of_a_large_delete(store):
    async def write_and_count(tx):
        await tx.execute("UPDATE sessions SET pinned = NOT pinned WHERE id = 'small'")
        return await count_messages(tx)

    async with opened(store) as db, opened(store) as neighbour:
        await add_large_session(db)
        await lifecycle.create_session(db, BOB, NewSession("small"))
        deleting, seen = asyncio.create_task(deletion.delete_session(db, ALICE, "large")), set()
        while not deleting.done():
            seen.add(await neighbour.write(write_and_count))
        await deleting
        assert len({left for left in seen if 0 < left < LARGE}) >= 3
        assert await count_messages(db) == 0


@pytest.mark.parametrize(
    "remove", [lambda db: deletion.delete_session(db, ALICE, "large"), lambda db: erasure.erase_user(db, ALICE)]
)
async def test_upkeep_finishes_what_a_crash_cut_short(store, remove):
    async with opened(store) as db:
        await add_large_session(db)
        with crashing_at_second_write(db):
            await remove(db)
    async with opened(store) as db, opened(store) as neighbour:
        assert await count_messages(db) > 0
        assert await listed(db, ALICE) == set() and await problems(db) == []
        await lifecycle.create_session(db, ALICE, request(NewSession, id="large", messages=said("A new start")))

        await asyncio.gather(tidy(db), tidy(neighbour))
        tables = await all_rows(db)
        assert tables_with(tables, "session", 1) == set()
        assert [owner["user_name"] for owner in tables["owners"]] == ["alice"]
        assert await count_messages(db) == 1 and await problems(db) == []


async def test_a_retried_erasure_succeeds_only_once_the_data_is_gone(store):
    async with opened(store) as db:
        await add_large_session(db)
        with crashing_at_second_write(db):
            await erasure.erase_user(db, ALICE)
        assert await erasure.erase_user(db, ALICE)
        assert {name for name, rows in (await all_rows(db)).items() if rows} == {"schema_version"}


async def test_upkeep_drops_retry_records_after_a_day(store):
    async with opened(store) as db:
        await add_full_session(db, ALICE, "old")
        day_old = times.from_now(-timedelta(hours=25))
        await db.write(lambda tx: tx.execute("UPDATE retries SET created_at = $1", day_old))
        await add_full_session(db, ALICE, "new")
        await tidy(db)
        assert [row["created_at"] > day_old for row in (await all_rows(db))["retries"]] == [True]
