"""`POST /v1/import`, as a program other than ours would use it."""

import json
import random

import pytest

from tests.api.test_bad_input import JUNK
from tests.support.api import body, entries, error, named, session_path, texts, user

GOOD = {"id": "good", "entries": named("a", "b")}


def send(api, *sessions, headers=None, **fields):
    return api.post("/v1/import", content=json.dumps({"sessions": sessions, **fields}), headers=headers)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"id": ".."}, "id cannot be"),
        ({"titel": "x"}, "titel is not a known field"),
        ({"entries": named("a", "a")}, "same id"),
        ({"entries": [named("a")[0] | {"parent_id": "a"}]}, "entries[0].parent_id"),
        ({"entries": [named("a")[0] | {"created_at": "noon"}]}, "entries[0].created_at"),
        ({"entries": [{"id": "a", "message": user(5)}]}, "entries[0].message.content"),
        ({"entries": [named("a")[0] | {"part_of": "\0"}]}, "entries[0].part_of"),
        ({"head_id": "nowhere"}, "head_id"),
    ],
)
def test_a_bad_session_fails_alone(api, fields, cause):
    bad, good = body(send(api, {"id": "bad"} | fields, GOOD))["data"]
    assert bad["status"] == "failed" and cause in bad["error"]
    assert (good["status"], good["id"], good["added"]) == ("created", "good", 2)
    assert [one["id"] for one in body(api.get("/v1/sessions"))["data"]] == ["good"]
    assert texts(entries(api, "good")) == ["a", "b"]


def test_junk_in_any_field_is_never_a_500(api):
    metric, resume = {"type": "t", "data": {}}, body(send(api, GOOD))["data"][0]["resume"]
    sessions = []
    for junk in random.Random(1).sample(JUNK, 25):
        sessions += [GOOD | {key: junk} for key in ("id", "title", "created_at", "updated_at", "head_id", "diagram")]
        sessions += [GOOD | {"entries": [named("c")[0] | {key: junk}]} for key in ("id", "parent_id", "created_at")]
        sessions += [GOOD | {"metrics": [metric | {key: junk}]} for key in ("data", "message_id", "created_at")]
        sessions += [junk, *({"id": "good", "resume": resume | {key: junk}} for key in resume)]
    assert len(body(send(api, *sessions))["data"]) == len(sessions)


def test_a_retry_gets_the_same_answer_and_cannot_bring_a_deleted_session_back(api):
    key = {"idempotency-key": "once"}
    assert body(send(api, GOOD, 5, headers=key)) == body(send(api, GOOD, 5, headers=key))
    assert error(send(api, GOOD, headers=key), 409)["code"] == "idempotency_conflict"
    api.delete(session_path("good"))
    assert error(send(api, GOOD, 5, headers=key), 410)["code"] == "gone"


def test_a_part_continues_only_the_callers_living_session(api, other):
    resume = body(send(api, GOOD))["data"][0]["resume"]
    part = {"id": "good", "entries": [named("c")[0] | {"parent_id": "b"}], "resume": resume}
    assert body(send(other, part))["data"][0]["status"] == "failed"
    assert body(send(api, part))["data"][0]["added"] == 1
    api.delete(session_path("good"))
    assert "was deleted" in body(send(api, part))["data"][0]["error"]


def test_the_last_part_sets_the_head_after_a_part_without_entries(api):
    part = GOOD
    for fields in ({"metrics": [{"type": "t", "data": {}}]}, {"head_id": "a"}):
        part = {"id": "good", "resume": body(send(api, part))["data"][0]["resume"]} | fields
    body(send(api, part))
    assert texts(entries(api, "good")) == ["a"]


def test_a_request_over_a_limit_is_refused_whole(api):
    assert "1000" in error(send(api, *[{"id": "s"}] * 1001), 422)["message"]
    assert "10000" in error(send(api, {"id": "s", "entries": named(*map(str, range(10_001)))}), 422)["message"]
    assert body(api.get("/v1/sessions"))["data"] == []
