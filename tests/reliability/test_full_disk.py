"""A SQLite store with no room to grow. A limit on the server's file sizes stands in for the disk."""

import contextlib
import resource

import pytest

from chatkeep.maintenance.upkeep import scrub
from tests.support.api import append, body, create, entries, error, session_path, user
from tests.support.files import download, form, pdf, upload
from tests.support.servers import Server
from tests.support.stores import count, on_store, problems

ROOM = 1_000_000

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit a running process")


@contextlib.contextmanager
def room_for(server, size):
    unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, unlimited[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)


def test_a_full_disk_refuses_writes_serves_reads_and_recovers(sqlite_store):
    with Server(sqlite_store, upkeep=True) as server:
        api = server.as_user()
        create(api, "chat")

        def send(turn):
            batch = {"messages": [user("x" * 20_000), user("y" * 20_000)]}
            return api.post(session_path("chat", "/messages"), json=batch, headers={"Idempotency-Key": str(turn)})

        stored = []
        with room_for(server, ROOM):
            for turn in range(100):
                if (response := send(turn)).status_code != 201:
                    break
                stored += response.json()["data"]
            refusal = error(response, 507)
            assert refusal["code"] == "disk_full" and "disk is full" in refusal["message"]
            assert response.headers["retry-after"]
            assert stored and entries(api, "chat") == stored
            assert body(api.get("/v1/sessions"))["data"][0]["message_count"] == len(stored)

        stored += body(send(turn), 201)["data"] + append(api, "chat", user("and more"))
        assert entries(api, "chat") == stored
    assert on_store(sqlite_store, problems) == []


@pytest.mark.parametrize(
    ("room", "size"),
    [(ROOM, 2 * ROOM), (ROOM, ROOM - 1000), (7 * ROOM, 7 * ROOM - 1000)],
    ids=["in its temporary file", "in its first write", "in a later write"],
)
def test_an_upload_that_runs_out_of_room_is_refused_and_leaves_nothing(sqlite_store, room, size):
    with Server(sqlite_store) as server:
        kept, content = upload(api := server.as_user(), pdf("kept")), pdf("too much", size)
        with room_for(server, room):
            response = api.post("/v1/files", **form(content))
            assert error(response, 507)["code"] == "disk_full" and response.headers["retry-after"]
            assert body(api.get("/v1/files"))["data"] == [kept] and download(api, content).status_code == 404
        assert on_store(sqlite_store, scrub)
        assert count(sqlite_store, "files") == count(sqlite_store, "file_chunks") == 1
        upload(api, content)
        assert download(api, content).content == content
    assert on_store(sqlite_store, problems) == []
