"""`POST /history`, field for field."""

import pytest

from tests.support.api import body, create, entry, refusal, thread, tool_call, user


def test_messages_have_the_documented_fields_and_no_others(api):
    own_fields = {
        "run_id": "r1",
        "response_metadata": {"usage": {"tokens": 7}},
        "custom_data": {"cards": [1, 2]},
        "metadata": {"channel": "web"},
    }
    messages = [
        entry(user("Hi") | {"metadata": {"not": "the entry's"}}, created_at="2025-05-06T12:34:56.789999Z"),
        entry({"role": "assistant", "tool_calls": [tool_call("c1")]}, created_at="2025-05-06T12:35:00Z", **own_fields),
        entry({"role": "tool", "content": "ok", "tool_call_id": "c1"}, created_at="2025-05-06T14:36:00.1+02:00"),
    ]
    create(api, "team/trip", metadata={"of": "the session"}, messages=messages)
    unset = {
        "tool_calls": [],
        "tool_call_id": None,
        "run_id": None,
        "response_metadata": {},
        "custom_data": {},
        "metadata": None,
    }
    assert body(api.post("/history", json={"thread_id": "team/trip", "unknown": "ignored"})) == {
        "messages": [
            unset | {"type": "human", "content": "Hi", "created_at": "2025-05-06T12:34:56.789Z"},
            unset
            | own_fields
            | {"type": "ai", "content": "", "tool_calls": [tool_call("c1")], "created_at": "2025-05-06T12:35:00.000Z"},
            unset | {"type": "tool", "content": "ok", "tool_call_id": "c1", "created_at": "2025-05-06T12:36:00.100Z"},
        ]
    }


def test_missing_thread_and_someone_elses_have_no_messages(api, other):
    create(other, "theirs", messages=[user("Hi")])
    assert thread(api, "none") == thread(api, "theirs") == []
    assert body(api.get("/v1/sessions"))["data"] == []


@pytest.mark.parametrize(
    ("content", "location", "kind"),
    [
        (b"{}", ["body", "thread_id"], "missing"),
        (b'{"thread_id": 5}', ["body", "thread_id"], "string_type"),
        (b'{"thread_id": null}', ["body", "thread_id"], "string_type"),
        (b'{"thread_id": ""}', ["body", "thread_id"], "value_error"),
        (b'{"thread_id": "a\\u0000"}', ["body", "thread_id"], "value_error"),
        (b"[]", ["body"], "model_attributes_type"),
        (b'{"thread_id"', ["body"], "json_invalid"),
        (b"", ["body"], "json_invalid"),
    ],
)
def test_bad_body_is_a_422_that_points_at_the_field(api, content, location, kind):
    response = api.post("/history", content=content)
    assert response.json() == {"detail": [{"loc": location, "msg": refusal(response, 422), "type": kind}]}


def test_other_errors_have_a_plain_detail(server):
    for client, status in [(server.client(), 401), (server.as_user("u" * 257), 400)]:
        refusal(client.post("/history", json={"thread_id": "trip"}), status)
