"""The window keeps the task, gives way in a set order, and stays put."""

import base64
from itertools import pairwise

import pytest

from chatkeep.errors import BudgetTooSmall
from tests.context.checker import PROVIDERS, check_openai, check_template
from tests.context.support import SYSTEM, as_entries, calling, contents, fit, kinds, one_each, result
from tests.support.api import assistant, entry, named, user

TASK = user("Count the bolts on every shelf.")
each_provider = pytest.mark.parametrize("provider", PROVIDERS)


def step(number, words=1200):
    return [calling(f"c{number}"), result(f"c{number}", f"Shelf {number}: " + "bolt " * words + "total 40")]


def pdf(size, text="Read this"):
    data = "data:application/pdf;base64," + base64.b64encode(bytes(size)).decode()
    return user([{"type": "text", "text": text}, {"type": "file", "file": {"file_data": data, "filename": "a.pdf"}}])


def test_long_tool_loop_keeps_its_task_and_its_newest_step(chat):
    chat.append(SYSTEM, named("Hello"), assistant("Hi"), entry(TASK, id="task"))
    for number in range(40):
        chat.append(step(number))
        found = chat.context()
        assert check_openai(found["messages"]) == set() and TASK in found["messages"]
        assert found["messages"][-2:] == step(number) and found["tokens"] <= 4000
    assert found["messages"][:2] == [SYSTEM, TASK] and found["dropped"] == 84 - len(found["messages"])
    assert [(one["kind"], one["message_id"]) for one in found["repairs"]] == [("dropped_steps", "task")]
    assert chat.context(5, count_tokens=one_each)["messages"] == [SYSTEM, TASK, *step(39)]


@each_provider
def test_huge_result_is_cut_with_a_note_and_the_conversation_goes_on(provider):
    options, check = PROVIDERS[provider]
    written = [user("Hello"), assistant("Hi"), TASK, *step(1, 200_000)]
    for more in ([], [assistant("Forty"), user("Thanks")]):
        found = fit(as_entries(written + more), 4000, None, **options)
        assert check(found["messages"]) == set() and 1500 < found["tokens"] <= 4000
        assert all(text in str(found["messages"]) for text in ("Hello", "Shelf 1", "characters were cut", "total 40"))
        assert ([(one["kind"], one["message_id"]) for one in found["repairs"]], found["dropped"]) == (
            [("shortened", "m4")],
            0,
        )


def test_result_that_fits_is_never_cut():
    written = [user("Hello"), assistant("Hi " * 3000), TASK, *step(1, 2000)]
    size = fit(as_entries(written[2:]), count=None)["tokens"]
    found = fit(as_entries(written), size, None)
    assert (found["messages"], found["repairs"]) == (written[2:], [])


def test_question_after_a_long_loop_sees_how_that_loop_began_and_ended():
    steps = [message for number in range(30) for message in step(number, 200)]
    found = fit(as_entries([TASK, *steps, assistant("1,200"), user("Sure?")]), 4000, None)
    assert (found["messages"][0], contents(found)[-2:], kinds(found)) == (TASK, ["1,200", "Sure?"], ["dropped_steps"])


def test_what_people_wrote_is_never_cut():
    with pytest.raises(BudgetTooSmall):
        fit(as_entries([user("word " * 9000)]), 4000, None)


def test_files_cost_follows_its_size():
    small, middling, large = (fit(as_entries([pdf(size)]), count=None)["tokens"] for size in (5000, 200_000, 2_000_000))
    assert small < 500 and 4 * small < middling < 4000 and large > 5 * middling


def test_large_pdf_is_sent_while_it_is_the_newest_question_and_is_then_a_note(chat):
    asked = pdf(3_000_000)
    chat.append(SYSTEM, user("Hello"), assistant("Hi"), asked)
    found = chat.context()
    assert (found["messages"][-1], len(found["messages"]), kinds(found)) == (asked, 4, ["file_cost"])
    assert found["tokens"] <= 4000
    chat.append(assistant("Done"), user("Thanks"))
    found = chat.context()
    assert "left out: a.pdf" in str(found["messages"][3]) and (kinds(found), found["dropped"]) == (["shortened"], 0)


def test_branch_that_begins_with_the_assistant_opens_on_a_note():
    found = fit(as_entries([assistant("Welcome"), user("Hi")]))
    assert ([one["role"] for one in found["messages"]], kinds(found)) == (["user", "assistant", "user"], ["role_order"])


def test_roles_alternate_through_a_summary_a_failed_reply_and_later_system_messages(chat):
    failed = entry(assistant(""), status="incomplete")
    later = {"role": "developer", "content": "Use euros."}
    chat.append(SYSTEM, named("a", "b"), failed, later, named("c"), calling("x"), user("d"))
    chat.set_summary("Gist", through_id="a")
    found = chat.context(alternate=True)
    assert check_template(found["messages"]) == set()
    assert found["messages"][0] == SYSTEM | {"content": "Be brief.\n\nUse euros."}
    assert found["messages"][1]["content"].endswith("Gist\n\nb\n\nc")
    assert kinds(found) == ["content", "unanswered_call", "role_order"]


def test_newest_question_is_held_even_when_a_summary_covers_it(chat):
    chat.append(entry(TASK, id="task"), step(1, 1), entry(assistant("So far 40"), id="half"), step(2, 1))
    chat.set_summary("Gist", through_id="half")
    found = chat.context()
    assert (found["messages"][1:], found["dropped"]) == ([TASK, *step(2, 1)], 0)


@each_provider
def test_start_stays_put_for_many_turns_and_then_jumps(provider):
    options, _ = PROVIDERS[provider]
    turns = [[user(f"Question {at}"), *step(at, 30 + at * 37 % 90), assistant(f"Answer {at}")] for at in range(150)]
    entries = as_entries([message for turn in turns for message in turn])
    found = [fit(entries[:end], 8000, None, page_size=200, **options) for end in range(241, 600, 4)]
    assert all(one["dropped"] for one in found)
    stayed = [new["messages"][: len(old["messages"])] == old["messages"] for old, new in pairwise(found)]
    assert 0.85 < sum(stayed) / len(stayed) < 1
    assert sum(one["tokens"] for one in found) / len(found) > 0.7 * 8000
