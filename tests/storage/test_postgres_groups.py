"""Writes that share a PostgreSQL transaction behave as if each had its own."""

import asyncio
import contextlib
import json
import random

import asyncpg
import pytest

from chatkeep.history.messages import appending, reading
from chatkeep.history.sessions import lifecycle
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Append, EntryQuery
from chatkeep.model.errors import ChatkeepError, Unavailable
from chatkeep.model.sessions import NewSession, SessionChanges
from chatkeep.storage.postgres import engine
from tests.support.stores import opened, problems, request, said

pytestmark = pytest.mark.anyio

USERS = [f"user-{number}" for number in range(40)]  # Each has a session named "chat".


@pytest.fixture
def location(postgres):
    return postgres.new_database() + "?pool_size=2"


@pytest.fixture
def patient(monkeypatch):
    """No group breaks up because the machine is slow."""
    monkeypatch.setattr(engine, "PATIENCE_MILLISECONDS", 20_000)


@pytest.fixture(params=["direct", "pooled"])
def by_either_route(request, postgres):
    direct = postgres.new_database()
    if request.param == "direct":
        yield direct
    else:
        with request.getfixturevalue("pooled")(direct, 2) as store:
            yield store


@contextlib.asynccontextmanager
async def with_chats(location):
    async with opened(location) as db:
        for user in USERS:
            await lifecycle.create_session(db, Owner("default", user), NewSession("chat"))
        yield db


def append(db, user, *messages, session="chat", key=None, **fields):
    body = request(Append, messages=messages or said(user), **fields)
    return asyncio.ensure_future(appending.append_messages(db, Owner("default", user), session, body, key))


async def transcript(db, user):
    _, page = await reading.read_entries(db, Owner("default", user), "chat", EntryQuery(limit=1000))
    return [entry["message"]["content"] for entry in json.loads(b"[%b]" % page.joined)]


async def test_a_burst_shares_transactions_and_each_user_gets_their_own_answer(by_either_route, patient):
    async with with_chats(by_either_route) as db:
        answers = await asyncio.gather(*(append(db, user, key=user) for user in USERS))
        assert [json.loads(entry)["message"]["content"] for [entry] in answers] == USERS
        assert [await transcript(db, user) for user in USERS] == [[user] for user in USERS]
        [(transactions,)] = await db.fetch("SELECT count(DISTINCT xmin::text) FROM messages")
        assert transactions <= 13  # One for each connection, and three groups.


def random_write(chance, db, user, turn):
    owner, text = Owner("default", user), f"{user} {turn}"
    named = {"id": f"m{chance.randrange(3)}", "message": said(chance.choice("ab"))[0]}
    key = chance.choice([None, "used again", text])
    return chance.choice(
        [
            lambda: append(db, user, *said(text, text), key=key),
            lambda: append(db, user, named, key=key),
            lambda: append(db, user, *said(text), key=key, parent_id=named["id"]),
            lambda: append(db, user, named, *said(text), key=key, parent_id=None),
            lambda: append(db, user, *said(text), key=key, expected_head_id=named["id"]),
            lambda: append(db, user, *said(text), key=key, session="missing"),
            lambda: append(db, user, *said("long " * (250_000 if user == USERS[-1] else 1)), key=key),
            lambda: lifecycle.update_session(db, owner, "chat", SessionChanges(title=text, head_id=named["id"])),
        ]
    )()


@pytest.mark.parametrize("seed", range(3))
async def test_random_writes_end_as_they_do_on_sqlite(location, sqlite_store, patient, seed):
    async def history_on(store):
        chance, history = random.Random(seed), []
        async with with_chats(store) as db:
            for turn in range(12):
                writes = [random_write(chance, db, user, turn) for user in USERS]
                history += map(type, await asyncio.gather(*writes, return_exceptions=True))
            assert await problems(db) == []
            history += map(tuple, await db.fetch("SELECT title, last_seq FROM sessions ORDER BY number"))
            return history + [await transcript(db, user) for user in USERS]

    expected = await history_on(sqlite_store)
    assert await history_on(location) == expected
    assert len({kind for kind in expected[:480] if issubclass(kind, ChatkeepError)}) >= 4


async def test_writes_to_one_session_take_turns(location):
    async with with_chats(location) as db:
        await asyncio.gather(*(append(db, user) for _ in range(5) for user in USERS))
        assert [await transcript(db, user) for user in USERS] == [[user] * 5 for user in USERS]
        assert await problems(db) == []


async def test_a_locked_session_holds_up_no_other(location):
    async with with_chats(location) as db:
        other = await asyncpg.connect(location.partition("?")[0])
        await other.execute("BEGIN; SELECT FROM sessions WHERE number = 20 FOR UPDATE")
        writes = [append(db, user) for user in USERS]
        blocked = writes.pop(19)
        await asyncio.gather(*writes)
        assert not blocked.done()
        await other.close()
        await blocked
        assert [await transcript(db, user) for user in USERS] == [[user] for user in USERS]


async def test_a_write_that_is_cancelled_before_the_commit_leaves_nothing(location, patient):
    def add_owner(name):
        async def write(tx):
            await tx.execute("INSERT INTO owners (app, user_name) VALUES ('new', $1)", name)
            if name == USERS[-1]:
                writes[-2].cancel()

        return write

    async with opened(location) as db:
        writes = [asyncio.create_task(db.write(add_owner(user), ("new", user, "chat"))) for user in USERS]
        await asyncio.wait(writes)
        assert [task.cancelled() or task.result() for task in writes] == [None] * 38 + [True, None]
        assert {name for (name,) in await db.fetch("SELECT user_name FROM owners")} == set(USERS) - {USERS[-2]}


async def test_a_group_whose_commit_gets_no_answer_is_not_run_again(location, patient, monkeypatch):
    async with with_chats(location) as db:
        begin_group = db._groups._begin_group

        @contextlib.asynccontextmanager
        async def losing_the_answer():
            async with begin_group() as tx:
                yield tx
            raise Unavailable("The connection was lost.")

        monkeypatch.setattr(db._groups, "_begin_group", losing_the_answer)
        outcomes = await asyncio.gather(*(append(db, user) for user in USERS), return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [list] * 2 + [Unavailable] * 38
        assert [await transcript(db, user) for user in USERS] == [[user] for user in USERS]


async def test_closing_finishes_the_writes_that_wait_for_a_group(location, patient):
    async with with_chats(location) as db:
        writes = [append(db, user) for user in USERS]
        await asyncio.sleep(0)
    await asyncio.gather(*writes)
    async with opened(location) as db:
        assert [await transcript(db, user) for user in USERS] == [[user] for user in USERS]
