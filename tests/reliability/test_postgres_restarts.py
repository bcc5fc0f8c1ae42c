"""PostgreSQL goes away and comes back, under a server that keeps running."""

import pytest

from tests.support.load import Writers
from tests.support.postgres import run_sql
from tests.support.servers import Server, make_key
from tests.support.stores import on_store, problems


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster() as own:
        yield own


def restart_under_load(cluster, mode, after_start=lambda: None):
    store = cluster.new_database()
    key = make_key(store, "--user", "alice")
    with Server(store, upkeep=True) as server:
        after_start()
        with Writers([server], key, count=24, sessions=20) as writers:
            writers.wait_for(100)
            cluster.stop(mode)
            writers.wait_for(16, 503)
            health = [server.client().get(path).status_code for path in ("/health", "/health/ready")]
            cluster.start()
            writers.wait_for(100)
        writers.verify()
        assert health == [200, 503]
        assert set(writers.outcomes) == {201, 503}
    assert on_store(store, problems) == []


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_clients_see_503_and_then_success(cluster, mode):
    restart_under_load(cluster, mode)


@pytest.mark.parametrize("is_off_from_the_start", [True, False])
def test_writes_survive_a_crash_where_synchronous_commit_is_off(cluster, is_off_from_the_start):
    def configure(*statements):
        for statement in (*statements, "SELECT pg_reload_conf()"):
            run_sql(cluster.url, statement)

    def turn_off():
        # The long delay keeps commits in memory, where the crash would find them.
        configure("ALTER SYSTEM SET synchronous_commit = off", "ALTER SYSTEM SET wal_writer_delay = '10s'")

    try:
        if is_off_from_the_start:
            turn_off()
        restart_under_load(cluster, "immediate", turn_off)
    finally:
        configure("ALTER SYSTEM RESET ALL")
