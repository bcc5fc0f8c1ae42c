"""The settings and the transactions that make a write safe."""

import asyncio
import stat

import pytest

from chatkeep.history.sessions import create_session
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
        await tx.execute("INSERT INTO owners (app, name) VALUES ('default', $1)", name)
        await tx.execute(then)
        if error:
            raise error

    return write


async def names(db):
    return [name for (name,) in await db.fetch("SELECT name FROM owners ORDER BY name")]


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
