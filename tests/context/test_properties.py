"""Any conversation, however damaged, gives a valid context at any budget."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from chatkeep.errors import BudgetTooSmall
from tests.context.checker import PROVIDERS
from tests.context.support import as_entries, by_length, calling, fit, kinds, result
from tests.support.api import assistant, entry, user

call_ids = st.sampled_from(["a", "b", "c", "", "x" * 41])
names = st.sampled_from(["find", "", "a.b"])
arguments = st.sampled_from(["{}", "", '{"city":"Os', "7"])
junk = st.sampled_from([None, 5, "", "Hi", [], ["x"], {}, {"url": 5}, {"type": []}, {"type": "base64", "data": "A"}])
parts = st.just("Hi") | st.fixed_dictionaries(
    {"type": st.sampled_from(["text", "thinking", "image", "image_url", "file", "audio", "refusal", "tool_use", ""])},
    optional=dict.fromkeys(["text", "image_url", "source", "file", "base64", "url", "refusal"], junk),
)
content = st.sampled_from([None, "", "Some words"]) | st.lists(parts, max_size=2)
messages = st.one_of(
    st.builds(user, content),
    st.builds(assistant, content),
    st.builds(
        lambda ids, name, text: calling(*ids, name=name, arguments=text),
        st.lists(call_ids, max_size=4),
        names,
        arguments,
    ),
    st.builds(result, call_ids, content),
    st.builds(result, call_ids),
    st.builds(
        lambda one: entry(
            {"type": "function_call", "call_id": one, "name": "f", "arguments": "{}"}, format="responses"
        ),
        call_ids,
    ),
    st.sampled_from(
        [
            {"role": "custom"},
            {"role": "system", "content": "Be kind"},
            entry(assistant(""), status="incomplete"),
            entry(assistant("Hel"), status="incomplete"),
            entry(calling("a", arguments='{"to'), status="incomplete"),
            entry({"type": "reasoning", "id": "rs", "summary": []}, format="responses"),
            result("a", "long " * 400),
            {"role": "function", "content": "1"},
            {"role": "assistant", "function_call": {"name": "f"}},
        ]
    ),
)
conversations = st.lists(messages, max_size=14).map(as_entries)


@pytest.mark.parametrize("provider", PROVIDERS)
@settings(max_examples=250)
@given(conversations, st.integers(1, 600), st.sampled_from([None, by_length]))
def test_context_is_valid_and_within_budget_however_it_is_paged(provider, entries, budget, count):
    options, check = PROVIDERS[provider]
    whole = fit(entries, **options)
    check(whole["messages"])
    with contextlib.suppress(BudgetTooSmall):
        found = fit(entries, budget, count, page_size=1, **options)
        check(found["messages"])
        assert found["tokens"] <= budget and found == fit(entries, budget, count, page_size=100, **options)
        if provider == "openai" and count:
            assert found["tokens"] == sum(map(count, found["messages"]))
            assert found["messages"] == whole["messages"] or found["dropped"] or "shortened" in kinds(found)


@given(conversations, conversations, st.integers(1, 600))
def test_newest_question_is_always_held(before, after, budget):
    steps = [one for one in after if b'"role":"user"' not in bytes(one.message)]
    entries = [*before, *as_entries([user("The task")]), *steps]
    entries = [replace(one, id=f"m{seq}", seq=seq) for seq, one in enumerate(entries, 1)]
    with contextlib.suppress(BudgetTooSmall):
        assert user("The task") in fit(entries, budget, None)["messages"]


@given(conversations, st.lists(call_ids, min_size=1, max_size=3))
def test_a_new_turn_leaves_the_prompt_before_it_unchanged(entries, ids):
    turn = as_entries([user("x")] * len(entries) + [user("Next"), calling(*ids), *map(result, ids)])[len(entries) :]
    before = fit([*entries, turn[0]])["messages"]
    assert fit([*entries, *turn])["messages"][: len(before)] == before
