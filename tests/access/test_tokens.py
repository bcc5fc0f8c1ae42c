import time
from datetime import UTC, datetime, timedelta

import pytest

from chatkeep.model import times
from chatkeep.model.callers import Scope
from tests.support.api import append, body, create, error, user


def mint(client, headers=None, **fields):
    return body(client.post("/v1/tokens", json=fields, headers=headers), 201)


def test_a_token_is_one_user_with_the_browser_scopes_for_fifteen_minutes(server, name):
    before = datetime.now(UTC)
    minted = mint(server.as_user(name))
    assert before <= datetime.fromisoformat(minted["expires_at"]) - timedelta(minutes=15) <= datetime.now(UTC)
    me = body(server.client(minted["token"]).get("/v1/me"))
    assert (me["user"], me["credential"]) == (name, "token")
    assert me["scopes"] == minted["scopes"] == ["read", "chat", "rename", "delete", "feedback"]
    error(server.client(minted["token"], x_on_behalf_of="someone-else").get("/v1/me"), 403)


def test_a_token_appends_and_erases_only_with_those_scopes(server, api):
    plain = server.client(mint(api)["token"])
    create(plain, "chat")
    assert "append" in error(plain.post("/v1/sessions", json={"messages": [user("Hi")]}), 403)["message"]
    assert "append" in error(plain.post("/v1/sessions/chat/messages", json={"messages": [user("Hi")]}), 403)["message"]
    assert "erase" in error(plain.delete("/v1/me"), 403)["message"]
    strong = server.client(mint(api, scopes=["append", "erase"])["token"])
    append(strong, "chat", user("Hi"))
    body(strong.delete("/v1/me"))
    error(plain.get("/v1/me"), 401)


def test_a_token_reaches_only_the_app_that_it_was_minted_in(server, admin, name):
    token = mint(server.client(admin.key(None, ["shop", "help"]), x_app_id="shop", x_on_behalf_of=name))["token"]
    assert body(server.client(token).get("/v1/me"))["app"] == "shop"
    error(server.client(token, x_app_id="help").get("/v1/me"), 403)


def test_a_token_expires(server, api):
    client = server.client(mint(api, expires_in=1)["token"])
    time.sleep(1)
    assert "expired" in error(client.get("/v1/me"), 401)["message"]


def test_a_token_has_no_more_time_or_scopes_than_its_service_key(server, admin, name):
    soon = times.from_now(timedelta(minutes=5))
    client = server.client(admin.key(None, scopes=[Scope.READ], expires_at=soon), x_on_behalf_of=name)
    minted = mint(client)
    assert (minted["scopes"], minted["expires_at"]) == (["read"], soon)
    assert error(client.post("/v1/tokens", json={"scopes": ["delete"]}), 403)["param"] == "scopes"


def test_a_token_cannot_mint(server, api):
    client = server.client(mint(api, scopes=list(Scope))["token"])
    assert "service key" in error(client.post("/v1/tokens"), 403)["message"]


def test_a_retried_mint_gives_the_same_token(server, admin, name):
    client, retry = server.as_user(name), {"idempotency-key": "once"}
    assert mint(client, retry) == mint(client, retry)
    assert len(admin.rows_of(name)["keys"]) == 1
    assert server.client(mint(client, retry)["token"]).get("/v1/me").is_success
    error(client.post("/v1/tokens", json={"expires_in": 5}, headers=retry), 409)
    error(server.client(admin.key(), x_on_behalf_of=name).post("/v1/tokens", headers=retry), 409)
    assert mint(client)["token"] != mint(client)["token"]


@pytest.mark.parametrize("fields", [{"expires_in": 0}, {"expires_in": 86_401}, {"scopes": []}, {"scopes": ["all"]}])
def test_a_bad_request_for_a_token_names_its_field(api, fields):
    assert error(api.post("/v1/tokens", json=fields), 422)["param"].startswith(*fields)
