"""PostgreSQL's planner, on a store shaped like a real one: many small users whose rows are mixed together."""

import contextlib
import re

import pytest

from chatkeep import Chatkeep
from chatkeep.history.messages import reading
from chatkeep.model.callers import Owner
from chatkeep.model.entries import EntryQuery
from tests.storage.statements import recorded_statements
from tests.support.postgres import run_sql
from tests.support.stores import on_store, said, wait_until

CROWD = """
WITH crowd AS (INSERT INTO owners (app, user_name) SELECT 'crowd', n::text FROM generate_series(1, 3000) n RETURNING id)
INSERT INTO messages (position, place, owner, session, id, role, entry)
SELECT (id + 9) * 100000000 + seq, (id + 9) * 100000000 + seq, id, id + 9, seq::text, 'user', repeat('x', 400)::bytea
FROM crowd, generate_series(1, 10) seq ORDER BY md5((id * 10 + seq)::text)
"""


@pytest.fixture(scope="module")
def crowded(postgres):
    store = postgres.new_database()
    with Chatkeep(store) as keep:
        keep.user("ada").create_session(id="long", messages=said(*["Hi"] * 1000))
    run_sql(store, CROWD)
    run_sql(store, "ANALYZE")
    return store


async def most_rows_read(db, query):
    with recorded_statements(db) as statements:
        await reading.read_entries(db, Owner("default", "ada"), "long", query)
    [(sql, args)] = statements.items()
    plan = "".join(row[0] for row in await db.fetch(f"EXPLAIN (ANALYZE, TIMING OFF, COSTS OFF) {sql}", *args))
    return max(map(int, re.findall(r"actual rows=(\d+)", plan)))


@pytest.mark.parametrize("route", ["direct", "pooled"])
def test_a_page_of_a_long_session_reads_only_that_page(crowded, request, route):
    with request.getfixturevalue(route)(crowded, 2) if route == "pooled" else contextlib.nullcontext(crowded) as store:
        for query in (EntryQuery(latest=20), EntryQuery(limit=20)):
            assert 20 <= on_store(store, most_rows_read, query) <= 21


def test_a_table_that_has_doubled_is_analyzed_without_autovacuum(postgres, upkeep):
    def rows_known():
        return run_sql(store, "SELECT reltuples FROM pg_class WHERE relname = 'messages'")[0][0]

    store = postgres.new_database()
    with Chatkeep(store):
        run_sql(store, "ALTER TABLE messages SET (autovacuum_enabled = off)")
    run_sql(store, CROWD)
    assert rows_known() < 1
    with Chatkeep(store):
        wait_until(lambda: rows_known() == 30_000)
