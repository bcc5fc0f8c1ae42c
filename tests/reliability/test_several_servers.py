"""Servers, workers and commands that share one store."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import body, entries, session_path
from tests.support.load import Writers
from tests.support.postgres import run_sql
from tests.support.servers import Server, cli, make_key, query


def test_simultaneous_first_starts_migrate_once_and_show_one_key(store):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        servers = list(pool.map(stack.enter_context, [Server(store, upkeep=True) for _ in range(4)]))
        [key] = {key for server in servers for key in re.findall(r"ck_\w+", server.output)}
        assert [body(server.client(key).get("/v1/me"))["user"] for server in servers] == ["me"] * 4
    assert len(query(store, "SELECT * FROM schema_version")) == 1
    assert query(store, "SELECT kind FROM keys ORDER BY kind") == [("link",), ("user",)]


def test_two_nodes_append_to_one_session_in_one_order_while_readers_page(store):
    key = make_key(store, "--user", "alice")
    with Server(store, upkeep=True) as first, Server(store, upkeep=True) as second:
        nodes = [first.client(key), second.client(key)]
        with Writers([first, second], key, count=8) as writers:
            [session] = writers.sessions
            writers.wait_for(20)
            readings = [
                read_across(nodes, session, params) for _ in range(3) for params in ({"limit": 50}, {"latest": 50})
            ]
        writers.verify()
        assert set(writers.outcomes) == {201}
        final = entries(nodes[1], session, limit=1000)
    assert all(reading and reading == final[: len(reading)] for reading in readings)
    assert len(readings[0]) < len(final)


def read_across(nodes, session, params):
    """Take each page from another node."""
    found = []
    for turn in range(200):  # Writers can outrun a reader that follows them.
        page = body(nodes[turn % 2].get(session_path(session, "/messages"), params=params))
        found = page["data"] + found if "latest" in params else found + page["data"]
        if not page["has_more"]:
            break
        params = {**params, "cursor": page["next_cursor"]}
    return found


def test_workers_and_commands_share_one_sqlite_file(sqlite_store, tmp_path):
    key = make_key(sqlite_store, "--user", "alice")
    with Server(sqlite_store, "--workers", 2, upkeep=True) as server:
        with Writers([server], key, count=8, sessions=2) as writers:
            writers.wait_for(20)
            new_key = make_key(sqlite_store, "--user", "bob")
            assert body(server.client(new_key).get("/v1/me"))["user"] == "bob"
            assert cli("erase", "--user", "bob", "--yes", "--db", sqlite_store).stdout.startswith("Eras")
            cli("check", "--db", sqlite_store)
            writers.wait_for(20)
        writers.verify()
    assert set(writers.outcomes) == {201}


def test_two_busy_servers_write_to_the_same_sessions(postgres):
    store = postgres.new_database() + "?pool_size=3"
    key = make_key(store, "--user", "alice")
    with Server(store, upkeep=True) as first, Server(store, upkeep=True) as second:
        with Writers([first, second], key, count=26, sessions=13) as writers:  # Each session has a writer at each.
            writers.wait_for(300)
        writers.verify()
    assert set(writers.outcomes) == {201}


# Writers share sessions, or share transactions.
@pytest.mark.parametrize(("sessions", "with_files"), [(4, False), (16, False), (16, True)])
def test_more_clients_than_connections_work_behind_a_transaction_pooler(postgres, pooled, sessions, with_files):
    direct = postgres.new_database()
    with pooled(direct, server_connections=2) as store, Server(store, upkeep=True) as server:
        key = make_key(store, "--user", "alice")
        with Writers([server], key, count=16, sessions=sessions, with_files=with_files) as writers:
            writers.wait_for(200)
            cli("check", "--db", store)
        writers.verify()
        assert set(writers.outcomes) == {201}
        others = (
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
            "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        assert run_sql(direct, others) == [(2,)]
        assert body(server.client(key).delete("/v1/me"))["status"] == "erased"
