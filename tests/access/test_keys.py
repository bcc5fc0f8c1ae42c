import hashlib
import time
from datetime import timedelta

import pytest

from chatkeep.model import times
from tests.support.api import body, create, error, pages
from tests.support.servers import query

EVERY_SCOPE = ["read", "chat", "rename", "delete", "feedback", "append", "erase", "private"]


def test_the_store_holds_only_the_hash_of_a_key_or_token(server, admin, api, name):
    secrets = [
        admin.key(name),
        admin.key(),
        body(api.post("/v1/tokens", headers={"idempotency-key": "k"}), 201)["token"],
    ]
    stored = repr([query(server.store, f"SELECT * FROM {table}") for table in ("keys", "key_apps", "retries")])
    for secret in secrets:
        assert hashlib.sha256(secret.encode()).hexdigest() in stored
        assert secret.rpartition("_")[2] not in stored


def test_neither_the_id_nor_the_hash_of_a_key_signs_in(server, admin, name):
    key = admin.key(name)
    for credential in (key.rpartition("_")[0], "sha256:" + hashlib.sha256(key.encode()).hexdigest()):
        assert error(server.client(credential).get("/v1/me"), 401)["code"] == "unauthenticated"


def test_a_key_expires(server, admin, name):
    assert server.client(admin.key(name, expires_at=times.from_now(timedelta(hours=1)))).get("/v1/me").is_success
    assert "expired" in error(server.client(admin.key(name, expires_at=times.now())).get("/v1/me"), 401)["message"]


def test_revoking_stops_a_key_and_its_tokens_within_a_second(server, admin, name):
    user_key, service_key, kept = admin.key(name), admin.key(), admin.key(name)
    token = body(server.client(service_key, x_on_behalf_of=name).post("/v1/tokens"), 201)["token"]
    clients = [server.client(key, x_on_behalf_of=name) for key in (user_key, service_key, token, kept)]
    assert [client.get("/v1/me").status_code for client in clients] == [200, 200, 200, 200]
    admin.revoke(user_key)
    admin.revoke(service_key)
    time.sleep(1)
    assert [client.get("/v1/me").status_code for client in clients] == [401, 401, 401, 200]


def test_me_says_who_is_calling(server, admin, name):
    me = {"app": "default", "user": name, "id": None, "credential": "service", "scopes": EVERY_SCOPE}
    assert body(server.as_user(name).get("/v1/me")) == me
    found = body(server.client(admin.key(name)).get("/v1/me"))
    assert isinstance(found["id"], int)
    assert found == me | {"id": found["id"], "credential": "user"}


def test_one_name_in_two_apps_is_two_users(server, admin, name):
    key = admin.key(name, ["shop", "help"])
    shop, helpdesk = server.client(key, x_app_id="shop"), server.client(key, x_app_id="help")
    create(shop, "same", title="Shop")
    create(helpdesk, "same", title="Help")
    assert [body(client.get("/v1/sessions/same"))["title"] for client in (shop, helpdesk)] == ["Shop", "Help"]
    assert error(server.client(key).get("/v1/me"), 400)["param"] == "X-App-Id"
    assert error(server.client(key, x_app_id="default").get("/v1/me"), 403)["param"] == "X-App-Id"


def test_erasing_a_user_in_one_app_leaves_their_key_working_in_the_other(server, admin, name):
    key = admin.key(name, ["shop", "help"])
    body(server.client(key, x_app_id="shop").delete("/v1/me"))
    assert server.client(key, x_app_id="shop").get("/v1/me").status_code == 403
    assert body(server.client(key).get("/v1/me"))["app"] == "help"


def test_a_utf8_name_in_a_header_is_the_user_of_that_name(server, admin, name):
    name = f"Zoë 李 {name}"
    create(server.client(admin.key(name), x_on_behalf_of=name), "mine")
    assert server.as_user(name).get("/v1/sessions/mine").is_success


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ([("x-on-behalf-of", b"ann"), ("x-on-behalf-of", b"ann"), ("x-external-user-id", b"ann")], 200),
        ([("x-on-behalf-of", b"ann"), ("x-on-behalf-of", b"bob")], 400),
        ([("x-on-behalf-of", b"ann"), ("x-on-behalf-of", b"")], 400),
        ([("x-on-behalf-of", b"Zo\xeb")], 400),
        ([("x-on-behalf-of", b"a\tb")], 400),
        ([("x-on-behalf-of", b"a" * 257)], 400),
        ([("x-on-behalf-of", b"ann"), ("x-app-id", b"")], 403),
        ([("x-on-behalf-of", b"ann"), ("x-app-id", b"\xff")], 403),
        ([("x-on-behalf-of", b"ann"), ("x-app-id", b"default"), ("x-app-id", b"shop")], 403),
    ],
)
def test_repeated_and_unreadable_headers(server, headers, status):
    assert server.client(server.service_key).get("/v1/me", headers=headers).status_code == status


def test_there_must_be_one_bearer_header_in_any_case(anonymous, admin, name):
    key = admin.key(name)
    assert anonymous.get("/v1/me", headers={"authorization": f"bEARER  {key}"}).is_success
    for values in ([f"Bearer {key}"] * 2, [key], ["Bearer"], [b"Bearer \xff"]):
        error(anonymous.get("/v1/me", headers=[("authorization", value) for value in values]), 401)


def test_users_are_listed_by_name_for_one_app_only(server, admin, name):
    app, neighbour = name, f"beside-{name}"
    key = admin.key(None, [app, neighbour])
    for in_app, user, session in [(app, "é", "s"), (app, "b", "t"), (app, "Z", "s"), (neighbour, "a", "s")]:
        create(server.client(key, x_app_id=in_app, x_on_behalf_of=user), session)
    client = server.client(key, x_app_id=app)

    def names(**params):
        return [[found["user"] for found in page] for page in pages(client, "/v1/users", **params)]

    assert names(limit=2) == [["Z", "b"], ["é"]]
    assert names(session_id="s") == [["Z", "é"]]
    assert error(server.client(key).get("/v1/users"), 400)["param"] == "X-App-Id"
    assert error(client.get("/v1/users", params={"cursor": "x"}), 422)["param"] == "cursor"
