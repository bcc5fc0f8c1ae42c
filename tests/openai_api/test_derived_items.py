"""Chat and LangChain entries as items."""

import random

import openai
import pydantic
import pytest
from openai.types.conversations import ConversationItem

from tests.openai_api.support import add, as_entries, call, ids, items_path, langchain, listed, reasoning, result
from tests.support.api import append, assistant, body, create, entries, entry, session, tool_call, user
from tests.support.stores import on_store, problems

THOUGHT = {"type": "thinking", "thinking": "secret"}


def calling(content, *call_ids):
    return assistant(content) | {"tool_calls": [tool_call(call_id) for call_id in call_ids]}


def bare(items):
    """Check the items against the SDK's types, and drop what every listed item has."""
    pydantic.TypeAdapter(list[ConversationItem]).validate_python(items)
    return [{name: value for name, value in item.items() if name not in ("id", "status")} for item in items]


def said(role, *parts):
    return {"type": "message", "role": role, "content": list(parts)}


def spoken(text):
    return said("assistant", {"type": "output_text", "text": text, "annotations": []})


def test_chat_and_langchain_entries_give_the_same_items(sdk, api):
    content = [THOUGHT, {"type": "text", "text": "Looking"}, {"type": "tool_use", "id": "c1"}]
    calls = [{"id": call_id, "name": "find_train", "args": {}} for call_id in ("c1", "c2")]
    chat = [user("Hi"), calling(content, "c1", "c2"), {"role": "tool", "tool_call_id": "c1", "content": "08:25"}]
    create(api, "chat", messages=[*chat, assistant([THOUGHT]), {"role": "custom", "content": "x"}])
    graph = [langchain("human", "Hi"), langchain("ai", content, tool_calls=calls)]
    create(api, "graph", messages=[*graph, langchain("tool", "08:25", tool_call_id="c1")])
    hello = said("user", {"type": "input_text", "text": "Hi"})
    expected = [hello, spoken("Looking"), call("c1"), call("c2"), result("c1")]
    assert bare(listed(sdk, "chat")) == bare(listed(sdk, "graph")) == expected


def test_media_refusals_and_legacy_calls_take_the_responses_form(sdk, api):
    media = [
        {"type": "image_url", "image_url": {"url": "u", "detail": "low"}},
        {"type": "image", "base64": "AA", "mime_type": "image/png"},
        {"type": "file", "file": {"file_id": "f", "filename": "a.pdf"}},
    ]
    legacy = entry(assistant(None) | {"function_call": {"name": "find_train", "arguments": "{}"}}, id="m")
    answer = {"role": "function", "content": "08:25"}
    create(api, "s", messages=[user(media), assistant(None) | {"refusal": "No"}, legacy, answer])
    assert bare(listed(sdk, "s")) == [
        said(
            "user",
            {"type": "input_image", "image_url": "u", "detail": "low"},
            {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "auto"},
            {"type": "input_file", "file_id": "f", "filename": "a.pdf"},
        ),
        said("assistant", {"type": "refusal", "refusal": "No"}),
        call("call_m"),
        result("call_m"),
    ]


def test_deleting_one_item_of_an_entry_keeps_its_id_its_time_and_its_other_items(sdk, api):
    create(api, "s", messages=[calling("Looking", "c1", "c2")])
    [before], (text, first, second) = entries(api, "s"), listed(sdk, "s")
    for item in (first, text):
        sdk.conversations.items.delete(item["id"], conversation_id="s")
    [after] = entries(api, "s")
    assert after == before | {"message": assistant(None) | {"tool_calls": [tool_call("c2") | {"index": 1}]}}
    assert (listed(sdk, "s"), session(api, "s")["preview"]) == ([second], "")
    add(api, "s", second, first)
    assert listed(sdk, "s") == [second, first]


def test_langchain_entry_is_deleted_whole_or_not_at_all(sdk, api):
    create(api, "s", messages=[langchain("human", "Hi"), langchain("ai", "On it", tool_calls=[{"id": "c"}])])
    hello, *rest = listed(sdk, "s")
    with pytest.raises(openai.ConflictError, match="Delete the whole message"):
        sdk.conversations.items.delete(rest[1]["id"], conversation_id="s")
    sdk.conversations.items.delete(hello["id"], conversation_id="s")
    assert listed(sdk, "s") == rest


@pytest.mark.parametrize("order", ["asc", "desc"])
@pytest.mark.parametrize("limit", [1, 3])
def test_pager_neither_skips_nor_repeats_while_items_are_deleted(server, sdk, api, order, limit):
    rng = random.Random(f"{order}{limit}")
    kinds = [
        [user("Hi")],
        [calling("Looking", "a", "b", "c")],
        [calling(None, "same", "same", "same")],
        [{"role": "custom"}] * 7,
        as_entries(reasoning()),
    ]
    create(api, "s", messages=[message for kind in rng.sample(kinds * 2, 10) for message in kind])
    everything, seen, kept = listed(sdk, "s", order, limit=100), [], []
    for item in sdk.conversations.items.list("s", order=order, limit=limit):
        seen.append(item.to_dict())
        assert body(api.get(f"{items_path('s')}/{item.id}")) == seen[-1]
        if rng.random() < 0.6:
            sdk.conversations.items.delete(item.id, conversation_id="s")
        else:
            kept.append(seen[-1])
    assert seen == everything and len(set(ids(seen))) == 18
    assert listed(sdk, "s", order) == kept
    assert on_store(server.store, problems) == []


def test_any_part_that_the_native_api_takes_can_be_listed_and_deleted(sdk, api):
    rng = random.Random(3)
    junk = [None, True, 10**30, "", "x", [], [None], {}, {"url": 5}, {"url": "u"}]
    kinds = ["text", "image_url", "image", "file", "refusal", "input_audio", "other"]
    names = [*kinds, "url", "base64", "file_id", "detail"]
    create(api, "s")
    for role in ["user", "assistant", "function"] * 25:
        parts = [{"type": rng.choice(kinds)} | {name: rng.choice(junk) for name in rng.sample(names, 5)}, "bare"]
        calls = [tool_call("c") | {"index": rng.choice([*junk, 0, 7, -1])} for _ in range(2)]
        append(api, "s", {"role": role, "content": parts, "refusal": rng.choice(junk), "tool_calls": calls})
    found = [item.id for item in sdk.conversations.items.list("s", limit=100)]
    assert len(set(found)) == 125
    for item_id in found[::4]:
        body(api.delete(f"{items_path('s')}/{item_id}"))
    remaining = [item.id for item in sdk.conversations.items.list("s", limit=100)]
    assert remaining == [item_id for item_id in found if item_id not in found[::4]]
