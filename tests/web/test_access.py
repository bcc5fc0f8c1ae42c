"""Walks the page's own route table."""

import json
import re

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from chatkeep import create_app
from chatkeep.history.accounts.keys import create_key, revoke_key
from chatkeep.history.accounts.sign_ins import make_link
from chatkeep.model.callers import ALL_SCOPES, Scope
from chatkeep.server.web.app import ROUTES
from chatkeep.server.web.routing import COOKIE, Needs
from tests.access.walker import CANARY, name_of, store_canaries
from tests.support.api import body, user
from tests.support.servers import query
from tests.support.stores import on_store, opened
from tests.web.attached import text_file
from tests.web.support import csrf_of, new_key, sign_in, upload

NOTES = text_file(CANARY)
FOR_ONE_USER = [route for route in ROUTES if isinstance(route.access, Scope)]


def each(routes):
    return pytest.mark.parametrize("route", routes, ids=name_of)


def send(client, route, csrf, params=None, headers=None):
    path = route.path.format(session_id="private", message_id="opening", name="page.css", file_id=NOTES.id)
    params = {"q": "answer", "after": 0 if path.endswith("/events") else "", "follow": "false"} | (params or {})
    if route.method == "GET":
        return client.get(path, params=params, headers=headers)
    if path.endswith("/import"):
        return upload(client, csrf, json.dumps([user("Hi")]).encode(), params, headers)
    form = {"csrf": csrf} | ({"text": "Hi"} if path.endswith("/chat") else {})
    return client.post(path, params=params, headers=headers, data=form)


@pytest.fixture
def owner(api):
    """The name of a user with one of everything."""
    store_canaries(api, {})
    NOTES.upload(api)
    return body(api.get("/v1/me"))["user"]


@each(FOR_ONE_USER)
def test_only_the_owner_reaches_a_session(server, key, api, owner, route):
    before = body(api.get("/v1/sessions"))
    for stranger in (new_key(server), new_key(server, owner, apps=["another"])):
        client, csrf = sign_in(server, key=stranger)
        answer = send(client, route, csrf)
        assert answer.status_code == (404 if "_id}" in route.path else 200) and CANARY not in answer.text
        assert send(client, route, csrf, params={"user": owner, "app": "default"}).status_code == 403
    client, csrf = sign_in(server, key=new_key(server, owner, ALL_SCOPES - {route.access}))
    assert send(client, route, csrf).status_code == 403
    assert body(api.get("/v1/sessions")) == before

    client, csrf = sign_in(server, key=key)
    answer = send(client, route, csrf)
    assert CANARY in answer.text if route.method == "GET" else answer.status_code in (200, 204, 303)
    assert "sign-in" not in answer.headers.get("location", "") and '"problem":' not in answer.text


@each(ROUTES)
def test_every_answer_is_guarded_and_a_stranger_is_sent_to_sign_in(api, route):
    answer = send(api, route, "")  # A bearer key is no cookie.
    assert route.access is Needs.NOTHING or answer.headers["location"] == "/web/sign-in"
    policy = answer.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert answer.headers["referrer-policy"] == "no-referrer"


@each([route for route in ROUTES if route.method == "POST"])
def test_a_change_needs_this_browsers_token_and_this_site(server, key, route):
    (client, csrf), (_, others) = sign_in(server, key=key), sign_in(server, key=key)
    if route.access is Needs.NOTHING:
        csrf = csrf_of(client.get("/web/sign-in"))
    assert [send(client, route, wrong).status_code for wrong in ("", "é", others)] == [403] * 3
    assert send(client, route, csrf, headers={"sec-fetch-site": "same-site"}).status_code == 403
    assert send(client, route, csrf).status_code != 403


def test_the_cookie_is_stored_hashed_and_opens_nothing_but_the_page(server, key):
    cookie = sign_in(server, key=key)[0].cookies[COOKIE]
    assert cookie not in key + repr(query(server.store, "SELECT * FROM keys")) + server.log
    assert server.client(cookie).get("/v1/me").status_code == 401
    client = server.client(cookie=f"{COOKIE}={cookie}")
    assert (client.get("/web/").status_code, client.get("/v1/me").status_code) == (200, 401)
    for secret in (key, on_store(server.store, make_link, key)):
        assert server.client(cookie=f"{COOKIE}={secret}").get("/web/").status_code == 303


def expire(server, condition):
    query(server.store, f"UPDATE keys SET expires_at = '2020-01-01T00:00:00.000000Z' WHERE {condition}")


@pytest.mark.parametrize("end", ["revoked", "expired", "erased", "signed out", "too old"])
def test_the_cookie_dies(server, key, api, end):
    client, csrf = sign_in(server, key=key)
    copy, key_id = server.client(cookie=f"{COOKIE}={client.cookies[COOKIE]}"), key.rpartition("_")[0]
    assert copy.get("/web/").status_code == 200
    {
        "revoked": lambda: on_store(server.store, revoke_key, key),
        "expired": lambda: expire(server, f"id = '{key_id}'"),
        "erased": lambda: api.delete("/v1/me"),
        "signed out": lambda: client.post("/web/sign-out", data={"csrf": csrf}),
        "too old": lambda: expire(server, f"minted_by = '{key_id}'"),
    }[end]()
    assert copy.get("/web/").headers["location"] == "/web/sign-in"


def test_an_old_link_is_refused(server, key):
    code, client = on_store(server.store, make_link, key), server.client()
    expire(server, f"minted_by = '{key.rpartition('_')[0]}'")
    form = {"csrf": csrf_of(client.get("/web/sign-in")), "code": code}
    assert client.post("/web/sign-in", data=form).status_code == 401


@pytest.mark.anyio
async def test_the_page_works_under_a_prefix_and_its_cookie_is_secure_on_https(sqlite_store):
    async with opened(sqlite_store) as db:
        key = await create_key(db, "ann", ["default"], ALL_SCOPES)
    chats = create_app(sqlite_store)
    transport = httpx.ASGITransport(Starlette(routes=[Mount("/@team/café", chats)]))
    client = httpx.AsyncClient(transport=transport, base_url="https://127.0.0.1", follow_redirects=True)
    async with chats.lifespan(), client:
        form = await client.get("/@team/café/")
        home = await client.post(form.url, data={"csrf": csrf_of(form), "key": key})
        assert "No conversations yet" in home.text
        assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(home.history[0].headers["set-cookie"].split("; "))
        for address in set(re.findall(r'(?:href|src)="(/[^"]*)"', home.text)):
            assert (await client.get(address)).status_code == 200
