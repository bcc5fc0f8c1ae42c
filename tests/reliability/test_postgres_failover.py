"""After a failover, the old primary may still answer, as a reader."""

import contextlib
from urllib.parse import urlsplit

import pytest

from tests.support.api import body, create, entries, texts, user
from tests.support.postgres import run_sql
from tests.support.servers import Server
from tests.support.stores import wait_until


def set_read_only(cluster, setting):
    run_sql(
        f"{cluster.url}?default_transaction_read_only=off",
        f"ALTER SYSTEM SET default_transaction_read_only = {setting}",
    )
    run_sql(cluster.url, "SELECT pg_reload_conf()")
    wait_until(lambda: run_sql(cluster.url, "SHOW default_transaction_read_only") == [(setting,)])


def append_status(api, text):
    return api.post("/v1/sessions/s/messages", json={"messages": [user(text)]}).status_code


@pytest.mark.parametrize("old_primary", ["restarts as a standby", "stays up and turns read-only"])
def test_writes_go_to_the_new_primary(new_cluster, old_primary):
    with new_cluster() as first, contextlib.closing(first.standby()) as second:
        both = urlsplit(first.url)._replace(netloc=f"chatkeep@127.0.0.1:{first.port},127.0.0.1:{second.port}").geturl()
        with Server(both) as server:
            api = server.as_user()
            create(api, "s", messages=[user("before")])
            wait_until(lambda: run_sql(second.url, "SELECT count(*) FROM pg_tables WHERE tablename = 'messages'")[0][0])
            wait_until(lambda: run_sql(second.url, "SELECT count(*) FROM messages") == [(1,)])
            second.promote()
            if old_primary == "restarts as a standby":
                first.stop()
                (first.folder / "data" / "standby.signal").touch()
                first.start()
            else:
                set_read_only(first, "on")
            assert [append_status(api, "after"), append_status(api, "after")] in ([201, 201], [503, 201])
            body(api.get("/health/ready"))
            assert texts(entries(api, "s"))[:2] == ["before", "after"]


def test_a_server_is_not_ready_while_its_only_host_takes_no_writes(new_cluster):
    with new_cluster() as cluster, Server(cluster.url) as server:
        api = server.as_user()
        create(api, "s", messages=[user("before")])
        set_read_only(cluster, "on")
        body(api.get("/health/ready"), 503)
        assert (append_status(api, "refused"), texts(entries(api, "s"))) == (503, ["before"])
        set_read_only(cluster, "off")
        body(api.get("/health/ready"))
        assert append_status(api, "after") == 201
