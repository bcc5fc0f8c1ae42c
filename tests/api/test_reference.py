"""The OpenAPI document and its page. The tests walk the route table, so they cover new routes."""

import re

import jsonschema
import openapi_spec_validator
import pytest

from chatkeep.server.routes import all_endpoints
from tests.support.api import (
    add_metric,
    assistant,
    body,
    create,
    entry,
    required_query,
    tool_call,
    values_for_replies,
)
from tests.support.files import form, inline, pdf, upload, with_parts

FORM = "multipart/form-data"
JSON = "application/json"
each_endpoint = pytest.mark.parametrize("endpoint", all_endpoints(), ids=lambda one: f"{one.method} {one.path}")


@pytest.fixture(scope="module")
def document(server):
    return body(server.client().get("/openapi.json"))


@pytest.fixture
def path_values(api):
    """A session with something of every kind in it."""
    fields = {
        "run_id": "r",
        "mission_id": "q",
        "message_type": "t",
        "step_index": 1,
        "step_id": 2,
        "html_generation_id": "h",
    }
    messages = [
        entry(with_parts("Hi", inline(pdf("inline"))), id="m1", metadata={"k": "v"}, custom_data={"n": 1}, **fields),
        entry(assistant(None) | {"tool_calls": [tool_call("c1")]}, response_metadata={"tokens": 1}),
        {"role": "tool", "tool_call_id": "c1", "content": "ok"},
    ]
    made = create(api, "seen", project="travel", metadata={"k": "v"}, messages=messages)
    create(api, "empty")
    add_metric(api, "seen", "score", {"n": 1}, message_id="m1")
    body(api.put("/v1/sessions/seen/diagram", json={"format": "dot", "content": "a"}))
    body(api.put("/v1/sessions/seen/summary", json={"content": "A greeting.", "through_id": "m1"}))
    file_id = upload(api, pdf("unused"))["id"]
    token = body(api.post(f"/v1/files/{file_id}/link"))["url"].rpartition("/")[2]
    return {
        "string": {"session_id": "seen", "message_id": "m1", "run_id": "r", "file_id": file_id, "token": token},
        "integer": {"session_id": made["number"]},
    }


def check(document, schema, value):
    """Validate with every object closed, but for a message, whose unknown fields are kept."""
    closed = {
        name: {"additionalProperties": name in ("ChatMessage", "ToolCall"), **one}
        for name, one in document["components"]["schemas"].items()
    }
    jsonschema.Draft202012Validator({**schema, "components": {"schemas": closed}}).validate(value)


def check_answer(document, operation, response):
    media_type = response.headers["content-type"].partition(";")[0]
    documented = operation["responses"][str(response.status_code)]["content"]
    content = documented[media_type if media_type in documented else "*/*"]
    if "schema" in content:
        check(document, content["schema"], response.json())


def test_document_is_valid_and_has_exactly_the_servers_routes(document):
    openapi_spec_validator.validate(document)
    documented = {(method.upper(), path) for path, operations in document["paths"].items() for method in operations}
    assert documented == {(endpoint.method, endpoint.path) for endpoint in all_endpoints()}


def test_types_have_names_that_a_generated_client_can_use(document):
    assert [name for name in document["components"]["schemas"] if not name.isalnum()] == []


def test_document_states_the_rules_that_the_server_checks_by_hand(document):
    schemas = document["components"]["schemas"]
    assert schemas["Rename"]["required"] == ["title"]
    assert schemas["SessionChanges"]["properties"]["metadata"]["additionalProperties"]["maxLength"] == 512
    for path in ("/api/chat-sessions", "/api/chat/messages/{session_id}"):
        types = {one["name"]: one["schema"]["type"] for one in document["paths"][path]["get"]["parameters"]}
        assert types["limit"] == "integer"


def test_undocumented_field_fails_the_check(document):
    with pytest.raises(jsonschema.ValidationError, match="extra"):
        check(document, {"$ref": "#/components/schemas/Health"}, {"status": "ok", "extra": 1})


@each_endpoint
def test_real_answers_and_errors_match_the_document(server, api, other, document, path_values, endpoint):
    operation = document["paths"][endpoint.path][endpoint.method.lower()]
    in_path = {one["name"]: one["schema"]["type"] for one in operation["parameters"] if one["in"] == "path"}
    path_values["string"] |= values_for_replies(api, endpoint, "seen", "The 9:04")
    api.headers["x-session-id"] = "seen"
    path = endpoint.path.format_map({name: path_values[kind][name] for name, kind in in_path.items()})
    example, bodies = {}, operation.get("requestBody", {}).get("content", {})
    if JSON in bodies:
        example = {"json": bodies[JSON]["example"]}
        check(document, bodies[JSON]["schema"], example["json"])
    elif FORM in bodies:
        example = form(pdf("new"))
        assert {*example["files"], *example["data"]} == set(bodies[FORM]["schema"]["properties"])
    if endpoint.path == "/history":
        example = {"json": {"thread_id": "seen"}}
    caller = api if "X-On-Behalf-Of" in str(operation["parameters"]) else server.client(server.service_key)

    refused = []
    if operation.get("security") != []:
        refused.append(server.client().request(endpoint.method, path, **example))
    if "token" in in_path:
        refused.append(other.request(endpoint.method, f"{path}0"))
    elif in_path and (404 in endpoint.errors or "integer" in in_path.values()):  # The other user has no such session.
        refused.append(other.request(endpoint.method, path, **example))
    if example:
        refused += [caller.request(endpoint.method, path, content=content) for content in (b"{", b"[]")]
    for response in refused:
        assert response.is_client_error
        check_answer(document, operation, response)

    names = {one["name"] for one in operation["parameters"] if one["in"] == "query"}
    required = {"max_tokens": 1000} if "max_tokens" in names else {"follow": False} if "follow" in names else {}
    required = required_query(endpoint, "Hi") | required
    for params in [required, required | {"limit": 1}] if "limit" in names else [required]:
        response = caller.request(endpoint.method, path, params=params, **example)
        assert response.status_code == endpoint.status, response.text
        check_answer(document, operation, response)


def test_page_shows_every_operation_and_its_links_lead_somewhere(server, document):
    page = server.client().get("/docs").text
    anchors = set(re.findall(r' id="([^"]+)"', page))
    assert {one["operationId"] for operations in document["paths"].values() for one in operations.values()} <= anchors
    assert set() < set(re.findall(r'href="#([^"]+)"', page)) <= anchors
