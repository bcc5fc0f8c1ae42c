"""The mechanism itself, with no server."""

import asyncio
import contextlib
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatkeep import sharing
from chatkeep.model.callers import Owner
from chatkeep.model.errors import Overloaded, RateLimited
from chatkeep.sharing import Quota, Work, turnstiles
from chatkeep.sharing.accounts import Shares
from chatkeep.sharing.work import CURRENT
from chatkeep.storage import open_database

pytestmark = pytest.mark.anyio

ANN, BOB = Owner("default", "ann"), Owner("default", "bob")
COUNT_FAR = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000) SELECT count(*) FROM n"


def start(shares, owner, action):
    async def request():
        CURRENT.set(work := Work(shares.arrive(owner)))
        return await work.run(action)

    return asyncio.create_task(request())


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


class LongWork:
    """Holds a lane until it is let go."""

    def __init__(self):
        self.running, self.done = 0, asyncio.Event()

    async def __call__(self):
        await sharing.take_lane()
        self.running += 1
        await self.done.wait()
        return "done"


@given(st.integers(8, 300), st.lists(st.sampled_from([ANN, BOB]), max_size=300))
def test_a_quota_is_never_overdrawn_and_one_user_gets_most_but_not_all_of_it(capacity, askers):
    def fill(quota, owners):
        taken = []
        for owner in owners:
            with contextlib.suppress(RateLimited, Overloaded):
                quota.take(owner)
                taken.append(owner)
        return taken

    quota = Quota(capacity, "things")
    taken = fill(quota, askers)
    assert len(taken) <= capacity
    for owner in taken:
        quota.give_back(owner)
    assert capacity * 7 / 8 <= len(fill(quota, [ANN] * capacity)) < capacity
    quota.take(BOB)


async def test_one_users_long_work_leaves_lanes_for_another():
    shares, anns, bobs = Shares(), LongWork(), LongWork()
    tasks = [start(shares, ANN, anns) for _ in range(100)]
    await settle()
    tasks.append(start(shares, BOB, bobs))
    await settle()
    assert (anns.running, bobs.running) == (2, 1)
    anns.done.set()
    bobs.done.set()
    assert await asyncio.gather(*tasks) == ["done"] * 101


async def test_a_burst_of_one_user_is_let_in_a_little_at_a_time_while_a_light_user_is_about():
    shares, served = Shares(), []

    async def serve(name):
        served.append(name)

    await start(shares, BOB, lambda: serve("bob"))
    tasks = [start(shares, ANN, lambda: serve("ann")) for _ in range(100)]
    await asyncio.gather(*tasks, start(shares, BOB, lambda: serve("bob")))
    assert served == ["bob", "ann", "ann", "bob", *["ann"] * 98]


async def test_work_that_waits_too_long_is_refused_and_a_cancelled_wait_holds_nothing(monkeypatch):
    monkeypatch.setattr(turnstiles, "MOST_WAIT_SECONDS", 0.05)
    shares, long = Shares(), LongWork()
    *running, cancelled, refused = [start(shares, ANN, long) for _ in range(4)]
    await settle()
    cancelled.cancel()
    with pytest.raises(RateLimited):
        await refused
    long.done.set()
    await asyncio.gather(*running)
    again = LongWork()
    tasks = [start(shares, ANN, again) for _ in range(2)]
    await settle()
    assert again.running == 2
    again.done.set()
    await asyncio.gather(*tasks)


async def test_costly_work_rests_only_while_a_light_user_is_about():
    shares = Shares()
    standing = (account := shares.arrive(ANN)).at_lanes
    account.charge(standing, 60)
    assert shares.lanes.try_enter(standing)
    shares.lanes.leave(standing)
    bobs = shares.arrive(BOB).at_lanes
    assert not shares.lanes.try_enter(standing)
    assert shares.lanes.try_enter(bobs)


@pytest.fixture
async def db(store):
    opened = await open_database(str(store), create=True)
    yield opened
    await opened.close()


async def test_a_write_that_turns_out_long_waits_for_a_lane_without_the_lock_and_lands_once(db):
    async def write(tx):
        await tx.execute("INSERT INTO owners (app, user_name) VALUES ('a', 'ann')")
        await tx.execute("INSERT INTO diagrams (owner, session, diagram) VALUES (1, 1, $1)", bytes(2_000_000))

    shares, long = Shares(), LongWork()
    others = [start(shares, ANN, long) for _ in range(2)]
    writing = start(shares, ANN, lambda: db.write(write))
    while not shares.arrive(ANN).at_lanes.waiting:
        assert not writing.done()
        await asyncio.sleep(0.01)
    await db.write(lambda tx: tx.execute("INSERT INTO owners (app, user_name) VALUES ('a', 'bob')"))
    assert [row[0] for row in await db.fetch("SELECT user_name FROM owners")] == ["bob"]
    long.done.set()
    await asyncio.gather(writing, *others)
    assert [row[0] for row in await db.fetch("SELECT user_name FROM owners ORDER BY 1")] == ["ann", "bob"]
    assert (await db.fetch("SELECT length(diagram) FROM diagrams"))[0][0] == 2_000_000


async def test_sqlite_moves_a_long_statement_off_the_loop_unasked(tmp_path):
    db, threads = await open_database(str(tmp_path / "db"), create=True), set()
    async with db.reading() as tx:
        tx.raw.create_scalar_function("note", lambda: threads.add(threading.get_ident()))
        assert (await tx.fetch(COUNT_FAR.replace("count(*)", "count(*), CASE WHEN count(*) THEN note() END")))[0][0]
    await db.close()
    assert threads and threading.get_ident() not in threads


async def test_one_user_cannot_hold_every_database_connection(db):
    shares, held, release = Shares(), [], asyncio.Event()

    async def hold():
        async with db.reading():
            held.append(None)
            await release.wait()

    tasks = [start(shares, ANN, hold) for _ in range(40)]
    while len(held) < 8:
        assert not any(task.done() for task in tasks)
        await asyncio.sleep(0.01)
    assert (await start(shares, BOB, lambda: db.fetch("SELECT 1")))[0][0] == 1
    release.set()
    await asyncio.gather(*tasks)
