"""Two servers work on one owner's file at once."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from chatkeep.history.accounts.erasure import erase_user
from chatkeep.history.files import uploads
from chatkeep.history.files.rows import read_chunks, store_files
from chatkeep.maintenance.upkeep import scrub
from chatkeep.model.errors import Gone
from chatkeep.model.limits import MIB
from tests.support.api import body, create, entries, session_path, user
from tests.support.files import add_upload, by_id, download, form, id_of, inline, pdf, upload
from tests.support.servers import Server
from tests.support.stores import ALICE, all_rows, count, on_store, opened, problems, wait_until

ROUNDS = range(20)
LARGE = 7 * MIB  # It is stored in three writes.


@pytest.fixture(scope="module")
def servers(new_store):
    store = new_store()
    with Server(store, upkeep=True) as first, Server(store, upkeep=True) as second:
        yield first, second


@pytest.fixture
def nodes(servers):
    """One user's client at each server. Nothing of theirs outlasts their erasure."""
    yield (clients := [server.as_user("alice") for server in servers])
    assert on_store(servers[0].store, problems) == []
    body(clients[0].delete("/v1/me"))
    assert [count(servers[0].store, table) for table in ("files", "file_chunks", "file_uses")] == [0, 0, 0]


def at_once(*steps):
    start = threading.Barrier(len(steps))

    def run(step):
        start.wait()
        return step()

    with ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(run, steps))


def sending(api, session_id, part):
    return partial(api.post, session_path(session_id, "/messages"), json={"messages": [user([part])]})


def uploading(api, content):
    return partial(api.post, "/v1/files", **form(content))


def statuses(answers):
    return [answer.status_code for answer in answers]


@pytest.mark.parametrize("deleted", ["", "/messages", "/messages/only"], ids=["session", "all messages", "message"])
def test_a_file_that_is_sent_again_while_its_last_use_is_deleted_stays(nodes, deleted):
    first, second = nodes
    for turn in ROUNDS:
        part = inline(content := pdf(f"{turn}"))
        create(first, f"old{turn}", messages=[{"id": "only", "message": user([part])}])
        create(second, f"new{turn}")
        deleting = partial(first.delete, session_path(f"old{turn}", deleted))
        assert statuses(at_once(deleting, sending(second, f"new{turn}", part))) == [200, 201]
        assert entries(first, f"new{turn}")[0]["message"] == user([part])
        assert download(first, content).content == content


def test_a_file_goes_when_its_last_two_uses_are_deleted_at_once(nodes):
    for turn in ROUNDS:
        content = pdf(f"{turn}")
        paths = [session_path(create(node, messages=[user([inline(content)])])["id"]) for node in nodes]
        assert statuses(at_once(*map(partial, (node.delete for node in nodes), paths))) == [200, 200]
        assert download(nodes[0], content).status_code == 404


def test_a_fork_that_is_made_while_its_source_is_deleted_has_its_files(nodes):
    first, second = nodes
    for turn in ROUNDS:
        content = pdf(f"{turn}")
        path = session_path(create(first, messages=[user([inline(content)])])["id"])
        deleted, forked = at_once(partial(first.delete, path), partial(second.post, f"{path}/fork"))
        assert statuses([deleted, forked, download(first, content)]) in ([200, 201, 200], [200, 404, 404])


def test_an_upload_is_either_named_or_deleted(nodes):
    first, second = nodes
    create(first, "chat")
    for turn in ROUNDS:
        upload(first, content := pdf(f"{turn}"))
        answers = at_once(partial(first.delete, f"/v1/files/{id_of(content)}"), sending(second, "chat", by_id(content)))
        assert statuses([*answers, download(first, content)]) in ([200, 201, 404], [409, 201, 200])


@pytest.mark.parametrize(("size", "rounds"), [(64, 20), (LARGE, 2)], ids=["small", "large"])
def test_two_uploads_of_the_same_bytes_make_one_file(servers, nodes, size, rounds):
    for turn in range(rounds):
        content = pdf(f"{turn}", size)
        answers = at_once(*(uploading(node, content) for node in nodes))
        assert [body(answer)["id"] for answer in answers] == [id_of(content)] * 2
        assert download(nodes[0], content).content == content
    on_store(servers[0].store, scrub)
    assert count(servers[0].store, "files") == rounds


def test_an_upload_and_a_message_with_the_same_bytes_make_one_file(nodes):
    first, second = nodes
    create(first, "chat")
    for turn in ROUNDS:
        content = pdf(f"{turn}", 20_000 * turn + 64)
        assert statuses(at_once(uploading(first, content), sending(second, "chat", inline(content)))) == [200, 201]
        assert download(first, content).content == content


@pytest.fixture
def postgres_store(postgres):
    return postgres.new_database()


@pytest.mark.anyio
async def test_an_upload_that_ends_while_a_message_is_storing_the_same_bytes_waits_for_it(postgres_store):
    """On SQLite no two writes overlap."""
    content, store = pdf("both"), postgres_store
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    async with opened(store) as first, opened(store) as second:
        owner_id = (await add_upload(first, ALICE, pdf("earlier"))).owner

        async def store_slowly(tx):
            await store_files(tx, owner_id, {id_of(content): content})
            arriving = asyncio.create_task(add_upload(second, ALICE, content))
            while not arriving.done() and not await second.fetch(waiting):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            return [arriving]

        [arriving] = await first.write(store_slowly)
        file = await arriving
        assert [chunk async for chunk in read_chunks(first, file)] == [content]
        assert await problems(first) == []


def test_an_upload_against_an_erasure_is_whole_or_leaves_nothing(servers, nodes):
    (first, second), store = nodes, servers[0].store
    for turn in range(4):
        content = pdf(f"{turn}", LARGE)
        create(first)
        with ThreadPoolExecutor(1) as pool:
            sent = pool.submit(uploading(first, content))
            if turn:  # Otherwise the erasure is first.
                wait_until(lambda sent=sent: sent.done() or count(store, "files"))
            body(second.delete("/v1/me"))
        assert sent.result().status_code in (200, 410)
        if (kept := download(second, content)).is_success:
            assert (turn, sent.result().status_code, kept.content) == (0, 200, content)
            body(second.delete("/v1/me"))
        assert count(store, "files") == count(store, "file_chunks") == 0


@pytest.mark.anyio
async def test_an_upload_stops_when_its_owner_is_erased_between_its_writes(store, monkeypatch):
    async with opened(store) as first, opened(store) as second:
        monkeypatch.setattr(uploads, "let_others_write", partial(erase_user, second, ALICE))
        before = await all_rows(first)
        with pytest.raises(Gone, match="erased"):
            await add_upload(first, ALICE, pdf("cut off", LARGE))
        assert await all_rows(first) == before
