"""Asking a busy model again, and what a reply keeps of why it ended."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import openai
import pytest

from chatkeep.chat.failures import refusal
from chatkeep.chat.retries import Retries, retry_after
from tests.chat.support import ask, facts, stored
from tests.support.api import body, error, user
from tests.support.model import KEY, STOP, Refusal, busy, chunk, event
from tests.support.servers import Server
from tests.support.stores import wait_until

FAILED_UPSTREAM = event({"error": {"code": 502, "message": "Busy"}})


def test_a_model_is_asked_again_until_its_first_token(sdk, api, model):
    model.will(busy(429))
    model.will({"role": "assistant", "content": ""}, FAILED_UPSTREAM)
    chunks = sdk.chat.completions.create(model="small", messages=[user("Hi")], stream=True)
    assert "".join(one.choices[0].delta.content or "" for one in chunks) == "Hello"
    assert model.requests == model.requests[:1] * 3
    assert stored(api) == [("Hi", "complete"), ("Hello", "complete")] and "error" not in facts(api)


@pytest.mark.parametrize("first", ["Hel", {"reasoning": "Hm"}])
def test_a_model_is_not_asked_again_after_its_first_token(api, model, first):
    model.will(first, FAILED_UPSTREAM)
    error(ask(api, user("Hi")), 502)
    assert (len(model.requests), facts(api)["error"]["model_status"]) == (1, 502)


@pytest.mark.parametrize(("waits", "advised"), [(["0", "0", "1.5"], "2"), (["21"], "21")])
def test_a_lasting_429_reaches_the_sdk_which_does_not_send_the_messages_again(sdk, api, model, waits, advised):
    for wait in waits:
        model.will(busy(429, wait))
    with pytest.raises(openai.RateLimitError, match=r"429: Busy.*regenerate") as raised:
        sdk.chat.completions.create(model="small", messages=[user("Hi")], stream=True)
    assert (raised.value.code, raised.value.response.headers["retry-after"]) == ("model_rate_limited", advised)
    assert (len(model.requests), stored(api)) == (len(waits), [("Hi", "complete"), ("", "incomplete")])
    assert (facts(api)["finish_reason"], facts(api)["error"]["code"]) == ("error", "model_rate_limited")
    sdk.chat.completions.create(model="small", messages=[], extra_body={"regenerate": True})
    assert stored(api) == [("Hi", "complete"), ("Hello", "complete")]


def test_a_lasting_429_reaches_the_agent_dialect(api, model):
    model.will(busy(429, "60"))
    answer = api.post("/agent/p/chat", json={"message": "Hi"})
    assert (body(answer, 429)["status"], answer.headers["retry-after"]) == ("error", "60")


def test_a_cancel_ends_the_wait_for_another_attempt(api, model):
    model.will(busy(503, "20"))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, api, user("Hi"))
        wait_until(lambda: model.requests)
        body(api.post("/v1/sessions/s/cancel"))
    assert error(answer.result(), 409)["code"] == "reply_ended"
    assert (len(model.requests), facts(api)["finish_reason"]) == (1, "cancelled")


def test_shutdown_ends_the_wait_for_another_attempt(sqlite_store, model):
    model.will(busy(503, "20"))
    with Server(sqlite_store, "--shutdown-timeout", 2, env=model.environment) as server, ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, server.as_user(), user("Hi"))
        wait_until(lambda: model.requests)
        server.process.terminate()
        assert (error(answer.result(), 503)["code"], len(model.requests)) == ("turn_interrupted", 1)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "3"}, 3),
        ({"retry-after": "3", "retry-after-ms": "2500"}, 2.5),
        ({"retry-after": formatdate(1007, usegmt=True)}, 7),
        ({"retry-after": formatdate(900, usegmt=True)}, 0),
        *(({"retry-after": value}, None) for value in ("-1", "nan", "9" * 400, "1 Jan 99999999999 0:0 GMT", "")),
    ],
)
def test_retry_after_is_read_in_each_of_its_forms(monkeypatch, headers, seconds):
    monkeypatch.setattr(time, "time", lambda: 1000)
    assert retry_after(headers) == seconds


@pytest.mark.parametrize(
    ("status", "asked", "pauses"),
    [(429, 3, [3, 3, None]), (503, 15, [15, None]), (401, 0, [None]), (500, None, [0.5, 1, None])],
)
def test_pauses_are_the_models_own_within_a_bound(monkeypatch, status, asked, pauses):
    monkeypatch.setattr(random, "uniform", max)
    retries = Retries()
    assert [retries.pause_after(refusal(status, b"", "", asked)) for _ in pauses] == pauses


def test_a_failures_cause_is_kept_without_the_key_and_is_told_to_a_repeat(api, server, model):
    model.will(Refusal(400, json.dumps({"error": {"code": "content_filter", "message": f"zqNo for {KEY}"}}).encode()))
    error(ask(api, user("Hi"), key="k"), 400)
    said = "The model answered 400: zqNo for [key]."
    cause = {"code": "model_refused", "message": said, "model_status": 400, "model_code": "content_filter"}
    assert facts(api) == {"model": "small", "finish_reason": "error", "error": cause}
    assert said in error(ask(api, user("Hi"), key="k"), 409)["message"]
    assert "zqNo" not in server.log


@pytest.mark.parametrize(
    ("steps", "reason", "by_reasoning"),
    [
        (["Hel"], "content_filter", None),
        ([{"reasoning": "Hm"}, "Hel"], "length", None),
        ([], "length", None),
        ([{"reasoning": "Hm"}], "stop", None),
        ([{"reasoning": "Hm"}, "\n"], "length", True),
        ([event({"usage": {"completion_tokens_details": {"reasoning_tokens": 9}}})], "length", True),
    ],
)
def test_a_filter_the_cap_and_reasoning_that_used_it_up_are_told_apart(api, model, steps, reason, by_reasoning):
    model.will(*steps, chunk({}, reason), STOP)
    assert body(ask(api, user("Hi")))["choices"][0]["finish_reason"] == reason
    assert (facts(api)["finish_reason"], facts(api).get("reasoning_used_cap")) == (reason, by_reasoning)
