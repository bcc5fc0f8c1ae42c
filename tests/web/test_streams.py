"""The routes that the page's script calls, over HTTP."""

import json
import os
import socket
import time
from pathlib import Path

import pytest

from chatkeep.history.accounts.keys import revoke_key
from chatkeep.model.callers import Scope
from tests.support.api import append, body, create, entries, named, texts, user
from tests.support.servers import Server
from tests.support.stores import on_store
from tests.web.support import new_key, sign_in, upload


@pytest.fixture(scope="module")
def spool(tmp_path_factory):
    return tmp_path_factory.mktemp("spool")


@pytest.fixture(scope="module")
def without_model(tmp_path_factory, spool):
    with Server(tmp_path_factory.mktemp("web") / "store.db", env={"TMPDIR": str(spool)}) as running:
        yield running


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("end", ["signed out", "revoked"])
def test_events_end_with_the_sign_in(server, key, api, end):
    create(api, "s")
    client, csrf = sign_in(server, key=key)
    with client.stream("GET", "/web/sessions/s/events") as stream:
        if end == "signed out":
            client.post("/web/sign-out", data={"csrf": csrf})
            append(api, "s", user("secret"))
        else:
            on_store(server.store, revoke_key, key)
        assert b"secret" not in stream.read()


def test_an_edit_needs_the_append_scope(server, api):
    create(api, "s", messages=named("question"))
    client, csrf = sign_in(server, key=new_key(server, body(api.get("/v1/me"))["user"], [Scope.READ, Scope.CHAT]))
    assert "data-edit" not in client.get("/web/sessions/s").text
    form = {"csrf": csrf, "text": "Other", "replaces": "question"}
    assert client.post("/web/sessions/s/chat", data=form).status_code == 403
    assert texts(entries(api, "s")) == ["question"]


def test_without_a_model_there_are_no_chat_controls(without_model):
    create(without_model.as_user("ann"), "s", messages=[user("Hi")])
    client, csrf = sign_in(without_model, key=new_key(without_model, "ann"))
    html = client.get("/web/sessions/s").text
    assert "data-events" in html and not any(mark in html for mark in ("composer", "data-edit", "/web/new"))
    assert client.post("/web/sessions/s/chat", data={"csrf": csrf, "text": "Hi"}).status_code == 501


def test_an_upload_is_limited_private_and_always_removed(without_model, spool):
    client, csrf = sign_in(without_model, key=new_key(without_model))

    def begin(size):
        connection = socket.create_connection(("127.0.0.1", without_model.port), timeout=20)
        connection.sendall(
            f"POST /web/import HTTP/1.1\r\nhost: here\r\ncookie: chatkeep={client.cookies['chatkeep']}\r\n"
            f"x-csrf-token: {csrf}\r\ncontent-type: application/octet-stream\r\n"
            f"content-length: {size}\r\n\r\n[".encode()
        )
        return connection

    def open_uploads():
        descriptors = Path(f"/proc/{without_model.process.pid}/fd").iterdir()
        return [one for one in descriptors if os.path.realpath(one).startswith(str(spool))]

    with begin(2**30 + 1) as too_large:
        assert b" 413 " in too_large.recv(100)
    with begin(1000):
        wait_until(open_uploads)
        assert not list(spool.iterdir())  # It has no name, so a killed server leaves nothing behind.
        assert upload(client, csrf, b"[]").status_code == 429
    wait_until(lambda: not open_uploads())
    for content, outcome in ((json.dumps([user("Hi")]).encode(), "New conversations"), (b"PK\xff", "damaged")):
        answer = upload(client, csrf, content).text
        assert outcome in answer and str(spool) not in answer and not list(spool.iterdir())


def test_an_import_that_is_left_midway_is_cleaned_up_and_can_be_repeated(without_model, spool):
    key = new_key(without_model)
    client, csrf = sign_in(without_model, key=key)
    chats = json.dumps([{"messages": [user(f"Question {number}")]} for number in range(300)]).encode()
    headers = {"x-csrf-token": csrf, "content-type": "application/octet-stream"}
    with client.stream("POST", "/web/import", content=chats, headers=headers) as answer:
        assert json.loads(next(answer.iter_lines())) == {"share": 0}
    wait_until(lambda: upload(client, csrf, chats).status_code == 200)
    assert len(body(without_model.client(key).get("/v1/sessions", params={"limit": 1000}))["data"]) == 300
    assert not list(spool.iterdir()) and "Traceback" not in without_model.log
