"""Creating, changing, listing and deleting sessions."""

from datetime import UTC, datetime

import pytest

from tests.support.api import append, assistant, body, change, create, error, pages, session, session_path, user


def listed(api, **params):
    return [one["id"] for page in pages(api, "/v1/sessions", **params) for one in page]


def test_session_needs_no_body(api):
    before = datetime.now(UTC)
    made = body(api.post("/v1/sessions"), 201)
    assert before <= datetime.fromisoformat(made["created_at"]) <= datetime.now(UTC)
    assert made == session(api, made["id"])
    assert made == {
        "id": made["id"],
        "number": made["number"],
        "title": "New Chat",
        "project": None,
        "agent_type": "master",
        "metadata": {},
        "pinned": False,
        "archived": False,
        "preview": None,
        "message_count": 0,
        "head_id": None,
        "created_at": made["created_at"],
        "updated_at": made["created_at"],
        "private_metadata": {},
    }


def test_session_keeps_what_it_was_given(api):
    labels = {"title": "Oslo", "project": "travel", "agent_type": "planner", "metadata": {"z": "1", "a": "2"}}
    made = create(api, "trip", created_at="2025-01-01T02:00:00+02:00", messages=[user("Hi")], **labels)
    assert made == session(api, "trip") == made | labels | {"preview": "Hi", "message_count": 1}
    assert made["created_at"] == "2025-01-01T00:00:00.000000Z"
    assert list(made["metadata"]) == ["z", "a"]


def test_taken_id_is_409_but_only_for_its_owner(api, other):
    first = create(api, "trip")
    assert error(api.post("/v1/sessions", json={"id": "trip", "messages": [user("Hi")]}), 409)["param"] == "id"
    assert session(api, "trip") == first
    assert create(other, "trip")["number"] != first["number"]


def test_session_row_follows_its_newest_message(api):
    create(api, "trip")
    *_, last = append(api, "trip", user("Hi"), assistant("é" * 300), {"role": "custom", "content": "card"})
    found = session(api, "trip")
    assert (found["head_id"], found["updated_at"]) == (last["id"], last["created_at"])
    assert (found["message_count"], found["preview"]) == (3, "é" * 200)


def test_patch_changes_what_it_names_and_no_time(api):
    expected = create(api, "trip", project="travel", metadata={"old": "1"}, created_at="2025-01-01T00:00:00Z")
    for fields in (
        {},
        {"title": "Oslo"},
        {"pinned": True, "archived": True},
        {"metadata": {"new": "2"}, "agent_type": "planner"},
        {"project": None, "pinned": False},
    ):
        expected |= fields
        assert change(api, "trip", **fields) == session(api, "trip") == expected


def test_failed_patch_changes_nothing(api):
    before = create(api, "trip")
    assert error(api.patch(session_path("trip"), json={"title": "Oslo", "head_id": "none"}), 404)["param"] == "head_id"
    assert session(api, "trip") == before


def test_late_append_cannot_bring_a_deleted_session_back(api):
    create(api, "trip", messages=[user("Hi")])
    assert body(api.delete(session_path("trip"))) == {"id": "trip", "deleted": True}
    late = api.post(session_path("trip", "/messages"), json={"messages": [user("Late")]})
    assert error(late, 404)["code"] == "session_not_found"
    assert listed(api) == []
    assert create(api, "trip")["message_count"] == 0


def test_list_is_by_activity_or_by_creation(api, other):
    for name in "abc":
        create(api, name)
    create(other, "theirs")
    append(api, "a", user("Hi"))
    change(api, "b", title="Renamed", pinned=True)
    assert listed(api) == listed(api, limit=1) == ["a", "c", "b"]
    assert listed(api, order="created", limit=2) == ["c", "b", "a"]
    assert body(api.get("/v1/sessions"))["data"] == [session(api, name) for name in "acb"]


def test_21_sessions_of_one_instant_page_as_20_and_1(api):
    ids = [create(api, created_at="2025-01-01T00:00:00Z")["id"] for _ in range(21)][::-1]
    assert [[one["id"] for one in page] for page in pages(api, "/v1/sessions", limit=20)] == [ids[:20], ids[20:]]
    assert len(list(pages(api, "/v1/sessions", limit=21))) == 1


def test_list_cursor_outlives_its_session_and_ignores_newer_ones(api):
    for name in "abcd":
        create(api, name)
    cursor = body(api.get("/v1/sessions?limit=2"))["next_cursor"]
    body(api.delete(session_path("c")))
    create(api, "e")
    assert listed(api, cursor=cursor) == ["b", "a"]


def test_list_cursor_is_refused_in_another_order(api):
    create(api), create(api)
    cursor = body(api.get("/v1/sessions?limit=1&order=created"))["next_cursor"]
    assert error(api.get("/v1/sessions", params={"cursor": cursor}), 422)["param"] == "cursor"


def test_filters_narrow_the_list_together(api):
    create(api, "a", project="red", metadata={"team": "x", "tier": "1"}, created_at="2025-01-01T00:00:00Z")
    create(api, "b", project="red", agent_type="coder", metadata={"team": "x"}, created_at="2025-02-01T00:00:00Z")
    create(api, "c", project="blue", created_at="2025-03-01T00:00:00Z")
    append(api, "a", user("Hi"))
    change(api, "b", archived=True)
    change(api, "c", pinned=True)
    for params, expected in [
        ({}, "acb"),
        ({"project": "red"}, "ab"),
        ({"agent_type": "coder"}, "b"),
        ({"archived": "true"}, "b"),
        ({"archived": "false"}, "ac"),
        ({"pinned": "true"}, "c"),
        ({"metadata[team]": "x"}, "ab"),
        ({"metadata[team]": "x", "metadata[tier]": "1"}, "a"),
        ({"metadata[team]": "X"}, ""),
        ({"created_after": "2025-02-01T00:00:00Z"}, "c"),
        ({"created_before": "2025-02-01T01:00:00+01:00"}, "a"),
        ({"updated_after": "2025-02-01T00:00:00Z"}, "ac"),
        ({"updated_before": "2025-03-01T00:00:00Z"}, "b"),
        ({"project": "red", "archived": "false"}, "a"),
    ]:
        assert listed(api, limit=1, **params) == list(expected), params


def test_any_metadata_key_can_be_filtered_on(api):
    keys = ["a", "a.b", "$", "$.a", "0", "[0]", 'say "hi"', "back\\slash", "it's", "", " ", "旅", "a\nb", "%"]
    for index, key in enumerate(keys):
        create(api, str(index), metadata={key: "1"})
    assert {key: listed(api, **{f"metadata[{key}]": "1"}) for key in keys} == {k: [str(n)] for n, k in enumerate(keys)}


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=1001", "archived=maybe", "created_after=2025-01-01", "order=title", "projct=x"]
)
def test_bad_list_parameter_is_named(api, query):
    assert error(api.get(f"/v1/sessions?{query}"), 422)["param"] == query.partition("=")[0]
