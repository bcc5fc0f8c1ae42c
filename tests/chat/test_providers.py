"""Each provider's profile, against a scripted model that refuses what the real one is known to."""

import asyncio
import contextlib
import re

import openai
import pytest

from chatkeep.chat.profiles import provider_at
from chatkeep.chat.provider import Answer, Provider
from chatkeep.chat.settings import ChatSettings
from chatkeep.model.errors import ModelError
from tests.chat.support import call_delta, result
from tests.support.api import assistant, create, entries, tool_call, user
from tests.support.model import DROP, KEY, USAGE, ScriptedModel, busy
from tests.support.servers import Server

# From another provider, and ending in a question that got no answer.
HISTORY = [
    user("Go"),
    assistant(None) | {"tool_calls": [tool_call("call_1"), tool_call("call_2")], "reasoning_content": "Hm"},
    result("call_1"),
    result("call_2"),
    assistant(None) | {"tool_calls": [tool_call("call_3")]},
    result("call_3"),
    user("Well?"),
]


def calling(request):
    return [message for message in request["messages"] if "tool_calls" in message]


def strict_template(request, _):
    roles = "".join(message["role"][0] for message in request["messages"])
    return not re.fullmatch("s?u(at+|au)*", roles) and "Conversation roles must alternate"


def openai_rules(request, _):
    if "metadata" in request and not request.get("store"):
        return "The 'metadata' parameter is only allowed when 'store' is enabled."
    return "max_tokens" in request and "Unsupported parameter: 'max_tokens'"


def azure(request, headers):
    return (
        "Access denied" if (headers["api-key"], headers["authorization"]) != (KEY, None) else openai_rules(request, 0)
    )


def no_reasoning_content(request, _):
    return any("reasoning_content" in one for one in request["messages"]) and "'reasoning_content' is unsupported"


def mistral(request, _):
    ids = [call["id"] for message in calling(request) for call in message["tool_calls"]]
    if not all(re.fullmatch("[a-zA-Z0-9]{9}", one) for one in ids):
        return "Tool call id must be a-z, A-Z, 0-9, with a length of 9."
    if len(set(ids)) < len(ids) or ids != [one["tool_call_id"] for one in request["messages"] if one["role"] == "tool"]:
        return "Not the same number of function calls and responses"
    if "stream_options" in request:
        return "Extra inputs are not permitted"
    return no_reasoning_content(request, _) or strict_template(request, _)


def deepseek(request, _):
    return any("reasoning_content" not in one for one in calling(request)) and "reasoning_content must be passed back"


def kimi(request, _):
    return any(not one.get("reasoning_content") for one in calling(request)) and "reasoning_content is missing"


@contextlib.contextmanager
def chatting(store, model, *options):
    with model, Server(store, *options, env=model.environment) as server:
        api = server.as_user()
        headers = {"x-on-behalf-of": api.headers["x-on-behalf-of"], "x-session-id": "s"}
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.service_key, default_headers=headers) as sdk:
            yield api, sdk.chat.completions.create


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("generic", strict_template),
        ("openai", openai_rules),
        ("azure", azure),
        ("mistral", mistral),
        ("deepseek", deepseek),
        ("kimi", kimi),
        ("groq", no_reasoning_content),
        ("cerebras", no_reasoning_content),
    ],
)
def test_a_tool_loop_is_taken_with_a_stable_prefix_and_the_history_unchanged(sqlite_store, name, rules):
    model = ScriptedModel(rules)
    model.will({"reasoning_content": "So"}, call_delta(0, "{}", "abcDEF123", "find_train"))
    with chatting(sqlite_store, model, "--model-provider", name) as (api, ask):
        create(api, "s", messages=HISTORY)
        ask(model="", messages=[user("Hello?")], metadata={"a": "b"})
        assert ask(model="", messages=[result("abcDEF123")]).choices[0].message.content == "Hello"
        assert [one["message"] for one in entries(api, "s")][: len(HISTORY)] == HISTORY
    first, second = (request["messages"] for request in model.requests)
    assert second[:-2] == first and second[-1] == result("abcDEF123")
    assert (user("Well?") in first) == (name in ("openai", "azure"))


@pytest.mark.parametrize("path", ["{model}", "small/chat/completions"])
def test_azure_is_known_by_its_url_and_is_sent_metadata_with_store(sqlite_store, path):
    model = ScriptedModel(azure, "/v1/deployments/small/chat/completions?api-version=2024-10-21")
    url = f"{model.url}/deployments/{path}?api-version=2024-10-21"
    with chatting(sqlite_store, model, "--model-url", url) as (_, ask):
        ask(model="", messages=[user("Hi")], metadata={"a": "b"}, store=True)
        ask(model="", messages=[user("Hi")], store=True)
    assert [(one.get("metadata"), one.get("store")) for one in model.requests] == [({"a": "b"}, True), (None, None)]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://shop.openai.azure.com/openai/v1/", "openai"),
        ("https://shop.openai.azure.com/openai/deployments/small?api-version=2024-10-21", "azure"),
        ("https://API.Mistral.ai:443/v1", "mistral"),
        ("https://api.deepseek.com", "deepseek"),
        ("https://api.moonshot.cn/v1", "kimi"),
        ("https://api.groq.com/openai/v1", "groq"),
        ("https://notmistral.ai/v1", "generic"),
        ("http://127.0.0.1:8080/api.openai.com", "generic"),
    ],
)
def test_the_url_tells_the_provider(url, name):
    assert provider_at(url) == name


async def complete(model, **settings):
    provider = Provider(ChatSettings(model_url=model.url, model="small", **settings))
    try:
        return await provider.complete([user("Name it")], 20)
    finally:
        await provider.close()


def test_a_completion_outside_a_session_follows_the_profile_retries_and_leaves_out_reasoning(model):
    model.will(busy(503))
    model.will({"reasoning_content": "Hm"}, "A ", {"content": [{"type": "text", "text": "trip"}]})
    assert asyncio.run(complete(model, model_provider="openai")) == Answer("A trip", "stop", USAGE)
    sent = {"model": "small", "messages": [user("Name it")], "max_completion_tokens": 20}
    assert model.requests == [sent | {"stream": True, "stream_options": {"include_usage": True}}] * 2


@pytest.mark.parametrize("steps", [[busy(429, "60")], ["A", DROP], [{"content": 5}]])
def test_a_completion_that_fails_raises(model, steps):
    model.will(*steps)
    with pytest.raises(ModelError):
        asyncio.run(complete(model))
