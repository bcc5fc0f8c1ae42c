"""A SQLite store with no room to grow. A limit on the server's file sizes stands in for the disk."""

import resource

import pytest

from tests.support.api import append, body, create, entries, error, session_path, user
from tests.support.servers import Server
from tests.support.stores import on_store, problems

ROOM = 1_000_000


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit a running process")
def test_a_full_disk_refuses_writes_serves_reads_and_recovers(sqlite_store):
    with Server(sqlite_store, upkeep=True) as server:
        api = server.as_user()
        create(api, "chat")
        unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (ROOM, unlimited[1]))

        def send(turn):
            batch = {"messages": [user("x" * 20_000), user("y" * 20_000)]}
            return api.post(session_path("chat", "/messages"), json=batch, headers={"Idempotency-Key": str(turn)})

        stored = []
        for turn in range(100):
            if (response := send(turn)).status_code != 201:
                break
            stored += response.json()["data"]
        refusal = error(response, 507)
        assert refusal["code"] == "disk_full" and "disk is full" in refusal["message"]
        assert response.headers["retry-after"]
        assert stored and entries(api, "chat") == stored
        assert body(api.get("/v1/sessions"))["data"][0]["message_count"] == len(stored)

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)
        stored += body(send(turn), 201)["data"] + append(api, "chat", user("and more"))
        assert entries(api, "chat") == stored
    assert on_store(sqlite_store, problems) == []
