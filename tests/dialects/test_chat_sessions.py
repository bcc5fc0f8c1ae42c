"""The five `/api` endpoints, field for field."""

import pytest

from tests.support.api import (
    add_metric,
    append,
    assistant,
    body,
    create,
    entry,
    refusal,
    session,
    session_path,
    user,
)

BY_NUMBER = [
    ("GET", "/api/chat/messages/{}"),
    ("GET", "/api/chat/messages/{}?limit=1"),
    ("GET", "/api/chat/{}/copy"),
    ("PUT", "/api/chat/{}/rename"),
    ("DELETE", "/api/chat/{}"),
]


def listed(api):
    return body(api.get("/api/chat-sessions"))["sessions"]


def said(api, number, **params):
    return [line["content"] for line in body(api.get(f"/api/chat/messages/{number}", params=params))["messages"]]


def test_list_has_the_documented_fields_and_pages_only_when_asked(api):
    bare = create(api, created_at="2024-02-29T23:59:59.9Z")
    full = create(api, "full", title="Oslo", agent_type="planner", created_at="2025-09-02T01:30:00+02:00")
    append(api, "full", user("Hi"), assistant("Hello"))
    add_metric(api, "full", "older", {})
    metric = add_metric(api, "full", "clarity", {"score": 0.5})
    user_id = body(api.get("/v1/me"))["id"]
    sessions = [
        {
            "id": full["number"],
            "agent_type": "planner",
            "title": "Oslo",
            "user_id": user_id,
            "created_at": "Mon, 01 Sep 2025 23:30:00 GMT",
            "last_message": "Hello",
            "latest_metrics": {"id": metric["id"], "type": "clarity", "data": {"score": 0.5}},
        },
        {
            "id": bare["number"],
            "agent_type": "master",
            "title": "New Chat",
            "user_id": user_id,
            "created_at": "Thu, 29 Feb 2024 23:59:59 GMT",
            "last_message": None,
            "latest_metrics": None,
        },
    ]
    assert body(api.get("/api/chat-sessions")) == {"success": True, "sessions": sessions}
    paging = {"total": 2, "page": 1, "limit": 20, "hasMore": False}
    assert body(api.get("/api/chat-sessions?page=1")) == {"success": True, "sessions": sessions, **paging}


def test_new_user_has_an_empty_list(api):
    assert listed(api) == []
    paging = {"total": 0, "page": 1, "limit": 5, "hasMore": False}
    assert body(api.get("/api/chat-sessions?limit=5")) == {"success": True, "sessions": [], **paging}


def test_list_puts_the_latest_created_first_whatever_is_appended(api):
    numbers = [create(api, name)["number"] for name in "abc"]
    append(api, "a", user("Hi"))
    assert [chat["id"] for chat in listed(api)] == numbers[::-1]


@pytest.mark.parametrize("text", ["", "x" * 199, "x" * 200, "é" * 201, "a\0b", "long " * 20_000], ids=len)
def test_last_message_is_whole(api, text):
    create(api, messages=[user("Hi"), assistant(text), {"role": "custom", "content": "left out"}])
    assert listed(api)[0]["last_message"] == text


def test_messages_have_the_documented_fields_and_no_others(api):
    fields = {"html_generation_id": 7, "mission_id": "q3", "message_type": "plan", "step_index": 0, "step_id": "s1"}
    messages = [
        entry(user("Hi"), created_at="2025-09-01T09:30:00.9Z", run_id="kept out"),
        entry(assistant("Hello"), created_at="2025-09-01T09:30:42Z", **fields),
    ]
    number = create(api, messages=messages)["number"]
    assert body(api.get(f"/api/chat/messages/{number}")) == {
        "success": True,
        "messages": [
            {"role": "user", "content": "Hi", "timestamp": "2025-09-01T09:30:00+00:00", **dict.fromkeys(fields)},
            {"role": "assistant", "content": "Hello", "timestamp": "2025-09-01T09:30:42+00:00", **fields},
        ],
    }


def test_limit_counts_the_messages_that_are_returned(api):
    hidden = entry({"role": "custom", "content": "x"}, mission_id="odd")
    shown = [entry(user(str(n)), mission_id="odd" if n % 2 else "even") for n in range(6)]
    number = create(api, messages=[hidden, *shown, hidden])["number"]
    assert said(api, number, limit=2) == said(api, number, limit=2, latest="false") == ["0", "1"]
    assert said(api, number, limit=2, latest="true") == said(api, number, limit=2, latest="True") == ["4", "5"]
    assert said(api, number, latest="true") == said(api, number, limit=50) == list("012345")
    assert said(api, number, mission_id="odd") == ["1", "3", "5"]
    assert said(api, number, mission_id="odd", limit=2) == ["1", "3"]
    assert said(api, number, mission_id="even", limit=2, latest="true") == ["2", "4"]
    assert said(api, number, mission_id="none", limit=2) == []


@pytest.mark.parametrize(("name", "value"), [("limit", "0"), ("limit", "-1"), ("limit", "few"), ("latest", "maybe")])
def test_unreadable_message_parameter_is_400(api, name, value):
    assert name in refusal(api.get(f"/api/chat/messages/{create(api)['number']}", params={name: value}), 400)


def test_copy_gives_the_first_user_message_and_every_metric(api):
    messages = [{"role": "system", "content": "Be brief"}, assistant("Welcome"), user("First"), user("Second")]
    path = f"/api/chat/{create(api, 'trip', messages=messages)['number']}/copy"
    assert body(api.get(path)) == {"success": True, "data": {"message": "First", "metrics": []}}
    for n in range(201):
        add_metric(api, "trip", f"kind{n}", {"n": n})
    metrics = [{"metrics_type": f"kind{n}", "metrics_data": {"n": n}} for n in range(201)]
    assert body(api.get(path)) == {"success": True, "data": {"message": "First", "metrics": metrics}}


@pytest.mark.parametrize("messages", [[], [assistant("Welcome")]])
def test_copy_without_a_user_message_is_404(api, messages):
    refusal(api.get(f"/api/chat/{create(api, messages=messages)['number']}/copy"), 404)


def test_rename_changes_only_the_title(api):
    before = create(api, "trip")
    answer = body(api.put(f"/api/chat/{before['number']}/rename", json={"title": "Oslo"}))
    assert answer == {"success": True, "message": "Session renamed successfully", "title": "Oslo"}
    assert session(api, "trip") == before | {"title": "Oslo"}


@pytest.mark.parametrize("content", [b"", b"{}", b"null", b'{"title":" "}', b'{"title":5}', b'{"title":"a\\u0000"}'])
def test_rename_without_a_usable_title_is_400(api, content):
    before = create(api, "trip")
    refusal(api.put(f"/api/chat/{before['number']}/rename", content=content), 400)
    assert session(api, "trip") == before


def test_deleted_sessions_number_never_reaches_its_namesake(api):
    number = create(api, "trip", messages=[user("Hi")])["number"]
    assert body(api.delete(f"/api/chat/{number}")) == {"success": True, "message": "Chat session deleted successfully"}
    refusal(api.get(session_path("trip")), 404)
    assert create(api, "trip")["number"] > number
    refusal(api.delete(f"/api/chat/{number}"), 403)


@pytest.mark.parametrize(("method", "path"), BY_NUMBER)
def test_missing_session_and_someone_elses_are_the_same_403(api, other, method, path):
    numbers = (create(other, messages=[user("Hi")])["number"], 0, -1, 2**62)
    assert len({refusal(api.request(method, path.format(n), json={"title": "x"}), 403) for n in numbers}) == 1


@pytest.mark.parametrize(("method", "path"), BY_NUMBER)
def test_session_id_that_is_no_64_bit_integer_is_400(api, method, path):
    for text in ("trip", "1.0", "١", 2**63, -(2**64), "9" * 5000):
        assert "session_id" in refusal(api.request(method, path.format(text), json={"title": "x"}), 400)
