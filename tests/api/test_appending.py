"""Appending messages and entries."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import (
    append,
    assistant,
    body,
    create,
    entries,
    entry,
    error,
    named,
    session,
    session_path,
    texts,
    tool_call,
    user,
)

MESSAGES = session_path("trip", "/messages")


@pytest.fixture(autouse=True)
def trip(api):
    create(api, "trip")


def test_plain_message_becomes_an_entry_with_nothing_unset(api):
    first, second = append(api, "trip", user("Hi"), assistant("Hello"))
    assert first == entry(user("Hi"), id=first["id"], seq=1, parent_id=None, created_at=first["created_at"])
    assert (second["seq"], second["parent_id"]) == (2, first["id"])
    assert body(api.get(MESSAGES)) == {"data": [first, second], "has_more": False, "next_cursor": None}


def test_entry_keeps_every_field(api):
    sent = entry(
        user("Hi"),
        id="m/1",
        run_id="r1",
        mission_id="q3",
        created_at="2025-01-01T00:00:00.123456Z",
        metadata={"k": "v"},
        response_metadata={"usage": {"tokens": 3}},
        custom_data={"cards": [None]},
        message_type="plan",
        step_index=0,
        step_id="s1",
        html_generation_id=7,
    )
    assert append(api, "trip", sent) == entries(api, "trip") == [sent | {"seq": 1, "parent_id": None}]


def test_null_fields_count_as_unset(api):
    nulls = dict.fromkeys(["id", "created_at", "run_id", "metadata", "response_metadata", "custom_data", "step_id"])
    [stored] = append(api, "trip", entry(user("Hi"), **nulls))
    assert set(stored) == {"message", "id", "seq", "parent_id", "created_at"}


def test_message_with_a_field_called_message_is_not_an_entry(api):
    sent = user("Hi") | {"message": {"role": "assistant"}, "id": "its own"}
    assert append(api, "trip", sent)[0]["message"] == sent


def test_entries_that_were_read_can_be_sent_to_another_session(api):
    stored = append(api, "trip", user("Hi"), assistant("Hello"))
    create(api, "copy", messages=stored)
    assert entries(api, "copy") == stored


def test_unanswered_calls_and_repeated_call_ids_are_accepted(api):
    call = assistant(None) | {"tool_calls": [tool_call("c1", arguments='{"city":"Os')]}
    messages = [call, user("Never mind"), call, {"role": "tool", "tool_call_id": "c9", "content": "?"}, call]
    append(api, "trip", *messages)
    assert [one["message"] for one in entries(api, "trip")] == messages


def test_resent_history_adds_only_what_is_new(api):
    first = append(api, "trip", *named("m1", "m2"))
    second = append(api, "trip", *named("m1", "m2", "m3"))
    assert second[:2] == first
    assert entries(api, "trip") == second


def test_summary_and_resent_tail_lose_nothing(api):
    names = [f"m{n}" for n in range(30)]
    first = append(api, "trip", *named(*names))
    append(api, "trip", *named("summary", *names[-4:]))
    assert entries(api, "trip")[:30] == first
    assert texts(entries(api, "trip")) == [*names, "summary"]


def test_repeat_may_order_its_keys_differently_and_moves_no_head(api):
    first, _ = append(api, "trip", *named("m1", "m2"))
    repeat = entry({"content": "m1", "role": "user"}, id="m1")
    assert append(api, "trip", repeat, parent_id=None, expected_head_id=None) == [first]
    assert session(api, "trip")["head_id"] == "m2"


def test_id_twice_in_one_append_is_stored_once(api):
    assert append(api, "trip", *named("m1", "m1")) == entries(api, "trip") * 2


def test_id_of_a_different_message_fails_the_whole_append(api):
    append(api, "trip", *named("m1"))
    before = session(api, "trip")
    response = api.post(MESSAGES, json={"messages": [user("New"), entry(user("Other"), id="m1")], "parent_id": None})
    assert error(response, 409)["param"] == "messages[1].id"
    assert (session(api, "trip"), texts(entries(api, "trip", branches="all"))) == (before, ["m1"])


def test_stale_head_is_409(api):
    append(api, "trip", *named("m1"), expected_head_id=None)
    append(api, "trip", *named("m2"), expected_head_id="m1")
    for stale in (None, "m1", "none"):
        response = api.post(MESSAGES, json={"messages": [user("Late")], "expected_head_id": stale})
        assert error(response, 409)["code"] == "stale_head"
    assert texts(entries(api, "trip")) == ["m1", "m2"]


def test_one_of_many_writers_that_expect_the_same_head_wins(api):
    request = {"messages": [user("Me")], "expected_head_id": None}
    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(lambda _: api.post(MESSAGES, json=request).status_code, range(8))
    assert sorted(statuses) == [201] + [409] * 7


def test_concurrent_batches_stay_unbroken(api):
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda writer: append(api, "trip", *(user(f"{writer}.{n}") for n in range(3))), range(20)))
    stored = entries(api, "trip")
    assert [one["seq"] for one in stored] == list(range(1, 61))
    assert [one["parent_id"] for one in stored] == [None] + [one["id"] for one in stored[:-1]]
    batches = {tuple(texts(stored[start : start + 3])) for start in range(0, 60, 3)}
    assert batches == {tuple(f"{writer}.{n}" for n in range(3)) for writer in range(20)}


def test_order_is_that_of_appending_when_time_stands_still_or_runs_back(api):
    for n in range(50):
        append(api, "trip", entry(user(str(n)), created_at=f"{2020 - n // 10}-01-01T00:00:00Z"))
    assert texts(entries(api, "trip", limit=7)) == [str(n) for n in range(50)]
