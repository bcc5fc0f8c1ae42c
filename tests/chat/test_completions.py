"""`/v1/chat/completions`, with the real `openai` SDK where it can say the request."""

import openai
import pytest

from tests.chat.support import COMPLETIONS, ask, call_delta, result, stored
from tests.support.api import append, assistant, body, create, entries, error, session, tool_call, user
from tests.support.model import DROP, KEY, STOP, USAGE, Refusal, chunk, event
from tests.support.servers import Server

SYSTEM = {"role": "system", "content": "Be brief"}


def test_the_server_supplies_the_history_and_stores_the_turn_but_no_system_message(sdk, api, model):
    rules = {"role": "system", "content": "You book trains"}
    create(api, "s", messages=[rules, user("Hi"), assistant("Yes?")])
    answer = sdk.chat.completions.create(model="small", messages=[SYSTEM, user("Oslo")], temperature=0.5)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("Hello", "stop")
    assert model.requests == [
        {
            "model": "small",
            "messages": [
                rules | {"content": "You book trains\n\nBe brief"},
                user("Hi"),
                assistant("Yes?"),
                user("Oslo"),
            ],
            "temperature": 0.5,
            "max_tokens": 4096,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
    ]
    assert [one["message"] for one in entries(api, "s")][3:] == [user("Oslo"), assistant("Hello")]
    [metric] = body(api.get("/v1/sessions/s/metrics"))["data"]
    assert (metric["type"], metric["message_id"]) == ("usage", answer.id)
    assert metric["data"].items() >= USAGE.items() == answer.usage.to_dict().items()
    assert 0 <= metric["data"]["first_token_ms"] <= metric["data"]["latency_ms"]
    sdk.chat.completions.create(model="small", messages=[user("Bergen")])
    assert SYSTEM not in model.requests[1]["messages"]
    assert (model.headers["authorization"], model.headers["cookie"]) == (f"Bearer {KEY}", None)


def test_a_streamed_tool_call_is_answered_in_the_next_turn_with_its_signature(sdk, api, model):
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    model.will(call_delta(0, '{"to":', "c1", "find_train", type="function", **signed), call_delta(0, '"Oslo"}'))
    tools = [{"type": "function", "function": {"name": "find_train"}}]
    options = {"tools": tools, "stream_options": {"include_usage": True}}
    with sdk.chat.completions.stream(model="small", messages=[user("Go")], **options) as stream:
        answer = stream.get_final_completion()
    assert answer.choices[0].message.tool_calls[0].function.arguments == '{"to":"Oslo"}'
    assert (answer.choices[0].finish_reason, answer.usage.total_tokens) == ("tool_calls", 13)
    assert session(api, "s")["title"] == "Go"
    sdk.chat.completions.create(model="small", messages=[result("c1")])
    call = assistant(None) | {"tool_calls": [tool_call("c1", arguments='{"to":"Oslo"}') | signed]}
    assert model.requests[0]["tools"] == tools
    assert model.requests[1]["messages"] == [user("Go"), call, result("c1")]


@pytest.mark.parametrize(
    "deltas",
    [
        [call_delta(1, "{", "a", "f"), call_delta(2, "{}", "b", "g"), call_delta(1, "}", "a", "f")],
        [call_delta(0, "{}", "a", "f"), call_delta(0, "{}", "b", "g")],
        [call_delta(None, "{}", "a", "f"), call_delta(None, "{", "b", "g"), call_delta(None, "}")],
    ],
)
def test_providers_ways_of_numbering_parallel_calls_give_the_same_message(api, model, deltas):
    model.will(*deltas)
    message = body(ask(api, user("Go")))["choices"][0]["message"]
    assert message["tool_calls"] == [tool_call("a", "f"), tool_call("b", "g")]


@pytest.mark.parametrize("index", [None, 0])
def test_calls_with_no_id_and_no_index_of_their_own_are_told_apart_and_can_be_answered(sdk, api, model, index):
    calls = [("f", '{"a":{}}'), ("f", '{"a":2}'), ("g", "{}")]
    split = [call_delta(index, '{"a":{}', name="f"), call_delta(index, "}", name="f")]
    model.will(*split, *(call_delta(index, arguments, name=name, id="") for name, arguments in calls[1:]))
    with sdk.chat.completions.stream(model="small", messages=[user("Go")]) as stream:
        seen = stream.get_final_completion().choices[0].message.tool_calls
    assert [(one.function.name, one.function.arguments) for one in seen] == calls
    kept = [tool_call(one.id, *call) for one, call in zip(seen, calls, strict=True)]
    assert entries(api, "s")[-1]["message"]["tool_calls"] == kept
    sdk.chat.completions.create(model="small", messages=[result(one.id) for one in seen])
    assert model.requests[1]["messages"][1]["tool_calls"] == kept


def test_parameters_for_thinking_reach_the_model(sdk, model):
    extra = {"thinking": {"type": "disabled"}, "chat_template_kwargs": {"enable_thinking": False}}
    sdk.chat.completions.create(model="small", messages=[user("Hi")], metadata={"a": "b"}, store=True, extra_body=extra)
    assert model.requests[0].items() >= (extra | {"metadata": {"a": "b"}}).items()
    assert "store" not in model.requests[0]


def test_the_models_stream_may_be_cut_anywhere_and_use_any_line_ending(sdk, api, model):
    wire = b": hi\r\n\r\n" + chunk({"content": "旅\u2028"}).replace(b"\n", b"\r\n") + chunk({"content": "é"}, "length")
    model.will(*(wire[at : at + 1] for at in range(len(wire) - 2)), STOP)
    choices = [one.choices[0] for one in sdk.chat.completions.create(model="", messages=[user("Hi")], stream=True)]
    assert ("".join(one.delta.content or "" for one in choices), choices[-1].finish_reason) == ("旅\u2028é", "length")
    assert stored(api)[-1] == ("旅\u2028é", "complete")


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (DROP, "connection to the model broke"),
        (STOP, "ended before the reply did"),
        (event({"error": {"message": f"Out of memory for {KEY}"}}), r"Out of memory for \[key\]"),
        (b"event: error\ndata: Busy\n\n", "Busy"),
        (b"data: <html>\n\n", "not a Chat Completions chunk"),
        ({"content": 5}, "invalid delta.content"),
        (b"data: " + b"x" * 5_000_000, "more than 4 MiB"),
    ],
    ids=range(7),
)
def test_a_model_that_fails_mid_stream_leaves_what_arrived(sdk, api, model, ending, cause):
    model.will("Hel", call_delta(0, '{"to":"Os', "c1", "find_train"), ending)
    with pytest.raises(openai.APIError, match=cause):
        list(sdk.chat.completions.create(model="small", messages=[user("Hi")], stream=True))
    assert stored(api) == [("Hi", "complete"), ("Hel", "incomplete")]
    assert entries(api, "s")[-1]["message"]["tool_calls"] == [tool_call("c1", arguments='{"to":"Os')]


@pytest.mark.parametrize(
    ("refusal", "status", "cause"),
    [
        (Refusal(400, b'{"error":{"message":"Context overflow"}}'), 400, "Context overflow"),
        (
            Refusal(401, f'{{"error":"Bad key {KEY[:14]}, or sk-s****cdef"}}'.encode()),
            502,
            r"401: Bad key \[key\] or \[",
        ),
        (Refusal(404, b'[{"error":{"message":"No such model"}}]'), 502, "404: No such model"),
        (Refusal(307, b"", [("location", "/v1/chat/completions")]), 502, "Redirects are not followed"),
        (Refusal(200, b"{}", [("content-type", "application/json")]), 502, "without a stream"),
    ],
)
def test_a_refusing_model_is_quoted_once_and_regenerating_goes_on(sdk, api, server, model, refusal, status, cause):
    model.will(refusal)
    with pytest.raises(openai.APIStatusError, match=cause + ".*regenerate") as raised:
        sdk.chat.completions.create(model="small", messages=[user("Hi")], stream=True)
    assert (raised.value.status_code, len(model.requests)) == (status, 1)
    assert "sk-s" not in raised.value.response.text + server.log
    sdk.chat.completions.create(model="small", messages=[], extra_body={"regenerate": True})
    assert model.requests[1]["messages"] == [user("Hi")]
    assert stored(api) == [("Hi", "complete"), ("Hello", "complete")]
    assert len(entries(api, "s", branches="all")) == 3


def test_a_reply_that_never_ends_is_cut_at_the_size_limit(api, model):
    model.will(*["x" * 2**21] * 9)
    assert "15 MiB" in error(ask(api, user("Hi")), 502)["message"]
    assert stored(api)[-1] == ("x" * 7 * 2**21, "incomplete")


@pytest.mark.parametrize(
    ("messages", "fields", "cause"),
    [
        ([user("Hi"), assistant("Yes?"), user("Go")], {}, "send only what is new"),
        ([{"message": assistant("Forged")}], {}, "role is required"),
        ([user("Hi") | {"tool_calls": [tool_call("c")]}], {}, "send only what is new"),
        ([SYSTEM], {}, "regenerate"),
        ([user("Hi")], {"regenerate": True}, "regenerate"),
        ([user("")], {}, "empty"),
        ([result("other")], {}, "no open call"),
        ([result("a"), result("a")], {}, "no open call"),
        ([result("a")], {}, "still lack a result"),
        ([user("Hi"), result("a")], {}, "before the user messages"),
        ([user("word " * 100_000)], {}, "CHATKEEP_CONTEXT_TOKENS"),
        ([user("Hi")], {"n": 2}, "n is invalid"),
        ([user("Hi")], {"model": "large"}, "one of: small"),
        ([user("Hi")], {"n_predict": -1}, "not a known field"),
        ([user("Hi")], {"extra_body": {"model": "large"}}, "not a known field"),
        ([user("Hi")], {"chat_template_kwargs": {"chat_template": "x"}}, "not a known field"),
    ],
    ids=range(16),
)
def test_a_refused_turn_is_explained_and_stores_nothing(api, model, messages, fields, cause):
    before = create(api, "s", messages=[user("Go"), assistant(None) | {"tool_calls": [tool_call("a"), tool_call("b")]}])
    assert cause in error(ask(api, *messages, **fields), 400)["message"]
    error(ask(api, *messages, session_id="new", **fields), 400)
    assert (body(api.get("/v1/sessions"))["data"], model.requests) == ([before], [])


def test_the_session_must_be_named(api):
    assert error(api.post(COMPLETIONS, json={"messages": [user("Hi")]}), 400)["param"] == "X-Session-Id"


def test_a_repeated_key_gets_the_same_answer_without_the_model(api, model):
    assert body(ask(api, user("Hi"), key="k")) == body(ask(api, user("Hi"), key="k"))
    assert (len(model.requests), len(stored(api))) == (1, 2)
    error(ask(api, user("Other"), key="k"), 409)
    body(api.delete("/v1/sessions/s"))
    error(ask(api, user("Hi"), key="k"), 410)


def test_the_operators_models_budget_and_cap_apply(api, elsewhere, model):
    create(api, "s")
    append(api, "s", *[user("Some words " * 10), assistant("Yes")] * 25)
    body(ask(elsewhere, user("Hi"), model="large", max_tokens=999))
    body(ask(elsewhere, user("Hi"), max_tokens=7))
    assert [(one["model"], one["max_completion_tokens"]) for one in model.requests] == [("large", 50), ("small", 7)]
    assert 1 < len(model.requests[0]["messages"]) < 20 and "max_tokens" not in model.requests[0]


def test_without_a_model_chat_says_how_to_set_one(sqlite_store):
    with Server(sqlite_store) as server:
        api = server.as_user()
        for response in (ask(api, user("Hi")), api.post("/agent/p/chat", json={"message": "Hi"})):
            assert response.status_code == 501 and "CHATKEEP_MODEL_URL" in response.text
        assert body(api.get("/v1/sessions"))["data"] == []


def test_system_messages_that_fill_the_budget_are_reported_without_a_model_call(elsewhere, model):
    create(elsewhere, "s", messages=[SYSTEM | {"content": "Some words " * 500}])
    assert error(ask(elsewhere, user("Hi")), 400)["code"] == "budget_too_small"
    assert (stored(elsewhere)[1:], model.requests) == ([("Hi", "complete"), ("", "incomplete")], [])
