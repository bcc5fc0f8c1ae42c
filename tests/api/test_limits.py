"""Each limit, at it and just past it."""

import contextlib
import http.client
import json

import pytest

from tests.support.api import body, create, entry, refusal, session, session_path, user

MIB = 2**20
CALL = {"id": "c", "function": {"name": "find"}}
MESSAGES = session_path("s", "/messages")
# One route with a body from each API.
ROUTES = [
    ("PATCH", "/v1/sessions/s"),
    ("PATCH", "/chat-history/sessions/s"),
    ("PUT", "/api/chat/{number}/rename"),
    ("POST", "/history"),
]


@pytest.fixture(autouse=True)
def chat(api):
    yield create(api, "s")
    api.delete(session_path("s"))


def pairs(count):
    return {str(n): "v" for n in range(count)}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def padded(value, field, size):
    """`value` with `field` filled so that its compact JSON has `size` bytes."""
    return value | {field: "x" * (size - len(json.dumps(value | {field: ""}, separators=(",", ":"))))}


def appending(message):
    return {"messages": [message]}


LIMITS = {
    "session id": ("POST", "/v1/sessions", 256, lambda n: {"id": "🚆" * n}),
    "project": ("POST", "/v1/sessions", 256, lambda n: {"project": "🚆" * n}),
    "entry id": ("POST", MESSAGES, 256, lambda n: appending(entry(user("x"), id="🚆" * n))),
    "thread id": ("POST", "/history", 256, lambda n: {"thread_id": "x" * n}),
    "new title": ("POST", "/v1/sessions", 512, lambda n: {"title": "🚆" * n}),
    "fork title": ("POST", "/v1/sessions/s/fork", 512, lambda n: {"title": "🚆" * n}),
    **{f"title at {route[1]}": (*route, 512, lambda n: {"title": "🚆" * n}) for route in ROUTES[:3]},
    "session pairs": ("PATCH", "/v1/sessions/s", 16, lambda n: {"metadata": pairs(n)}),
    "session key": ("POST", "/v1/sessions", 64, lambda n: {"metadata": {"é" * n: "v"}}),
    "session value": ("POST", "/v1/sessions", 512, lambda n: {"metadata": {"k": "é" * n}}),
    "entry pairs": ("POST", MESSAGES, 16, lambda n: appending(entry(user("x"), metadata=pairs(n)))),
    "entry key": ("POST", MESSAGES, 64, lambda n: appending(entry(user("x"), metadata={"é" * n: "v"}))),
    "entry value": ("POST", MESSAGES, 512, lambda n: appending(entry(user("x"), metadata={"k": "é" * n}))),
    "appended messages": ("POST", MESSAGES, 1000, lambda n: {"messages": [user("x")] * n}),
    "first messages": ("POST", "/v1/sessions", 1000, lambda n: {"messages": [user("x")] * n}),
    "parts": ("POST", MESSAGES, 10_000, lambda n: appending(user([{"type": "text", "text": "x"}] * n))),
    "calls": ("POST", MESSAGES, 10_000, lambda n: appending({"role": "assistant", "tool_calls": [CALL] * n})),
    "values": ("POST", MESSAGES, 10**6, lambda n: appending(user('",[{' * 9) | {"numbers": [0] * (n - 3)})),
    "message depth": ("POST", MESSAGES, 128, lambda n: appending(user("x") | {"deep": nested(n - 3)})),
    **{
        f"depth at {route[1]}": (*route, 128, lambda n: {"title": "x", "thread_id": "s", "deep": nested(n - 1)})
        for route in ROUTES[1:]
    },
}


@pytest.mark.parametrize("name", LIMITS)
def test_count_past_its_limit_is_422_and_at_it_is_accepted(api, chat, name):
    method, path, limit, make = LIMITS[name]
    path = path.format(**chat)
    assert f"limit is {limit}" in refusal(api.request(method, path, json=make(limit + 1)), 422)
    assert body(api.get("/v1/sessions"))["data"] == [chat]
    assert api.request(method, path, json=make(limit)).is_success


@pytest.mark.parametrize(
    ("path", "limit", "words", "make"),
    [
        (MESSAGES, 16 * MIB, "16 MiB", lambda size: appending(padded(user(""), "content", size))),
        ("/v1/sessions/s/metrics", 256 * 1024, "256 KiB", lambda size: {"type": "t", "data": padded({}, "k", size)}),
    ],
    ids=["message", "metric"],
)
def test_size_past_its_limit_is_413_and_at_it_is_accepted(api, path, limit, words, make):
    assert words in refusal(api.post(path, json=make(limit + 1)), 413)
    assert body(api.get(path))["data"] == []
    assert api.post(path, json=make(limit)).status_code == 201


def title_body(size, is_chunked):
    content = b'{"title": "Oslo"}'.ljust(size)
    return (content[start : start + MIB] for start in range(0, size, MIB)) if is_chunked else content


@pytest.mark.parametrize("is_chunked", [False, True])
def test_body_of_40_mib_is_accepted(api, is_chunked):
    assert body(api.patch(session_path("s"), content=title_body(40 * MIB, is_chunked)))["title"] == "Oslo"


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_larger_body_is_413(api, chat, method, path, is_chunked):
    response = api.request(method, path.format(**chat), content=title_body(40 * MIB + 1, is_chunked))
    assert "40 MiB" in refusal(response, 413)
    assert session(api, "s") == chat


def test_declared_size_is_refused_before_any_of_the_body_is_sent(server, api):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.request("POST", MESSAGES, headers={**api.headers, "content-length": str(40 * MIB + 1)})
        assert connection.getresponse().status == 413


def test_million_open_brackets_are_refused_as_too_deep(api):
    assert "128" in refusal(api.post(MESSAGES, content=b'{"messages":' + b"[" * 1_000_000), 422)
