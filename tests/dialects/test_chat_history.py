"""The four `/chat-history` endpoints, field for field."""

from urllib.parse import quote

import pytest

from tests.support.api import append, assistant, body, create, entry, refusal, session, session_path, tool_call, user


@pytest.fixture(params=["/chat-history/sessions", "/api/v1/chat-history/sessions"])
def base(request):
    return request.param


def listed(api, base, **params):
    return [found["id"] for found in body(api.get(base, params=params))["data"]]


def test_list_has_the_documented_fields_and_no_others(api, base):
    message = entry(user("Hi"), created_at="2025-03-04T12:10:00.999+02:00")
    create(api, "trip", title="Oslo", project="travel", created_at="2025-03-04T08:30:00Z", messages=[message])
    create(api, "bare", created_at="2025-01-02T03:04:05Z")
    assert body(api.get(base)) == {
        "status": "success",
        "message": "Found 2 session(s)",
        "data": [
            {
                "id": "trip",
                "ontology_id": "travel",
                "title": "Oslo",
                "created_at": "2025-03-04T08:30:00+00:00",
                "updated_at": "2025-03-04T10:10:00+00:00",
            },
            {
                "id": "bare",
                "ontology_id": None,
                "title": "New Chat",
                "created_at": "2025-01-02T03:04:05+00:00",
                "updated_at": "2025-01-02T03:04:05+00:00",
            },
        ],
    }


def test_new_user_has_an_empty_list(api, base):
    assert body(api.get(base)) == {"status": "success", "message": "Found 0 session(s)", "data": []}


def test_list_puts_the_latest_message_first(api, base):
    for name in "abc":
        create(api, name)
    append(api, "a", user("Hi"))
    assert listed(api, base) == ["a", "c", "b"]


def test_ontology_id_filters_and_wins_over_its_alias(api, base):
    for project in ("red", "blue", "null", None):
        create(api, project or "none", project=project)
    assert listed(api, base, ontology_id="red") == ["red"]
    assert listed(api, base, ontology_id="null") == ["null"]
    assert listed(api, base, project_id="blue") == ["blue"]
    assert listed(api, base, project_id="blue", ontology_id="red") == ["red"]
    assert listed(api, base, ontology_id="green") == []
    assert len(listed(api, base, ontology_id="", unknown="ignored")) == 4


@pytest.mark.parametrize("limit", ["0", "201", "-1", "many", "1.5", "", "9" * 30])
def test_limit_outside_1_to_200_is_422(api, limit):
    assert "limit" in refusal(api.get("/chat-history/sessions", params={"limit": limit}), 422)


def test_session_has_the_documented_fields_and_no_others(api, base):
    call = tool_call("c1", arguments='{"to": "Oslo"}')
    messages = [
        {"role": "user", "content": "Find me a train", "name": "kept out"},
        {"role": "assistant", "content": None, "tool_calls": [call | {"index": 0}], "refusal": None},
        {"role": "tool", "content": "08:25", "tool_call_id": "c1"},
        assistant("It leaves at 08:25.") | {"tool_calls": []},
    ]
    sent = [entry(one, created_at=f"2025-03-04T08:30:0{n}.5Z", run_id="r") for n, one in enumerate(messages)]
    create(api, "trip", title="Oslo", project="travel", created_at="2025-03-04T08:00:00Z", messages=sent)
    assert body(api.get(f"{base}/trip")) == {
        "status": "success",
        "message": "Session loaded",
        "data": {
            "id": "trip",
            "ontology_id": "travel",
            "title": "Oslo",
            "created_at": "2025-03-04T08:00:00+00:00",
            "messages": [
                {"role": "user", "content": "Find me a train", "created_at": "2025-03-04T08:30:00+00:00"},
                {"role": "assistant", "content": None, "tool_calls": [call], "created_at": "2025-03-04T08:30:01+00:00"},
                {"role": "tool", "content": "08:25", "tool_call_id": "c1", "created_at": "2025-03-04T08:30:02+00:00"},
                {"role": "assistant", "content": "It leaves at 08:25.", "created_at": "2025-03-04T08:30:03+00:00"},
            ],
        },
    }


def test_rename_changes_only_the_title(api, base):
    before = create(api, "old", created_at="2025-03-04T08:00:00Z")
    create(api, "new")
    answer = body(api.patch(f"{base}/old", json={"title": "Oslo 🚆", "project": "ignored"}))
    assert answer == {"status": "success", "message": "Session renamed", "data": None}
    assert session(api, "old") == before | {"title": "Oslo 🚆"}
    assert listed(api, base) == ["new", "old"]


@pytest.mark.parametrize("content", [b"", b"{}", b'{"title":null}', b'{"title":""}', b'{"title":" \\t\\n"}', b"{"])
def test_missing_or_blank_title_is_400(api, content):
    create(api, "trip", title="Oslo")
    refusal(api.patch("/chat-history/sessions/trip", content=content), 400)
    assert session(api, "trip")["title"] == "Oslo"


def test_delete_removes_that_session_alone(api, base):
    create(api, "trip", messages=[user("Hi")])
    create(api, "kept")
    assert body(api.delete(f"{base}/trip")) == {"status": "success", "message": "Session deleted", "data": None}
    assert listed(api, base) == ["kept"]
    refusal(api.get(session_path("trip", "/messages")), 404)


@pytest.mark.parametrize("method", ["GET", "PATCH", "DELETE"])
def test_missing_session_and_someone_elses_are_the_same_404(api, other, base, method):
    create(other, "theirs")
    missing, theirs = (api.request(method, f"{base}/{name}", json={"title": "x"}) for name in ("none", "theirs"))
    assert refusal(missing, 404) == refusal(theirs, 404)


@pytest.mark.parametrize("session_id", ["team/trip", "/", "a%2Fb", "a b+c?d#e", "旅行🚆", "../x"])
def test_any_id_travels_escaped(api, session_id):
    create(api, session_id)
    path = f"/api/v1/chat-history/sessions/{quote(session_id, safe='')}"
    body(api.patch(path, json={"title": "Oslo"}))
    found = body(api.get(path))["data"]
    assert (found["id"], found["title"], found["messages"]) == (session_id, "Oslo", [])
    body(api.delete(path))
    refusal(api.get(path), 404)
