"""A damaged conversation gives a valid context, with a report, and stays as it was written."""

import json

import pytest

from tests.context.checker import check_rules
from tests.context.support import calling, contents, context, context_of, kinds, result
from tests.support.api import append, assistant, body, create, entries, entry, session_path, texts, user


def test_unanswered_call_is_closed_and_the_transcript_is_unchanged(api):
    written = [user("Go"), calling("c1"), user("Never mind")]
    create(api, "s", messages=[written[0], entry(written[1], id="asked"), written[2]])
    found = context(api)
    assert check_rules(found["messages"]) == set()
    assert [message["role"] for message in found["messages"]] == ["user", "assistant", "tool", "user"]
    assert [(one["kind"], one["message_id"]) for one in found["repairs"]] == [("unanswered_call", "asked")]
    assert [one["message"] for one in entries(api, "s")] == written


def test_trailing_call_stays_open(api):
    written = [user("Book it"), calling("a", "b"), result("a")]
    found = context_of(api, *written)
    assert (found["messages"], found["repairs"]) == (written, [])


@pytest.mark.parametrize("text", ['{"city":"Os', "[1]", '{"a": NaN}', '{"a":' * 5000])
def test_broken_arguments_are_stored_as_sent_and_replayed_as_json(api, text):
    create(api, "s", messages=[user("Go"), calling("c", arguments=text), result("c")])
    found = context(api)
    assert json.loads(found["messages"][1]["tool_calls"][0]["function"]["arguments"]) == {"invalid_arguments": text}
    assert kinds(found) == ["arguments"]
    assert entries(api, "s")[1]["message"] == calling("c", arguments=text)


def test_orphaned_and_second_results_are_left_out(api):
    found = context_of(api, result("lost"), calling("a"), result("a", "first"), result("a", "second"))
    assert (contents(found), kinds(found), found["dropped"]) == ([None, "first"], ["orphaned_result"] * 2, 0)


def test_late_result_moves_up_to_its_call(api):
    found = context_of(api, calling("a"), user("Hurry"), result("a"))
    assert (found["messages"], kinds(found)) == ([calling("a"), result("a"), user("Hurry")], ["moved_result"])


def test_result_goes_to_the_nearest_earlier_call_with_its_id(api):
    found = context_of(api, calling("x", name="old"), calling("x", name="new"), result("x", "fresh"))
    _, stand_in, new, answer = found["messages"]
    assert stand_in["tool_call_id"] == "x" != new["tool_calls"][0]["id"]
    assert answer == result(new["tool_calls"][0]["id"], "fresh")
    assert kinds(found) == ["unanswered_call", "call_id"]


def test_open_call_can_be_answered_by_the_id_that_the_context_gave_it(api):
    create(api, "s", messages=[calling("x"), result("x"), calling("x")])
    [alias] = check_rules(context(api)["messages"])
    append(api, "s", result(alias, "done"))
    assert context(api)["messages"][-1] == result(alias, "done")


def test_empty_and_long_ids_are_replaced_and_answered_in_order(api):
    ids = ["", "", "x" * 41]
    found = context_of(api, calling(*ids), *(result(one, str(at)) for at, one in enumerate(ids)))
    check_rules(found["messages"])
    opening, *answers = found["messages"]
    assert answers == [result(call["id"], str(at)) for at, call in enumerate(opening["tool_calls"])]
    assert kinds(found) == ["call_id"] * 3


def test_message_with_more_calls_than_openai_takes_is_split(api):
    ids = [f"c{at}" for at in range(130)]
    found = context_of(api, calling(*ids), *map(result, ids))
    assert (check_rules(found["messages"]), len(found["messages"]), kinds(found)) == (set(), 132, ["too_many_calls"])


def test_context_is_valid_after_a_result_is_deleted(api):
    create(api, "s", messages=[calling("c"), entry(result("c", "PIN 0000"), id="pin"), assistant("Done")])
    body(api.delete(session_path("s", "/messages/pin")))
    found = context(api)
    assert check_rules(found["messages"]) == set() and "PIN" not in str(found)


def test_context_has_only_the_current_branch(api):
    create(api, "s", messages=[user("Hi"), entry(assistant("Drink?"), id="asked"), user("tea"), assistant("Tea it is")])
    append(api, "s", user("coffee"), parent_id="asked")
    assert contents(context(api)) == ["Hi", "Drink?", "coffee"]
    assert "tea" in texts(entries(api, "s", branches="all"))
