"""Lists and transcripts that take more than one read of the store."""

import pytest

from tests.support.api import append, assistant, body, create, entry, user

SESSIONS = 205
TEXTS = [f"{n} " + "x" * 700 for n in range(2500)]


@pytest.fixture(scope="module")
def crowded(server):
    """A user's client and session numbers, newest first. All were created at one instant."""
    api = server.as_user()
    made = [create(api, created_at="2025-01-01T00:00:00Z", messages=[user("y" * 11_000)]) for _ in range(SESSIONS)]
    return api, [one["number"] for one in reversed(made)]


@pytest.fixture(scope="module")
def talkative(server):
    api = server.as_user()
    number = create(api, "long")["number"]
    messages = [entry(user(text), mission_id=f"m{n % 1200}") for n, text in enumerate(TEXTS)]
    for start in range(0, len(messages), 1000):
        append(api, "long", *messages[start : start + 1000])
    return api, number


def contents(messages):
    return [message["content"] for message in messages]


def test_unpaged_list_streams_every_session(crowded):
    api, numbers = crowded
    response = api.get("/api/chat-sessions")
    assert response.headers["transfer-encoding"] == "chunked"
    assert [chat["id"] for chat in body(response)["sessions"]] == numbers


@pytest.mark.parametrize(
    ("query", "page", "limit", "has_more"),
    [
        ("limit=1", 1, 1, True),
        ("page=2", 2, 20, True),
        ("page=2&limit=100", 2, 100, True),
        ("page=3&limit=100", 3, 100, False),
        ("page=41&limit=5", 41, 5, False),
        ("page=42&limit=5", 42, 5, False),
        ("page=0&limit=0", 1, 20, True),
        ("page=-3&limit=101", 1, 20, True),
        ("page=first&limit=ten", 1, 20, True),
        ("page=&limit=", 1, 20, True),
        (f"page={'9' * 40}&limit={'9' * 40}", 2**63 - 1, 20, False),
    ],
)
def test_page_and_limit_fall_back_as_documented(crowded, query, page, limit, has_more):
    api, numbers = crowded
    found = body(api.get(f"/api/chat-sessions?{query}"))
    assert [chat["id"] for chat in found.pop("sessions")] == numbers[(page - 1) * limit : page * limit]
    assert found == {"success": True, "total": SESSIONS, "page": page, "limit": limit, "hasMore": has_more}


@pytest.mark.parametrize(("query", "count"), [("", 50), ("limit=1", 1), ("limit=200", 200)])
def test_history_list_gives_50_by_default_and_200_at_most(crowded, query, count):
    found = body(crowded[0].get(f"/chat-history/sessions?{query}"))
    assert (len(found["data"]), found["message"]) == (count, f"Found {count} session(s)")


def test_long_transcript_is_streamed_whole_by_every_dialect(talkative):
    api, number = talkative
    for response in (
        api.get("/chat-history/sessions/long"),
        api.post("/history", json={"thread_id": "long"}),
        api.get(f"/api/chat/messages/{number}"),
    ):
        assert response.headers["transfer-encoding"] == "chunked"
        found = body(response)
        assert contents(found.get("data", found)["messages"]) == TEXTS


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("limit=1000", slice(1000)),
        ("limit=1001", slice(1000)),
        (f"limit={'9' * 40}&latest=true", slice(-1000, None)),
        ("mission_id=m5", slice(5, None, 1200)),
        ("mission_id=m5&limit=2", slice(5, 2000, 1200)),
        ("mission_id=m5&limit=2&latest=true", slice(1205, None, 1200)),
    ],
    ids=lambda value: str(value)[:40],
)
def test_limit_and_mission_reach_across_a_long_transcript(talkative, query, expected):
    api, number = talkative
    assert contents(body(api.get(f"/api/chat/messages/{number}?{query}"))["messages"]) == TEXTS[expected]


def test_long_run_of_hidden_messages_leaves_valid_json(api):
    number = create(api, "quiet", messages=[{"role": "custom"}] * 1000)["number"]
    append(api, "quiet", assistant("Welcome"), user("Hi"))
    assert contents(body(api.get("/chat-history/sessions/quiet"))["data"]["messages"]) == ["Welcome", "Hi"]
    assert body(api.get(f"/api/chat/{number}/copy"))["data"]["message"] == "Hi"
