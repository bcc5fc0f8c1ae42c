"""Work and space depend on the request, and not on the size of the store."""

import asyncio
import itertools
import json
import os
import re

import msgspec
import pytest

from chatkeep.context.window import ContextRequest
from chatkeep.history.accounts import keys
from chatkeep.history.messages import appending, reading
from chatkeep.history.messages.context import build_context
from chatkeep.history.search.query import run_search
from chatkeep.history.sessions import deletion, lifecycle, listing, metrics, session_previews
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Append, EntryQuery
from chatkeep.model.pages import PageQuery
from chatkeep.model.search import SearchQuery
from chatkeep.model.sessions import Fork, NewSession, SessionChanges, SessionQuery
from tests.storage.statements import recorded_statements
from tests.support.api import public_data
from tests.support.stores import ALICE, add_full_session, add_user, opened, request, said

pytestmark = pytest.mark.anyio


async def append(db, session_id, *messages, key=None, **fields):
    await appending.append_messages(db, ALICE, session_id, request(Append, messages=messages, **fields), key)


async def everyday_operations(db, key):
    await keys.verify_key(db, key)
    await add_full_session(db, ALICE, "new")
    for _ in range(2):
        await append(db, "long", {"id": "again", "message": said("Hi")[0]}, key="retried")
    queries = [EntryQuery(limit=20), EntryQuery(latest=20), EntryQuery(limit=20, branches="all")]
    pages = [(await reading.read_entries(db, ALICE, "long", query))[1] for query in queries]
    await append(db, "long", *said("An edit"), parent_id="long-50")
    for page in pages:
        await reading.read_entries(db, ALICE, "long", EntryQuery(cursor=page.next_cursor))
    await lifecycle.update_session(db, ALICE, "long", SessionChanges(title="Renamed", head_id="long-60"))
    for query in (SessionQuery(limit=1), SessionQuery(order="created"), SessionQuery(project="long")):
        if cursor := (await listing.list_sessions(db, ALICE, query)).next_cursor:
            await listing.list_sessions(db, ALICE, SessionQuery(cursor=cursor))
    await session_previews.page_of_previews(db, ALICE, 0, 20)
    await build_context(db, ALICE, "long", ContextRequest(500))
    await metrics.list_metrics(db, ALICE, "long", PageQuery())
    await lifecycle.fork_session(db, ALICE, "long", Fork())
    for filters in ({}, {"session_id": "long"}, {"project": "long", "role": "user"}):
        assert (await run_search(db, ALICE, SearchQuery(q="long", **filters))).data
    await deletion.delete_message(db, ALICE, "long", "long-55")
    await deletion.delete_session(db, ALICE, "new")


async def test_everyday_statements_scan_neither_messages_nor_sessions(store):
    async with opened(store) as db:
        filler = request(NewSession, messages=said(*["Some words. " * 10] * 10))
        await asyncio.gather(*(lifecycle.create_session(db, Owner("a", str(at % 300)), filler) for at in range(1500)))
        key = await add_user(db, ALICE, "short")
        await add_full_session(db, ALICE, "long", messages=100)
        explain, scan = "EXPLAIN QUERY PLAN", r"SCAN (messages|sessions)|(messages|sessions) USING AUTOMATIC"
        if store.startswith("postgres"):
            explain, scan = "EXPLAIN", r"Seq Scan on (messages|sessions)"
            await db.fetch("ANALYZE")
        with recorded_statements(db) as statements:
            await everyday_operations(db, key)

        async def scans(sql, args):
            return [row[-1] for row in await db.fetch(f"{explain} {sql}", *args) if re.search(scan, row[-1])]

        hot = {sql: args for sql, args in statements.items() if re.search("messages|sessions", sql)}
        assert len(hot) > 20
        assert {sql: found for sql, args in hot.items() if (found := await scans(sql, args))} == {}
        assert await scans("SELECT id FROM messages WHERE role = 'user'", ())


async def logged_bytes(db, session_id):
    """How much the write-ahead log grows with one append."""

    async def log_size():
        if db.name.startswith("postgres"):
            return (await db.fetch("SELECT pg_current_wal_insert_lsn() - '0/0'"))[0][0]
        return await asyncio.to_thread(os.path.getsize, f"{db.name}-wal")

    await db.scrub()
    before = await log_size()
    await append(db, session_id, *said("Hi"))
    return await log_size() - before


async def test_an_append_to_10000_messages_writes_about_as_much_as_to_10(store):
    async with opened(store) as db:
        await lifecycle.create_session(db, ALICE, request(NewSession, id="short", messages=said(*["Hi"] * 10)))
        await lifecycle.create_session(db, ALICE, NewSession("long"))
        for _ in range(10):
            await append(db, "long", *said(*["Hi"] * 1000))
        # The least leaves out page splits, and whatever else shares PostgreSQL's log.
        rounds = [(await logged_bytes(db, "short"), await logged_bytes(db, "long")) for _ in range(30)]
    short, long = map(min, zip(*rounds, strict=True))
    assert 0 < long < 3 * short


async def bytes_used(db):
    """By tables and their indexes. The write-ahead log has a bound of its own."""
    sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    if db.name.startswith("postgres"):
        sql = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
    return (await db.fetch(sql))[0][0]


async def test_a_session_grows_by_about_what_is_appended(store):
    text, turns, sizes = "Some words. " * 50, 250, []
    async with opened(store) as db:
        await lifecycle.create_session(db, ALICE, NewSession("chat"))
        for turn in range(4 * turns + 1):
            if turn % turns == 0:
                sizes.append(await bytes_used(db))
            await append(db, "chat", *said(text))
    growth = [(after - before) / turns for before, after in itertools.pairwise(sizes)]
    assert all(len(text) < bytes_per_turn < 3 * len(text) for bytes_per_turn in growth), growth


async def test_real_transcripts_take_less_than_three_times_their_json(store):
    runs = json.loads(public_data("transcripts/tau-bench/gpt-4o-airline.json").read_bytes())
    messages = [message for run in runs for message in run["traj"]]
    waiting = iter(runs)

    async def converse():
        for run in waiting:
            session = await lifecycle.create_session(db, ALICE, NewSession())
            for message in run["traj"]:
                await append(db, session.id, message)

    async with opened(store) as db:
        empty = await bytes_used(db)
        await asyncio.gather(*(converse() for _ in range(8)))
        stored = (await bytes_used(db) - empty) / len(messages)
    sent = sum(len(msgspec.json.encode(message)) for message in messages) / len(messages)
    print(f"{len(messages)} messages: {sent:.0f} bytes each as JSON, {stored:.0f} stored")
    assert stored < 3 * sent
