"""Erased and deleted text is really gone: from every table, and on SQLite from every file."""

import asyncio
import contextlib
import random
import socket

import pytest

from chatkeep.history.messages import appending
from chatkeep.history.sessions import deletion, lifecycle
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Append
from chatkeep.model.sessions import SessionChanges
from tests.support.api import append, body, create, entries, session_path, user
from tests.support.files import inline, with_parts
from tests.support.servers import Server, cli, make_key, query
from tests.support.stores import (
    ALICE,
    BOB,
    add_full_session,
    add_user,
    all_rows,
    count,
    files_holding,
    held_snapshot,
    on_store,
    request,
    said,
    wait_until,
)


def erase_over_http(server, owner):
    return body(server.as_user(owner.user).delete("/v1/me", headers={"X-App-Id": owner.app}))["status"]


def erase_by_command(server, owner):
    output = cli("erase", "--user", owner.user, "--app", owner.app, "--yes", "--db", server.store).stdout
    return "pending" if "pending" in output else output.split()[0].lower()


@pytest.mark.parametrize("erase", [erase_over_http, erase_by_command])
def test_erasing_removes_the_data_and_keys_of_one_apps_user_only(store, erase):
    with Server(store) as server:
        assert server.service_key
        kept_keys = [on_store(store, add_user, owner, "kept") for owner in (BOB, Owner("shop", "alice"))]
        before = on_store(store, all_rows)
        key = on_store(store, add_user, ALICE, "doomed")
        token = body(server.as_user("alice").post("/v1/tokens"), 201)["token"]

        assert erase(server, ALICE) == "erased"
        assert on_store(store, all_rows) == before
        assert [server.client(each).get("/v1/me").status_code for each in (key, token)] == [401, 401]
        assert all(entries(server.client(each), "kept") for each in kept_keys)


def test_the_command_finishes_an_erasure_that_died_halfway(store):
    on_store(store, add_full_session, ALICE, "chat")
    query(store, "UPDATE owners SET user_name = NULL")
    assert "no user" in cli("erase", "--user", "alice", "--yes", "--db", store, check=False).stderr
    assert count(store, "messages") == count(store, "owners") == 0


def test_a_key_for_two_apps_loses_only_the_erased_one(server):
    key = make_key(server.store, "--user", "two-apps", "--app", "shop", "--app", "blog")
    assert erase_by_command(server, Owner("shop", "two-apps")) == "erased"
    assert [server.client(key, x_app_id=app).get("/v1/me").status_code for app in ("shop", "blog")] == [403, 200]


async def churn(db, owners):
    """Interleave users' writes, so that their rows share pages and get moved between them."""
    chance, live = random.Random(0), {owner: [] for owner in owners}

    async def act(owner):
        word, luck = owner.user, chance.random()
        if luck < 0.6 or not live[owner]:
            text = f"{word} " * chance.choices([1, 10, 100, 1000, 150_000], [300, 300, 200, 50, 2])[0]
            entry = {"id": f"{word}-{luck}", "message": said(text)[0]}
            await appending.append_messages(db, owner, word, request(Append, messages=[entry]), entry["id"])
            live[owner].append(entry["id"])
        elif luck < 0.8:
            await deletion.delete_message(db, owner, word, live[owner].pop(chance.randrange(len(live[owner]))))
        else:
            await lifecycle.update_session(db, owner, word, SessionChanges(title=word * chance.randint(1, 40)))

    await asyncio.gather(*(add_user(db, owner, owner.user) for owner in owners))
    for _ in range(80):
        await asyncio.gather(*(act(chance.choice(owners)) for _ in range(60)))


def test_no_file_holds_a_users_text_or_name_when_erase_returns(sqlite_store):
    owners = [Owner("default", f"zqcanary{number:03}") for number in range(100)]
    with Server(sqlite_store, upkeep=True) as server:
        on_store(sqlite_store, churn, owners)
        for owner in owners[::2]:
            assert files_holding(sqlite_store, owner.user)
            erase = erase_over_http if owner is not owners[0] else erase_by_command
            assert erase(server, owner) == "erased"
            assert files_holding(sqlite_store, owner.user) == []


def test_a_running_server_scrubs_every_other_kind_of_delete_within_a_minute(sqlite_store):
    words = ["zqsession", "zqmessage", "zqtitle", "zqbytes"]
    with Server(sqlite_store, upkeep=True) as server:
        api = server.as_user("alice")
        on_store(sqlite_store, add_full_session, ALICE, "zqsession")
        create(api, "chat", title="zqtitle")
        append(
            api,
            "chat",
            user("Kept"),
            {"id": "pin", "message": with_parts("zqmessage " * 10_000, inline(b"zqbytes " * 50_000))},
        )
        body(
            api.post(session_path("chat", "/metrics"), json={"type": "zqmessage", "data": {}, "message_id": "pin"}), 201
        )
        assert all(files_holding(sqlite_store, word) for word in words)

        body(api.delete(session_path("zqsession")))
        body(api.delete(session_path("chat", "/messages/pin")))
        body(api.patch(session_path("chat"), json={"title": "Renamed"}))
        wait_until(lambda: not any(files_holding(sqlite_store, word) for word in words), seconds=60)
        assert files_holding(sqlite_store, "Kept")


def test_an_erasure_that_a_reader_holds_up_is_pending_and_finishes_by_itself(sqlite_store):
    erasures = {Owner("default", "zqhttp"): erase_over_http, Owner("default", "zqcommand"): erase_by_command}
    for owner in erasures:
        on_store(sqlite_store, add_user, owner, owner.user)
    with contextlib.ExitStack() as stack:
        with held_snapshot(sqlite_store):
            on_store(sqlite_store, add_user, BOB, "later")  # The server's first scrub is now held up too.
            server = stack.enter_context(Server(sqlite_store, upkeep=True))
            assert [erase(server, owner) for owner, erase in erasures.items()] == ["pending", "pending"]
            assert body(server.as_user("zqhttp").get("/v1/sessions"))["data"] == []
        wait_until(lambda: not any(files_holding(sqlite_store, owner.user) for owner in erasures))


@pytest.mark.parametrize("kind", ["key", "token"])
def test_a_request_that_was_let_in_before_an_erasure_does_not_bring_the_user_back(server, kind):
    name = f"erased-{kind}"
    backend = server.as_user(name)
    key = make_key(server.store, "--user", name) if kind == "key" else body(backend.post("/v1/tokens"), 201)["token"]
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as slow:
        head = f"POST /v1/sessions HTTP/1.1\r\nhost: here\r\nauthorization: Bearer {key}\r\ncontent-length: 2\r\n"
        slow.sendall(f"{head}expect: 100-continue\r\n\r\n".encode())
        assert b" 100 " in slow.recv(100)
        assert erase_over_http(server, Owner("default", name)) in ("erased", "pending")
        slow.sendall(b"{}")
        assert b" 401 " in slow.recv(100)
    assert count(server.store, f"owners WHERE user_name = '{name}'") == 0
