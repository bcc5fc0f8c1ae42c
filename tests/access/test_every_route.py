"""Each test refuses a request, and then shows that the same request works for the one who may send it."""

import json

import pytest

from chatkeep.model.callers import ALL_SCOPES, BROWSER_SCOPES, READ_ONLY_SCOPES, Scope
from tests.access.walker import (
    BACKENDS,
    CANARY,
    ENDPOINTS,
    FOR_ONE_USER,
    GUARDED,
    IN_STATE,
    INLINE,
    NAMED,
    UNUSED,
    assert_refused,
    each,
    name_of,
    needs_service_key,
    request_for,
    shows,
    store_canaries,
)
from tests.support.api import assistant, body, values_for_replies
from tests.support.model import GREETING


def signed(key, **headers):
    return {"authorization": f"Bearer {key}"} | {name.replace("_", "-"): value for name, value in headers.items()}


class Target:
    """One route's request, aimed at a new user who has one of everything."""

    def __init__(self, endpoint, client, admin, service_key, name):
        self.name, self.key = name, admin.key(name)
        self._endpoint, self._client, self._admin = endpoint, client, admin
        self._as_service = signed(service_key, x_on_behalf_of=name)
        values = store_canaries(client, self._as_service)
        values |= values_for_replies(client, endpoint, values["session_id"], CANARY, self._as_service)
        self._request = request_for(endpoint, values)
        client.headers["x-session-id"] = values["session_id"]

    def send(self, headers):
        """Return the answer, and the tables in which it changed the user's rows."""
        before = self._admin.rows_of(self.name)
        response = self._client.request(**self._request, headers=headers)
        after = self._admin.rows_of(self.name)
        return response, {table for table in before if before[table] != after[table]}

    def refuses(self, status, *header_sets):
        before = self._admin.rows_of(self.name)
        responses = [self._client.request(**self._request, headers=headers) for headers in header_sets]
        for response in responses:
            assert_refused(response, status)
        assert self._admin.rows_of(self.name) == before
        return responses

    def accepts(self, headers=None):
        response, changed = self.send(headers or self._as_service)
        assert response.status_code == self._endpoint.status, response.text
        return response, changed


@pytest.fixture
def target(endpoint, anonymous, admin, server, name):
    return Target(endpoint, anonymous, admin, server.service_key, name)


def test_only_these_routes_are_public():
    public = {name_of(endpoint) for endpoint in ENDPOINTS if endpoint not in GUARDED}
    assert public == {
        "GET /health",
        "GET /health/ready",
        "GET /openapi.json",
        "GET /docs",
        "GET /v1/file-links/{token}",
    }


def test_only_these_routes_name_no_user():
    unnamed = {name_of(endpoint) for endpoint in GUARDED if endpoint not in FOR_ONE_USER}
    assert unnamed == {"GET /v1/users", "GET /metrics"}


def test_a_path_parameter_that_the_walker_cannot_fill_is_an_error():
    endpoint = next(endpoint for endpoint in ENDPOINTS if "{message_id}" in endpoint.path)
    with pytest.raises(KeyError, match="message_id"):
        request_for(endpoint, {"session_id": "private"})


@each(GUARDED)
def test_without_a_valid_key_it_is_401_in_the_shape_of_the_dialect(endpoint, target):
    refusals = target.refuses(
        401,
        {},
        {"x-on-behalf-of": target.name},
        {"authorization": f"Basic {target.key}"},
        signed(target.key[:-1], x_on_behalf_of=target.name),
    )
    assert {response.headers["www-authenticate"] for response in refusals} == {"Bearer"}
    target.accepts()


@each(FOR_ONE_USER)
def test_another_user_and_another_app_get_nothing_and_change_nothing(endpoint, target, admin, server):
    strangers = [
        signed(admin.key(f"not-{target.name}")),
        signed(server.service_key, x_on_behalf_of=target.name.upper()),
        signed(admin.key(target.name, ["another-app"])),
        signed(admin.key(None, ["default", "elsewhere"]), x_on_behalf_of=target.name, x_app_id="elsewhere"),
    ]
    answers = []
    for headers in strangers:
        response, changed = target.send(headers)
        assert response.status_code in (endpoint.status, 403, 404), response.text
        assert not shows(response, CANARY, INLINE, NAMED, UNUSED, IN_STATE)
        assert not changed
        answers.append(response.text)
    response, changed = target.accepts(None if needs_service_key(endpoint) else signed(target.key))
    assert changed or response.text not in answers, "the request does not touch the user's data"


@each(GUARDED)
def test_the_delegation_rules_hold(endpoint, target, admin, server):
    service, several = server.service_key, admin.key(None, ["default", "elsewhere"])
    target.refuses(
        403,
        signed(service, x_on_behalf_of=target.name, x_app_id="elsewhere"),
        signed(target.key, x_app_id="elsewhere"),
        signed(target.key, x_on_behalf_of="someone-else"),
        signed(admin.key(f"not-{target.name}"), x_external_user_id=target.name),
    )
    if isinstance(endpoint.access, Scope):
        target.refuses(
            400,
            signed(service),
            signed(service, x_on_behalf_of=""),
            signed(service, x_on_behalf_of=target.name, x_external_user_id=""),
            signed(service, x_on_behalf_of=target.name, x_external_user_id="someone-else"),
            signed(several, x_on_behalf_of=target.name),
        )
    if needs_service_key(endpoint):
        target.refuses(403, signed(target.key))
    target.accepts(signed(several, x_external_user_id=target.name, x_app_id="default"))


@each(FOR_ONE_USER)
def test_a_read_only_key_changes_nothing_and_a_route_needs_its_scope(endpoint, target, admin):
    def having(scopes):
        return signed(admin.key(None, scopes=scopes), x_on_behalf_of=target.name)

    target.refuses(
        403, *(having(ALL_SCOPES - {scope, endpoint.instead}) for scope in (endpoint.access, *endpoint.also))
    )
    response, changed = target.send(signed(admin.key(target.name, scopes=READ_ONLY_SCOPES)))
    assert not changed
    assert response.is_success == (endpoint.access is Scope.READ and not needs_service_key(endpoint))
    target.accepts(having({endpoint.access, *endpoint.also, Scope.READ}))


@each(FOR_ONE_USER)
def test_no_text_is_shown_without_the_read_scope(endpoint, target, admin):
    response, _ = target.send(signed(admin.key(target.name, scopes=ALL_SCOPES - {Scope.READ})))
    assert response.status_code in (endpoint.status, 403)
    assert not shows(response, CANARY, INLINE, NAMED, UNUSED, IN_STATE)


@each(GUARDED)
def test_a_default_browser_token_can_neither_write_messages_nor_erase(endpoint, target, admin, server, scripted_model):
    calls_before = len(scripted_model.requests)
    token = body(server.as_user(target.name).post("/v1/tokens"), 201)["token"]
    entries_before = {row[-1] for row in admin.rows_of(target.name)["messages"]}
    response, changed = target.send(signed(token))
    is_allowed = not needs_service_key(endpoint) and BROWSER_SCOPES.issuperset([endpoint.access, *endpoint.also])
    assert response.status_code == (endpoint.status if is_allowed else 403)
    assert not changed & {"owners", "keys", "key_apps"}
    new_entries = {row[-1] for row in admin.rows_of(target.name)["messages"]} - entries_before - {None}
    said = [json.loads(entry)["message"] for entry in new_entries if CANARY.encode() not in entry]  # Not copies.
    if len(scripted_model.requests) > calls_before:
        said.remove(assistant(GREETING))
        assert said.pop()["role"] == "user"
    assert said == []


@each(FOR_ONE_USER)
@pytest.mark.parametrize("scopes", [None, sorted(ALL_SCOPES - {Scope.PRIVATE})], ids=["default", "all but private"])
def test_no_route_gives_private_data_to_a_token_without_the_scope(endpoint, scopes, target, server):
    token = body(server.as_user(target.name).post("/v1/tokens", json={"scopes": scopes}), 201)["token"]
    response, _ = target.send(signed(token))
    assert not shows(response, BACKENDS, IN_STATE) and "private_metadata" not in response.text
    assert (response.status_code == 403) >= ("checkpoints" in endpoint.path)


@pytest.mark.parametrize(
    "path", ["/nowhere", "/v1/x", "/chat-history/x", "/api/v1/x", "/api/x", "/history/x", "/agent/x"]
)
def test_an_unknown_path_is_404_in_the_shape_of_its_dialect(anonymous, path):
    assert_refused(anonymous.get(path), 404)
