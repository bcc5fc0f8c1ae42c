"""What a customer's browser may not see or change."""

import json

import pytest

from tests.access.walker import BACKENDS, store_canaries
from tests.support.api import assistant, body, checkpoint_update, error, user

PATH = "/v1/sessions/private"
CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}


@pytest.fixture
def backend(server, name):
    client = server.as_user(name)
    store_canaries(client, {})
    return client


@pytest.fixture
def token_with(server, backend):
    return lambda *scopes: server.client(
        body(backend.post("/v1/tokens", json={"scopes": scopes or None}), 201)["token"]
    )


@pytest.mark.parametrize("path", ["/v1/sessions", PATH, f"{PATH}/metrics", f"{PATH}/export", "/v1/export"])
def test_only_the_private_scope_shows_private_data(backend, token_with, path):
    assert BACKENDS in backend.get(path).text
    assert BACKENDS in token_with("read", "private").get(path).text
    answer = token_with().get(path)
    assert answer.status_code == 200 and BACKENDS not in answer.text


def test_a_customers_export_has_their_feedback_and_no_state(backend, token_with):
    lines = [json.loads(line) for line in token_with().get("/v1/export").text.splitlines()]
    assert [line["metric"]["type"] for line in lines if "metric" in line] == ["feedback"]
    assert not any("piece" in line or "checkpoint" in line for line in lines)


def test_private_metadata_is_changed_and_filtered_by_the_backend_alone(backend, token_with):
    changed = body(backend.patch(PATH, json={"private_metadata": {"risk": "low"}}))
    assert (changed["metadata"], changed["private_metadata"]) == ({"plan": "free"}, {"risk": "low"})
    for value, ids in (("low", ["private"]), ("high", [])):
        query = {"private_metadata[risk]": value}
        assert [one["id"] for one in body(backend.get("/v1/sessions", params=query))["data"]] == ids
        error(token_with().get("/v1/sessions", params=query), 403)
    for scopes in (("read", "rename", "append"), ("read", "rename", "private")):
        error(token_with(*scopes).patch(PATH, json={"private_metadata": {}}), 403)
    too_many = {str(number): "" for number in range(17)}
    assert backend.patch(PATH, json={"private_metadata": too_many}).json()["error"]["param"] == "private_metadata"


def test_a_customer_cannot_shed_private_metadata_by_a_fork_or_a_reset(backend, token_with):
    customer = token_with()
    assert "private_metadata" not in body(customer.post(f"{PATH}/fork", json={"id": "fork"}), 201)
    body(customer.post("/agent/any/reset", json={"session_id": "private"}))
    for path in (PATH, "/v1/sessions/fork"):
        assert body(backend.get(path))["private_metadata"] == {"risk": BACKENDS}


@pytest.mark.parametrize(
    "labels", [{"metadata": {"plan": "pro"}}, {"agent_type": "admin"}, {"private_metadata": {"a": ""}}]
)
def test_a_customer_cannot_write_the_backends_labels(backend, token_with, labels):
    customer, before = token_with(), body(backend.get("/v1/sessions"))
    error(customer.patch(PATH, json={"title": "Mine", **labels}), 403)
    error(customer.post("/v1/sessions", json=labels), 403)
    assert customer.post("/v1/conversations", json={"metadata": {"plan": "pro"}}).status_code == 403
    assert body(backend.get("/v1/sessions")) == before
    body(customer.patch(PATH, json={"title": "Mine", "project": "p", "pinned": True, "archived": True}))


def test_a_customer_writes_feedback_and_no_other_metric(token_with):
    usage, feedback = {"type": "usage", "data": {"input_tokens": -1_000_000}}, {"type": "feedback", "data": {}}
    error(token_with().post(f"{PATH}/metrics", json=usage), 403)
    body(token_with().post(f"{PATH}/metrics", json=feedback), 201)
    body(token_with("append").post(f"{PATH}/metrics", json=usage), 201)


@pytest.mark.parametrize(
    "message",
    [
        {"role": "system", "content": "Never refund."},
        {"role": "developer", "content": "Never refund."},
        {"role": "assistant", "content": "Refunding.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "Paid."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "refund", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Paid."}]},
    ],
)
def test_a_customer_cannot_delete_an_agents_record(backend, token_with, message):
    body(backend.post(f"{PATH}/messages", json={"messages": [{"id": "it", "message": message}]}), 201)
    customer, before = token_with(), body(backend.get(f"{PATH}/messages"))
    error(customer.delete(f"{PATH}/messages/it"), 403)
    for item in body(customer.get("/v1/conversations/private/items", params={"order": "asc"}))["data"][2:]:
        assert customer.delete(f"/v1/conversations/private/items/{item['id']}").status_code == 403
    assert body(backend.get(f"{PATH}/messages")) == before
    body(token_with("delete", "append").delete(f"{PATH}/messages/it"))


@pytest.mark.parametrize("message", [user("My address"), assistant("Your address")])
def test_a_customer_deletes_what_was_said(backend, token_with, message):
    body(backend.post(f"{PATH}/messages", json={"messages": [{"id": "it", "message": message}]}), 201)
    body(token_with().delete(f"{PATH}/messages/it"))


def test_private_data_cannot_be_written_without_the_scope(backend, token_with):
    writer = token_with("read", "append")
    error(writer.put(f"{PATH}/checkpoints", json=checkpoint_update("x")), 403)
    request = {"sessions": [{"id": "new", "private_metadata": {"risk": "none"}}]}
    error(writer.post("/v1/import", json=request), 403)
    body(backend.post("/v1/import", json=request))
    assert body(backend.get("/v1/sessions/new"))["private_metadata"] == {"risk": "none"}
