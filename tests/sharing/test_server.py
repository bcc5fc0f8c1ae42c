"""One user past their share, and another who carries on, over real sockets."""

import asyncio
import contextlib

import httpx
import pytest

from chatkeep import create_app, sharing
from chatkeep.history.sessions import listing
from chatkeep.model.limits import BODY_BYTES, MIB
from chatkeep.sharing import turnstiles
from tests.operating.sockets import begin_post, connect, head, wait_until
from tests.support.api import body, create, error, user
from tests.support.servers import Server, make_key


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small") / "db", "--max-requests", 16, "--max-streams", 16) as server:
        create(server.as_user("raw"), "s")
        yield server


def test_one_user_cannot_take_every_request_slot(small):
    with contextlib.ExitStack() as held:
        for _ in range(14):
            held.enter_context(begin_post(small, b"{}"))
        response = small.as_user("raw").get("/v1/sessions")
        assert error(response, 429)["code"] == "rate_limited" and response.headers["retry-after"] == "1"
        body(small.as_user().get("/v1/sessions"))
    wait_until(lambda: small.as_user("raw").get("/v1/sessions").is_success)


def test_strangers_at_the_sign_in_form_cannot_take_every_request_slot(small):
    with contextlib.ExitStack() as held:
        for _ in range(16):
            (form := held.enter_context(connect(small))).sendall(
                b"POST /web/sign-in HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"
            )
            assert form.recv(12) in (b"HTTP/1.1 100", b"HTTP/1.1 429")
        body(small.as_user().get("/v1/sessions"))
    wait_until(lambda: small.client().get("/web/sign-in").is_success)


def test_one_user_cannot_take_every_event_stream(small):
    path, bob = "/v1/sessions/s/events?follow=false", small.as_user()
    create(bob, "s")
    with contextlib.ExitStack() as held:
        for _ in range(14):
            (stream := held.enter_context(connect(small))).sendall(head(small, "GET /v1/sessions/s/events"))
            assert stream.recv(12) == b"HTTP/1.1 200"
        error(small.as_user("raw").get(path), 429)
        assert bob.get(path).is_success
    wait_until(lambda: small.as_user("raw").get(path).is_success)


def test_one_user_cannot_take_all_the_room_for_bodies(small):
    large = {"messages": [user("x" * 4 * MIB)]}
    with contextlib.ExitStack() as held:
        uploads = [held.enter_context(connect(small)) for _ in range(9)]
        for upload in uploads:
            upload.settimeout(0.5)
            with contextlib.suppress(TimeoutError):  # Those past the user's share are not read.
                upload.sendall(head(small, "POST /history", f"Content-Length: {BODY_BYTES}") + b" " * (BODY_BYTES - 1))
        body(small.as_user().post("/v1/sessions", json=large), 201)


@pytest.fixture
async def app(tmp_path):
    """With a function that makes a request, and takes `send` and `receive` for it."""
    key, made = make_key(tmp_path / "db", "--service"), create_app(tmp_path / "db")

    def get(path, name, send, receive=None):
        headers = [(b"authorization", f"Bearer {key}".encode()), (b"x-on-behalf-of", name.encode())]
        scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": headers}
        return asyncio.create_task(made(scope, receive or asyncio.Event().wait, send))

    signed = {"authorization": f"Bearer {key}"}
    client = httpx.AsyncClient(transport=httpx.ASGITransport(made), base_url="http://127.0.0.1", headers=signed)
    async with made.lifespan(), client:
        yield client, get


@pytest.mark.anyio
@pytest.mark.parametrize("route", ["messages", "export"])
async def test_answers_that_are_not_read_count_against_their_user(app, route, monkeypatch):
    monkeypatch.setattr(turnstiles, "MOST_WAIT_SECONDS", 2)
    (client, get), statuses, reads = app, [], asyncio.Event()
    for name in ("ann", "bob"):
        session = {"id": "s", "messages": [user("x" * 15 * MIB)]}
        body(await client.post("/v1/sessions", json=session, headers={"x-on-behalf-of": name}), 201)

    async def send_slowly(message):
        if "status" in message:
            statuses.append(message["status"])
        elif len(message["body"]) > MIB:
            await reads.wait()

    tasks = [get(f"/v1/sessions/s/{route}", "ann", send_slowly) for _ in range(12)]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    assert statuses.count(200) <= 7 and 429 in statuses
    assert (await client.get(f"/v1/sessions/s/{route}", headers={"x-on-behalf-of": "bob"})).is_success
    reads.set()
    await asyncio.gather(*tasks)
    assert (await client.get(f"/v1/sessions/s/{route}", headers={"x-on-behalf-of": "ann"})).is_success


@pytest.mark.anyio
async def test_many_downloads_of_one_user_take_turns_and_all_end(app):
    client, _ = app
    client.headers["x-on-behalf-of"] = "ann"
    body(await client.post("/v1/sessions", json={"messages": [user("Hi")]}), 201)
    answers = await asyncio.gather(*(client.get("/v1/export") for _ in range(200)))
    assert {answer.status_code for answer in answers} == {200}


@pytest.mark.anyio
async def test_a_read_stops_when_its_caller_has_gone(app, monkeypatch):
    steps, sent = [], []

    async def endless(*_):
        await sharing.take_lane()
        while True:
            steps.append(None)
            await asyncio.sleep(0)

    async def leave():
        while len(steps) < 100:  # noqa: ASYNC110
            await asyncio.sleep(0)
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    monkeypatch.setattr(listing, "list_sessions", endless)
    await asyncio.wait_for(app[1]("/v1/sessions", "ann", send, leave), 30)
    assert sent[0]["status"] == 400 and len(steps) < 110
