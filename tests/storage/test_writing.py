"""The settings and the transactions that make a write safe."""

import asyncio
import random
import stat
import threading

import apsw
import pytest

from chatkeep.history.sessions.lifecycle import create_session
from chatkeep.model.errors import Conflict, DiskFull, StoreError
from chatkeep.model.sessions import NewSession
from tests.support.stores import ALICE, add_full_session, files_of, opened, problems, request, said

pytestmark = pytest.mark.anyio


async def test_sqlite_flushes_its_log_at_every_commit(sqlite_store):
    async def settings(tx):
        return [(await tx.fetch_one(f"PRAGMA {name}"))[0] for name in ("journal_mode", "synchronous")]

    async with opened(sqlite_store) as db:
        assert await db.write(settings) == ["wal", 2]  # 2 is FULL.


@pytest.mark.parametrize("is_made_empty_first", [False, True])
async def test_only_their_owner_can_read_the_files(sqlite_store, tmp_path, is_made_empty_first):
    if is_made_empty_first:
        (tmp_path / "store.db").touch(0o644)
    async with opened(sqlite_store) as db:
        await add_full_session(db, ALICE, "chat")
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in files_of(sqlite_store)}
    assert modes == {"store.db": 0o600, "store.db-shm": 0o600, "store.db-wal": 0o600}


def add_owner(name, then="SELECT 1", error=None):
    async def write(tx):
        await tx.execute("INSERT INTO owners (app, user_name) VALUES ('default', $1)", name)
        await tx.execute(then)
        if error:
            raise error

    return write


async def names(db):
    return [name for (name,) in await db.fetch("SELECT user_name FROM owners ORDER BY user_name")]


async def test_one_bad_write_among_many_fails_alone(store):
    writes = [
        add_owner("a"),
        add_owner("refused", error=Conflict("No.")),
        add_owner("b"),
        add_owner("bad SQL", then="SELECT nonsense"),
        add_owner("bug", error=KeyError()),
        add_owner("c"),
    ]
    async with opened(store) as db:
        outcomes = await asyncio.gather(*map(db.write, writes), return_exceptions=True)
        assert [type(outcome) for outcome in outcomes if outcome] == [Conflict, StoreError, KeyError]
        assert await names(db) == ["a", "b", "c"]


async def test_a_burst_is_committed_as_its_first_write_and_then_two_halves(sqlite_store):
    commits = []

    async def count_commits(tx):
        tx.raw.set_commit_hook(lambda: bool(commits.append(1)))

    async with opened(sqlite_store) as db:
        await db.write(count_commits)
        commits.clear()
        await asyncio.gather(*(db.write(add_owner(str(number))) for number in range(32)))
        assert (len(await names(db)), len(commits)) == (32, 3)


async def test_a_write_too_large_for_the_disk_does_not_sink_its_group(sqlite_store):
    async with opened(sqlite_store) as db:
        await db.write(lambda tx: tx.fetch("PRAGMA max_page_count = 200"))
        news = [request(NewSession, messages=said("x" * size)) for size in (10, 2_000_000, 10)]
        outcomes = await asyncio.gather(*(create_session(db, ALICE, new) for new in news), return_exceptions=True)
        assert [isinstance(outcome, DiskFull) for outcome in outcomes] == [False, True, False]
        assert await db.fetch("SELECT count(*) FROM sessions") == [(2,)]
        assert await problems(db) == []


async def test_closing_finishes_the_writes_that_were_accepted(sqlite_store):
    async with opened(sqlite_store) as db:
        writes = [asyncio.create_task(db.write(add_owner(str(number)))) for number in range(200)]
        await asyncio.sleep(0)
    await asyncio.gather(*writes)
    async with opened(sqlite_store) as db:
        assert len(await names(db)) == 200


async def test_sqlite_writes_from_other_loops_land_while_this_one_is_blocked(sqlite_store):
    async def write_many(name):
        await asyncio.gather(*(db.write(add_owner(f"{name} {number}")) for number in range(50)))

    async with opened(sqlite_store) as db:
        ours = [asyncio.create_task(db.write(add_owner(f"here {number}"))) for number in range(50)]
        await asyncio.sleep(0)
        others = [threading.Thread(target=asyncio.run, args=(write_many(name),)) for name in "abc"]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, others))
        await asyncio.gather(*ours)
        assert len(await names(db)) == 200


async def test_a_sqlite_write_that_is_cancelled_while_the_file_is_locked_never_lands(sqlite_store):
    async with opened(sqlite_store) as db:
        other = apsw.Connection(sqlite_store)
        other.execute("BEGIN IMMEDIATE")
        cancelled, patient = (asyncio.create_task(db.write(add_owner(name))) for name in ("cancelled", "patient"))
        await asyncio.sleep(0.01)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        other.close()
        await patient
        assert await names(db) == ["patient"]


async def test_a_sqlite_write_that_waits_for_something_else_fails_and_stores_nothing(sqlite_store):
    async def write(tx):
        await add_owner("waiting")(tx)
        await asyncio.get_running_loop().create_future()

    async with opened(sqlite_store) as db:
        with pytest.raises(RuntimeError, match="nothing but its own transaction"):
            await db.write(write)
        await db.write(add_owner("next"))
        assert await names(db) == ["next"]


async def test_changes_that_are_held_back_are_seen_in_order_and_fail_their_write(store):
    async def write(tx, last):
        await tx.apply("INSERT INTO owners (app, user_name) VALUES ($1, $2)", "default", "first")
        await tx.apply("INSERT INTO purges (session, owner, entry_bytes) VALUES ($1, $1, $2)", 7, 8)
        await tx.apply("UPDATE owners SET user_name = $1", "second")
        seen = await tx.fetch("SELECT user_name, session, owner, entry_bytes FROM owners, purges")
        await tx.apply("DELETE FROM purges")
        await tx.apply("INSERT INTO owners (app, user_name) VALUES ('default', $1)", last)
        return [tuple(row) for row in seen]

    async with opened(store) as db:
        with pytest.raises(StoreError):
            await db.write(lambda tx: write(tx, "second"))
        assert await names(db) == []
        assert await db.write(lambda tx: write(tx, "third")) == [("second", 7, 7, 8)]
        assert await names(db) == ["second", "third"]


@pytest.fixture
def one_connection(postgres):
    return postgres.new_database() + "?pool_size=1"


@pytest.mark.parametrize("seed", range(3))
async def test_one_postgresql_connection_serves_a_crowd_of_which_some_give_up(one_connection, seed):
    chance = random.Random(seed)

    async def read():
        async with db.reading() as tx:
            return (await tx.fetch_one("SHOW transaction_read_only"))[0] == "on"

    async with opened(one_connection) as db:
        writes = {str(number): asyncio.create_task(db.write(add_owner(str(number)))) for number in range(30)}
        reads = [asyncio.create_task(work()) for _ in range(10) for work in (read, db.ping)]
        writes |= {str(number): asyncio.create_task(db.write(add_owner(str(number)))) for number in range(30, 60)}
        given_up = chance.sample(sorted(writes), 15)
        for name in given_up:
            await asyncio.sleep(chance.random() / 500)
            writes[name].cancel()
        await asyncio.wait(writes.values())
        assert await asyncio.gather(*reads) == [True, db.format] * 10
        acknowledged = {name for name, task in writes.items() if not task.cancelled() and task.result() is None}
        assert writes.keys() - given_up <= acknowledged <= set(await names(db))
