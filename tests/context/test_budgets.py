"""What fits a budget, and what it costs to find out."""

import re

import pytest

from chatkeep.context.costs import Counter
from chatkeep.context.window import ContextRequest
from chatkeep.errors import BudgetTooSmall, InvalidRequest
from chatkeep.history.messages import reading
from chatkeep.history.messages.appending import append_messages
from chatkeep.history.messages.context import build_context
from chatkeep.history.sessions.lifecycle import create_session
from chatkeep.model import limits
from chatkeep.model.entries import Append
from chatkeep.model.sessions import NewSession
from tests.context.support import (
    AMPLE,
    SYSTEM,
    as_entries,
    calling,
    contents,
    context,
    fit,
    kinds,
    one_each,
    result,
)
from tests.support.api import assistant, create, error, named, session_path, user
from tests.support.stores import ALICE, opened, request, said


def counted(budget):
    return ContextRequest(budget, counter=Counter(count_message=one_each))


def test_no_budget_splits_a_call_from_its_result(chat):
    written = [user("Go"), calling("a"), result("a"), assistant("Done")]
    chat.append(SYSTEM, written)
    for budget, kept in {2: written[::3], 3: written[::3], 4: written}.items():
        found = chat.context(budget + 1, count_tokens=one_each)
        assert (found["messages"], found["tokens"], found["dropped"]) == ([SYSTEM, *kept], len(kept) + 1, 4 - len(kept))
        assert len(chat.messages(latest=budget)) == budget


def test_replaced_counter_gives_what_the_store_gives_across_many_pages(chat):
    chat.append(SYSTEM, named("root"), user("A branch that is left"))
    turns = [[user(f"Turn {at}"), calling("same"), result("same"), result("lost")] for at in range(60)]
    chat.append(*turns, parent_id="root")
    chat.set_summary("Hello", through_id="root")
    assert chat.context(AMPLE, count_tokens=one_each)["messages"] == chat.context(AMPLE)["messages"]
    for budget in (20, 150):
        found = chat.context(budget, count_tokens=one_each)
        turns_kept = (found["tokens"] - 2) // 3
        assert budget / 2 <= found["tokens"] <= budget and found["dropped"] == 4 * (60 - turns_kept)
        assert contents(found)[1:3] == [contents(chat.context())[1], f"Turn {60 - turns_kept}"]
    assert len(chat.context(AMPLE)["messages"]) == 2 + 60 * 3


@pytest.mark.parametrize("count_tokens", [None, one_each])
def test_python_refuses_a_budget_that_is_no_budget_or_too_small(chat, count_tokens):
    assert chat.context(count_tokens=count_tokens) == {"messages": [], "tokens": 0, "dropped": 0, "repairs": []}
    chat.append(SYSTEM, user("Hi"))
    with pytest.raises(BudgetTooSmall):
        chat.context(1, count_tokens=count_tokens)
    with pytest.raises(InvalidRequest, match="max_tokens is invalid"):
        chat.context(0, count_tokens=count_tokens)


@pytest.mark.parametrize("between", [[], [user("Hurry")]])
def test_refusal_names_the_smallest_budget_that_holds_the_newest_result_and_its_call(api, between):
    create(api, "s", messages=[SYSTEM, user("Old"), calling("a"), *between, result("a")])
    problem = error(api.get(session_path("s", "/context?max_tokens=1")), 422)
    assert (problem["code"], problem["param"]) == ("budget_too_small", "max_tokens")
    needed = int(re.search(r"need (\d+) tokens", problem["message"])[1])
    assert context(api, "s", needed)["messages"] == [SYSTEM, user("Old"), calling("a"), result("a"), *between]
    assert api.get(session_path("s", f"/context?max_tokens={needed - 1}")).status_code == 422


def test_result_whose_call_does_not_fit_is_dropped_and_not_called_an_orphan():
    found = fit(as_entries([calling("a"), user("1"), user("2"), user("3"), result("a"), user("4")]), 3)
    assert (contents(found), found["dropped"], found["repairs"]) == (["3", "4"], 4, [])


def test_images_cannot_make_a_context_larger_than_a_page(monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 3500)
    picture = user([{"type": "image_url", "image_url": {"url": "A" * 1000}}])
    found = fit(as_entries([picture] * 10))
    assert (len(found["messages"]), found["dropped"]) == (3, 7)


@pytest.mark.anyio
async def test_context_of_another_tip_follows_that_branch(store):
    async with opened(store) as db:
        await create_session(db, ALICE, request(NewSession, id="s", messages=[SYSTEM, *named(*map(str, range(80)))]))
        for tip in ("current", "other"):
            found = await build_context(db, ALICE, "s", counted(51), tip_id="69")
            assert [bytes(one).decode() for one in found.messages[1:]] == [
                f'{{"role":"user","content":"{at}"}}' for at in range(30, 70)
            ]
            assert (found.dropped, b"system" in bytes(found.messages[0])) == (30, True)
            await append_messages(db, ALICE, "s", request(Append, messages=said(tip), parent_id=None))
        assert (await build_context(db, ALICE, "s", counted(51), tip_id=None)).messages == []


@pytest.mark.anyio
@pytest.mark.parametrize(("last", "most_rows"), [(user("Hi"), 40), (result("lost"), 250)])
async def test_entries_read_depend_on_the_window_and_not_the_session(store, monkeypatch, last, most_rows):
    read, make_entries = [], reading.EntryPage

    async def count_span(*args):
        joined, following = await reading.read_span(*args)
        read.append(joined.count(b'"seq"'))
        return joined, following

    def count_page(joined, *rest):
        read.append(joined.count(b'"seq"'))
        return make_entries(joined, *rest)

    monkeypatch.setattr("chatkeep.history.messages.context.read_span", count_span)
    monkeypatch.setattr(reading, "EntryPage", count_page)
    async with opened(store) as db:
        await create_session(db, ALICE, request(NewSession, id="s", messages=[SYSTEM]))
        rows = []
        for batches in (1, 4):
            for _ in range(batches):
                await append_messages(db, ALICE, "s", request(Append, messages=[*said(*["Hi"] * 999), last]))
            read.clear()
            found = await build_context(db, ALICE, "s", counted(11))
            rows.append(sum(read))
    assert 6 <= len(found.messages) <= 11 and found.dropped + len(found.messages) - 1 + len(found.repairs) == 5000
    assert 11 <= min(rows) <= max(rows) <= most_rows


def test_orphan_at_the_end_does_not_fail_a_budget_that_fits_the_rest():
    found = fit(as_entries([*said(*"abc"), result("lost")]), 1)
    assert (contents(found), kinds(found), found["dropped"]) == (["c"], ["orphaned_result"], 2)
