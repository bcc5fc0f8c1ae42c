"""Streaming a reply in through the native API."""

import pytest

from chatkeep.history.replies.streaming import end_lapsed_replies
from tests.chat.support import Reply, call_delta, expire_leases, stored, wait_for_reply
from tests.support.api import append, assistant, body, create, entries, entry, error, session, texts, thread, user
from tests.support.stores import count, on_store


@pytest.fixture
def reply(api):
    create(api, "s", messages=[user("Hi")])
    return Reply(api, run_id="r").write("Hel", "lo")


def test_a_reply_keeps_its_id_place_and_time_and_its_chunks_go(api, server, reply):
    before = entries(api, "s")[-1]
    append(api, "s", user("Meanwhile"))
    assert body(reply.finish()) == body(reply.finish()) == {"id": reply.id, "status": "complete"}
    assert entries(api, "s")[1] | {"status": "streaming"} == before
    assert (before["message"], before["run_id"]) == (assistant("Hello"), "r")
    assert count(server.store, f"reply_chunks WHERE session = {session(api, 's')['number']}") == 0
    assert error(reply.send(2, "!"), 409)["code"] == "reply_ended"


def test_a_retry_doubles_nothing_and_a_gap_or_other_text_is_refused(api, reply):
    assert body(reply.send(0, "Hel"))["offset"] == 2
    assert body(reply.send(1, "lo", "!"))["offset"] == 3
    for offset in (2, 4):
        assert "offset 3" in error(reply.send(offset, "?"), 409)["message"]
    assert stored(api)[-1] == ("Hello!", "streaming")


@pytest.mark.parametrize("delta", [{"content": 5}, {"role": "system"}, call_delta(1, "{}"), {"tool_calls": [{}]}])
def test_a_bad_delta_fails_its_whole_request(api, reply, delta):
    assert error(reply.send(2, "!", delta), 422)["param"].startswith("deltas[1].")
    assert stored(api)[-1] == ("Hello", "streaming")


def test_a_dropped_writer_leaves_its_text_marked_incomplete(api, server, reply):
    expire_leases(server.store)
    on_store(server.store, end_lapsed_replies)
    wait_for_reply(api, "Hello", "incomplete")
    assert session(api, "s")["preview"] == "Hello"
    error(reply.finish(), 409)


def test_a_new_reply_waits_for_a_live_lease_but_not_for_a_lapsed_one(api, server, reply):
    error(api.post("/v1/sessions/s/replies"), 409)
    expire_leases(server.store)
    Reply(api)
    assert body(api.post("/v1/sessions/s/cancel", json={"message_id": reply.id})) == {"message_id": None}
    assert stored(api)[1:] == [("Hello", "incomplete"), ("", "streaming")]


def test_every_api_reads_a_streaming_entry(api, reply):
    assert thread(api, "s")[-1]["content"] == "Hello"
    assert body(api.get("/chat-history/sessions/s"))["data"]["messages"][-1]["content"] == "Hello"
    assert body(api.get(f"/api/chat/messages/{session(api, 's')['number']}"))["messages"][-1]["content"] == "Hello"
    assert texts(entries(api, "s", limit=1)) == ["Hi", "Hello"]
    assert body(api.get("/v1/conversations/s/items"))["data"][0]["status"] == "in_progress"
    assert body(api.get("/v1/sessions/s/context?max_tokens=100"))["messages"] == [user("Hi")]


def test_copies_of_a_streaming_entry_are_incomplete(api, reply):
    body(api.post("/v1/sessions/s/fork", json={"id": "fork"}), 201)
    body(api.post("/v1/sessions/s/copy", json={"id": "thread"}), 201)
    create(api, "resent", messages=entries(api, "s"))
    create(api, "written", messages=[user("Hi"), entry(assistant("Hello"), status="incomplete")])
    for name in ("fork", "thread", "resent", "written"):
        assert stored(api, name) == [("Hi", "complete"), ("Hello", "incomplete")]


def test_a_repeated_key_starts_one_reply_and_cancels_one(api):
    def post(action):
        return api.post(f"/v1/sessions/s/{action}", headers={"idempotency-key": action}).json()

    create(api, "s")
    assert post("replies") == post("replies")
    cancelled = post("cancel")
    Reply(api)
    assert post("cancel") == cancelled
    assert stored(api) == [("", "incomplete"), ("", "streaming")]
