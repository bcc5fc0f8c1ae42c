"""A reply keeps its reasoning only if it calls tools, and then for the model alone."""

import json
import re

import pytest

from tests.chat.support import Reply, ask, call_delta, caught_up, following, result, streaming, wait_for_reply
from tests.support.api import assistant, body, create, entries, session, tool_call, user
from tests.support.model import Stall
from tests.support.stores import all_rows, on_store

CALL = call_delta(0, "{}", "c1", "find_train")
CALLING = assistant(None) | {"tool_calls": [tool_call("c1")]}
ENCRYPTED = {"type": "reasoning.encrypted", "data": "zq6", "index": 0}
REDACTED = {"type": "redacted_thinking", "data": "zq7"}


def detail(index=0, **fields):
    return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": index, **fields}


def block(thinking, signature=""):
    return {"type": "thinking", "thinking": thinking, "signature": signature}


def details(*blocks):
    return [{"reasoning_details": [one]} for one in blocks]


def blocks(*fragments):
    return [{"thinking_blocks": [one]} for one in fragments]


EVERY_FORM = [
    {"reasoning_content": "zq1"},
    {"reasoning": "zq2", "provider_specific_fields": {"reasoning_content": "zq2"}},
    *details(detail(text="zq3"), detail(signature="zq4"), ENCRYPTED),
    {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "zq5"}]}]},
    *blocks(REDACTED, block("zq8", "zq9")),
]


@pytest.mark.parametrize(
    ("deltas", "kept"),
    [
        ([{"reasoning_content": "a"}, {"reasoning_content": "b"}, CALL], {"reasoning_content": "ab"}),
        (
            [{"reasoning_text": "a"}, CALL, {"reasoning_text": "b"}, {"extra_content": {"thought_signature": "s"}}],
            {"reasoning_text": "ab", "extra_content": {"thought_signature": "s"}},
        ),
        (
            [*details(detail(text="a", signature=""), detail(text="b")), CALL, *details(detail(signature="s"))],
            {"reasoning_details": [detail(text="ab", signature="s")]},
        ),
        (
            [*details(detail(text="a"), detail(1, text="b"), detail(signature="s"), ENCRYPTED, ENCRYPTED), CALL],
            {"reasoning_details": [detail(text="a", signature="s"), detail(1, text="b"), ENCRYPTED, ENCRYPTED]},
        ),
        (
            [*blocks(block("a"), block("b"), block("", "s"), block("c"), block("", "t"), REDACTED), CALL],
            {"thinking_blocks": [block("ab", "s"), block("c", "t"), REDACTED]},
        ),
        ([*blocks(block("a"), block("a"), block("aa", "s")), CALL], {"thinking_blocks": [block("aa", "s")]}),
        ([*blocks(block("", "s")), CALL], {"thinking_blocks": [block("", "s")]}),
    ],
    ids=["text", "late text", "late signature", "several details", "blocks", "repeated text", "omitted text"],
)
def test_a_reply_that_calls_tools_goes_back_to_the_model_with_its_reasoning_whole(sdk, api, model, deltas, kept):
    model.will(*deltas)
    list(sdk.chat.completions.create(model="small", messages=[user("Go")], stream=True))
    assert entries(api, "s")[-1]["message"] == CALLING | kept
    sdk.chat.completions.create(model="small", messages=[result("c1")])
    assert model.requests[1]["messages"] == [user("Go"), CALLING | kept, result("c1")]


def test_other_replies_stream_their_reasoning_and_never_store_any(api, server, model):
    signed = {"extra_content": {"google": {"thought_signature": "zq0"}}}
    model.will(*EVERY_FORM, signed, {"content": [{"type": "text", "text": "Yes"}]}, stall := Stall())
    with streaming(api) as events:
        wait_for_reply(api, "Yes", "streaming")
        assert not re.search(r"zq\d", repr(on_store(server.store, all_rows)["reply_chunks"]))  # Tests share the store.
        stall.released.set()
        live = json.dumps(list(events))
    assert all(f"zq{number}" in live for number in range(10))
    assert entries(api, "s")[-1]["message"] == assistant("Yes")


def test_the_agent_dialect_stores_no_reasoning_even_if_the_model_calls_a_tool(api, model):
    model.will(*EVERY_FORM, CALL)
    assert "zq1" in api.post("/agent/p/chat", json={"message": "Go", "session_id": "s"}).text
    assert entries(api, "s")[-1]["message"] == CALLING


def test_stored_reasoning_shows_in_no_answer_event_dialect_search_or_readable_export(api, model):
    create(api, "s")
    model.will(*EVERY_FORM, "Looking", CALL, stall := Stall())
    with following(api) as events, streaming(api) as own:
        seen = [next(events) for _ in range(4)]
        stall.released.set()
        list(own)
        while seen[-1].name != "end":
            seen.append(next(events))
    model.will(*EVERY_FORM, "Looking", CALL)
    shown = [
        repr(seen),
        ask(api, result("c1"), key="k").text,
        ask(api, result("c1"), key="k").text,
        repr(caught_up(api, after=0)),
        api.get("/chat-history/sessions/s").text,
        api.get(f"/api/chat/messages/{session(api, 's')['number']}").text,
        api.post("/history", json={"thread_id": "s"}).text,
        api.get("/v1/conversations/s/items").text,
        api.get("/v1/sessions/s/export?format=markdown").text,
        api.get("/v1/sessions/s/export?format=openai").text,
        api.get("/v1/search?q=Looking").text,
    ]
    for text in shown:
        assert "Looking" in text and "zq" not in text, text
    assert body(api.get("/v1/search?q=zq2"))["data"] == []
    assert entries(api, "s")[-1]["message"]["reasoning"] == "zq2"


def test_a_repeated_streaming_request_gets_the_reply_without_its_reasoning(api, model):
    model.will(*EVERY_FORM, CALL)
    first, second = (ask(api, user("Go"), key="k", stream=True).text for _ in range(2))
    assert "zq1" in first and "zq" not in second and "find_train" in second


def test_a_reply_that_is_streamed_in_has_whole_blocks_which_events_leave_out(api):
    create(api, "s")
    body(Reply(api).write(*blocks(block("a"))).write(*blocks(block("b"), block("", "s")), "Yes").finish())
    assert entries(api, "s")[-1]["message"] == assistant("Yes") | {"thinking_blocks": [block("ab", "s")]}
    assert [event.data["message"] for event in caught_up(api, after=0)] == [assistant("Yes")]
