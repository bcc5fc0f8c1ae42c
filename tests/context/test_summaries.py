"""A summary stands in for messages in the context, and nowhere else."""

import pytest

from chatkeep.errors import BudgetTooSmall, InvalidRequest, NotFound
from tests.context.support import SYSTEM, calling, contents, context, kinds, one_each, result
from tests.support.api import assistant, body, create, entry, named, session_path, texts, tool_call, user
from tests.support.stores import ALICE, add_full_session, opened, problems

SHOWN = "Summary of the conversation so far:\n\nGist\0"


@pytest.fixture
def summarised(chat):
    chat.append(SYSTEM, named(*"abcde"))
    chat.set_summary("Gist\0", through_id="c")
    return chat


def test_summary_replaces_its_messages_until_it_is_deleted(summarised):
    assert contents(summarised.context()) == [SYSTEM["content"], SHOWN, "d", "e"]
    assert texts(summarised.messages())[1:] == list("abcde")
    assert summarised.set_summary("Newer", through_id="e") == summarised.summary()
    assert len(summarised.context()["messages"]) == 2
    summarised.delete_summary()
    assert contents(summarised.context())[1:] == list("abcde")


def test_summary_comes_before_older_messages_and_after_the_newest(summarised):
    roomy, tight, tighter = (summarised.context(budget, count_tokens=one_each) for budget in (4, 3, 2))
    assert (roomy["tokens"], roomy["dropped"]) == (4, 0)
    assert (contents(tight)[1:], tight["dropped"]) == ([SHOWN, "e"], 1)
    assert (contents(tighter)[1:], tighter["dropped"], kinds(tighter)) == (["e"], 4, ["summary"])


def test_summary_of_everything_must_fit(summarised):
    summarised.set_summary("All", through_id="e")
    with pytest.raises(BudgetTooSmall):
        summarised.context(1, count_tokens=one_each)


def test_summary_applies_only_while_its_message_is_on_the_branch(summarised):
    summarised.append(named("edit"), parent_id="b")
    assert contents(summarised.context())[1:] == ["a", "b", "edit"]
    summarised.update(head_id="d")
    assert contents(summarised.context())[1:] == [SHOWN, "d"]


@pytest.mark.parametrize("head", ["e", "a"])
@pytest.mark.parametrize("covered", ["a", "b", "c"])
def test_deleting_a_covered_message_deletes_the_summary(summarised, head, covered):
    summarised.update(head_id=head)
    summarised.delete_message(covered)
    with pytest.raises(NotFound):
        summarised.summary()


def test_deleting_other_messages_keeps_the_summary(chat):
    chat.append(named("a", "aside"))
    chat.append(named("b", "c"), parent_id="a")
    stored = chat.set_summary("Gist", through_id="b")
    chat.delete_message("aside")
    chat.delete_message("c")
    assert chat.summary() == stored


def test_deleting_one_item_of_a_covered_message_deletes_the_summary(api):
    create(api, "s", messages=[entry(assistant("PIN 0000") | {"tool_calls": [tool_call("c")]}, id="m")])
    body(api.put(session_path("s", "/summary"), json={"content": "PIN 0000", "through_id": "m"}))
    body(api.delete("/v1/conversations/s/items/m"))
    assert "PIN" not in str(context(api))


@pytest.mark.anyio
async def test_check_reports_a_summary_of_a_message_that_is_gone(store):
    async with opened(store) as db:
        await add_full_session(db, ALICE, "trip")
        await db.write(lambda tx: tx.execute("UPDATE summaries SET through = through + 9"))
        assert await problems(db) == ["session 1: its summary covers a message that is gone"]


def test_summary_that_ends_between_results_leaves_the_exchange_whole(chat):
    chat.append(user("Go"), calling("a", "b"), entry(result("a"), id="half"), result("b"))
    chat.set_summary("Gist", through_id="half")
    found = chat.context()
    assert (found["messages"][1:], found["repairs"]) == ([user("Go"), calling("a", "b"), result("a"), result("b")], [])


def test_bad_summary_is_refused_and_the_old_one_stays(summarised):
    with pytest.raises(NotFound, match="through_id"):
        summarised.set_summary("New", through_id="missing")
    with pytest.raises(InvalidRequest, match="content"):
        summarised.set_summary("", through_id="a")
    assert summarised.summary()["through_id"] == "c"
