"""`Idempotency-Key` on each POST that stores part of a conversation."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.api import append, body, change, create, entries, error, named, session_path, texts, user
from tests.support.servers import query

# A path, a request, and a different request.
POSTS = {
    "create": ("/v1/sessions", {"title": "A", "messages": [user("yes")]}, {"title": "A", "messages": [user("no")]}),
    "append": ("/v1/sessions/s/messages", {"messages": [user("yes")]}, {"messages": [user("yes")], "parent_id": None}),
    "fork": ("/v1/sessions/s/fork", {"title": "A"}, {"title": "B"}),
    "metric": ("/v1/sessions/s/metrics", {"type": "t", "data": {"n": 1}}, {"type": "t", "data": {"n": 2}}),
}
each_post = pytest.mark.parametrize("kind", POSTS)


@pytest.fixture(autouse=True)
def chat(api):
    create(api, "s", messages=named("hello"))


def post(api, kind, key="k", is_different=False):
    path, *requests = POSTS[kind]
    return api.post(path, json=requests[is_different], headers={"Idempotency-Key": key})


def stored(api):
    """How many sessions, messages and metrics were added."""
    paths = ("/v1/sessions", "/v1/sessions/s/messages?branches=all", "/v1/sessions/s/metrics")
    return sum(len(body(api.get(path))["data"]) for path in paths) - 2


@each_post
def test_same_request_gets_the_same_answer_and_is_stored_once(api, kind):
    assert body(post(api, kind), 201) == body(post(api, kind), 201)
    assert stored(api) == 1


@each_post
def test_same_request_under_another_key_is_stored_again(api, kind):
    assert body(post(api, kind, "k1"), 201) != body(post(api, kind, "k2"), 201)
    assert stored(api) == 2


@each_post
def test_different_request_is_409(api, kind):
    body(post(api, kind), 201)
    assert error(post(api, kind, is_different=True), 409)["code"] == "idempotency_conflict"
    for another_route in POSTS.keys() - {kind}:
        error(post(api, another_route), 409)
    assert stored(api) == 1


@each_post
def test_concurrent_retries_are_stored_once(api, kind):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: body(post(api, kind), 201), range(8)))
    assert answers == answers[:1] * 8
    assert stored(api) == 1


@each_post
def test_retry_after_the_session_is_deleted_is_410_even_if_its_id_is_reused(api, kind):
    answer = body(post(api, kind), 201)
    session_id = answer["id"] if "number" in answer else "s"
    body(api.delete(session_path(session_id)))
    assert error(post(api, kind), 410)["code"] == "gone"
    create(api, session_id)
    error(post(api, kind), 410)
    assert entries(api, session_id) == []


@each_post
def test_keys_belong_to_their_owner(api, other, kind):
    create(other, "s", messages=named("hello"))
    body(post(api, kind), 201)
    body(post(other, kind, is_different=True), 201)
    assert stored(other) == 1


@pytest.mark.parametrize("kind", ["create", "fork"])
def test_new_sessions_answer_is_the_same_after_it_has_moved_on(api, kind):
    first = body(post(api, kind), 201)
    append(api, first["id"], user("Later"))
    change(api, first["id"], title="Renamed", pinned=True)
    assert body(post(api, kind), 201) == first


def test_retry_after_the_message_is_deleted_is_410(api):
    [message] = body(post(api, "append"), 201)["data"]
    body(api.delete(session_path("s", f"/messages/{message['id']}")))
    error(post(api, "append"), 410)
    assert stored(api) == 0


def test_retry_may_differ_in_white_space_and_passes_a_head_that_it_moved(api):
    head = b'"expected_head_id":"hello"'
    first, second = (
        body(api.post(session_path("s", "/messages"), content=content, headers={"Idempotency-Key": "k"}), 201)
        for content in (b'{"messages":[{"role":"user"}],%b}' % head, b'{%b, "messages": [ {"role": "user"} ]}' % head)
    )
    assert first == second


def test_failed_request_does_not_use_up_its_key(api):
    body(api.delete(session_path("s")))
    error(post(api, "append", is_different=True), 404)
    create(api, "s")
    body(post(api, "append"), 201)


@pytest.mark.parametrize(("hours", "expected"), [(23.9, ["hello", "yes"]), (24.1, ["hello", "yes", "yes"])])
def test_key_lasts_24_hours(server, api, hours, expected):
    body(post(api, "append"), 201)
    then = (datetime.now(UTC) - timedelta(hours=hours)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    query(server.store, f"UPDATE retries SET created_at = '{then}' WHERE owner = {body(api.get('/v1/me'))['id']}")
    body(post(api, "append"), 201)
    assert texts(entries(api, "s")) == expected


@pytest.mark.parametrize("key", ["", "k" * 257], ids=len)
def test_unusable_key_is_refused(api, key):
    assert error(post(api, "append", key), 422)["param"] == "Idempotency-Key"
    assert stored(api) == 0
