"""Bad input gets a 4xx in its dialect's shape that names the cause, and stores nothing."""

import base64
import json
import random
import re
from urllib.parse import quote

import msgspec
import pytest

from chatkeep.model.files import NewUpload
from chatkeep.server.routes import all_endpoints
from tests.support.api import (
    OPENAI_PATHS,
    add_metric,
    body,
    create,
    entry,
    error,
    named,
    refusal,
    required_query,
    session,
    session_path,
    user,
)
from tests.support.files import inline, pdf

MESSAGES = session_path("s", "/messages")


def check_refusal(response, status):
    if response.request.url.path.startswith(OPENAI_PATHS):
        found = body(response, status)
        assert {name: set(value) for name, value in found.items()} == {"error": {"message", "type", "param", "code"}}
        assert response.headers["x-should-retry"] == "false"
    else:
        refusal(response, status)


@pytest.mark.parametrize(
    ("message", "param"),
    [
        ("Hi", ""),
        (None, ""),
        ({"content": "Hi"}, ".role"),
        ({"role": "human"}, ".role"),
        (user(5), ".content"),
        (user([5]), ".content[0]"),
        ({"role": "tool", "content": "ok"}, ".tool_call_id"),
        ({"role": "assistant", "tool_calls": [{"id": "c"}]}, ".tool_calls[0].function"),
        ({"role": "assistant", "function_call": {"name": "f", "arguments": {}}}, ".function_call.arguments"),
        (entry(None), ".message"),
        (entry({}), ".message.role"),
        (entry(user("Hi"), runid="r"), ".runid"),
        (entry(user("Hi"), id=".."), ".id"),
        (entry(user("Hi"), run_id="a\0"), ".run_id"),
        (entry(user("Hi"), parent_id="m1"), ".parent_id"),
        (entry(user("Hi"), status="streaming"), ".status"),
        (entry(user("Hi"), metadata={"n": 1}), ".metadata"),
        (entry(user("Hi"), custom_data=[]), ".custom_data"),
        (entry(user("Hi"), step_index=2**63), ".step_index"),
        (entry(user("Hi"), created_at="2025-01-01T00:00:00"), ".created_at"),
        (entry(user("Hi"), created_at="0001-01-01T00:00:00+01:00"), ".created_at"),
    ],
)
def test_one_bad_message_is_named_and_fails_its_whole_request(api, message, param):
    before = create(api, "s")
    for path in (MESSAGES, "/v1/sessions"):
        problem = error(api.post(path, json={"messages": [user("Fine"), message]}), 422)
        assert problem["param"] == f"messages[1]{param}"
        assert problem["message"].startswith("messages[1]")
    assert body(api.get("/v1/sessions"))["data"] == [before]


@pytest.mark.parametrize(
    ("path", "content", "status", "code", "param"),
    [
        (MESSAGES, b"", 400, "invalid_json", None),
        (MESSAGES, b'{"messages": [{"role": "user"}]} x', 400, "invalid_json", None),
        (MESSAGES, b'{"messages": [{"role": "user", "score": NaN}]}', 400, "invalid_json", None),
        (MESSAGES, b"[]", 422, "wrong_type", None),
        (MESSAGES, b"{}", 422, "missing_field", "messages"),
        (MESSAGES, b'{"messages": []}', 422, "invalid_request", "messages"),
        (MESSAGES, b'{"messages": {"role": "user"}}', 422, "wrong_type", "messages"),
        ("/v1/sessions", b'{"id": ""}', 422, "invalid_request", "id"),
        ("/v1/sessions", b'{"id": "."}', 422, "invalid_request", "id"),
        ("/v1/sessions", b'{"id": "a\\u0000"}', 422, "invalid_request", "id"),
        ("/v1/sessions", b'{"id": 5}', 422, "wrong_type", "id"),
        ("/v1/sessions", b'{"title": " "}', 400, "bad_request", "title"),
        ("/v1/sessions", b'{"title": "a\\u0000"}', 422, "invalid_request", "title"),
        ("/v1/sessions", b'{"metadata": {"k": "\\u0000"}}', 422, "invalid_request", "metadata"),
        ("/v1/sessions", b'{"titel": "Oslo"}', 422, "invalid_request", "titel"),
        ("/v1/sessions/s/metrics", b'{"type": "t", "data": 5}', 422, "wrong_type", "data"),
        ("/v1/sessions/a%00/fork", b"", 422, "invalid_request", "session_id"),
        ("/v1/sessions/%ff/fork", b"", 422, "invalid_request", "session_id"),
    ],
)
def test_bad_request_has_a_stable_code(api, path, content, status, code, param):
    before = create(api, "s")
    problem = error(api.post(path, content=content), status)
    assert (problem["code"], problem["param"]) == (code, param)
    assert body(api.get("/v1/sessions"))["data"] == [before]


@pytest.mark.parametrize(
    "path",
    [
        "/none",
        "/v1/none",
        "/v1/sessions/",
        "/chat-history",
        "/chat-history/sessions/a/b",
        "/api/v1/x",
        "/history/x",
        "/api/x",
        "/v1/conversations/a/b",
        "/v1/files/a/b",
    ],
)
def test_unknown_path_is_404_in_its_dialects_shape(api, path):
    check_refusal(api.get(path), 404)


def test_wrong_method_is_405_in_its_dialects_shape_and_names_the_right_ones(api):
    for path in {endpoint.path for endpoint in all_endpoints()}:
        response = api.request("TRACE", re.sub(r"\{\w+\}", "1", path))
        check_refusal(response, 405)
        assert set(response.headers["allow"].split(", ")) == {one.method for one in all_endpoints() if one.path == path}


JUNK = [
    *(None, True, 0, -1, 1.5, 2**63, -(2**63), 10**30, 1e308, [], {}, [[]], [None], {"": ""}, {"a": {"b": 1}}),
    *("", " ", "s", "m1", "null", "\0", "\ud83d", "%", "'", "`", " - at `$.x`", "$1", "旅", "x" * 300, "1e999", "nan"),
    *("9999-12-31T23:59:59.9999999Z", "9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00Z", "2025-02-30T00:00:00Z"),
]


def field_names(kind):
    return getattr(kind, "__struct_fields__", ())


def junk_requests(endpoint, number, rng):
    """Each path value, parameter and body field in turn gets junk, while the rest stays valid."""
    good = number if endpoint.path.startswith("/api/chat/") else "s"
    path = re.sub(r"\{\w+\}", "none", endpoint.path.replace("{session_id}", str(good)))

    def escaped(value):
        return quote(str(value), safe="", errors="surrogatepass")

    if "{" in endpoint.path:
        for value in rng.sample(JUNK, 8):
            yield re.sub(r"\{\w+\}", "x" + escaped(value), endpoint.path), endpoint.example
    for name in field_names(endpoint.query_type):
        for value in rng.sample(JUNK, 10):
            suffix = f"[{escaped(rng.choice(JUNK))}]" if name == "metadata" else ""
            others = "".join(
                f"&{other}={text}" for other, text in required_query(endpoint, "m").items() if other != name
            )
            yield f"{path}?{name}{suffix}={escaped(value)}{others}", endpoint.example
    for name in field_names(endpoint.body_type) if endpoint.body_type is not NewUpload else ():
        for value in rng.sample(JUNK, 10):
            if (name, value) != ("session_id", "s"):  # That is no junk, and would reset the session.
                yield path, endpoint.example | {name: value}


def check_answer(response):
    assert response.status_code < 500, (response.request.url, response.request.content)
    if response.is_error:
        check_refusal(response, response.status_code)


def test_junk_in_any_path_parameter_or_field_is_never_a_500(api):
    number, rng = create(api, "s", messages=named("m1", "m2"))["number"], random.Random(1)
    for endpoint in all_endpoints():
        for url, content in junk_requests(endpoint, number, rng):
            with api.stream(endpoint.method, url, content=json.dumps(content), headers={"x-session-id": "t"}) as answer:
                if answer.is_error or endpoint.returns != "text/event-stream":  # That one need never end.
                    answer.read()
                check_answer(answer)
    assert session(api, "s")["number"] == number


def test_junk_in_any_part_of_an_upload_is_never_a_500(api):
    def form(filename="a.pdf", purpose="user_data", field="purpose", charset="utf-8", boundary="edge"):
        content = (
            f'--edge\r\ncontent-disposition: form-data; name="{field}"\r\n\r\n{purpose}\r\n'
            f'--edge\r\ncontent-disposition: form-data; name="file"; filename="{filename}"\r\n\r\nHi\r\n--edge--\r\n'
        )
        kind = f"multipart/form-data; charset={quote(charset, errors='replace')}; boundary="
        kind += quote(boundary, errors="replace")
        return {"content": content.encode(errors="surrogatepass"), "headers": {"content-type": kind}}

    whole = form()
    for length in range(0, len(whole["content"]) - len("--\r\n"), 7):
        answer = api.post("/v1/files", content=whole["content"][:length], headers=whole["headers"])
        assert answer.is_client_error
        check_answer(answer)
    assert body(api.get("/v1/files"))["data"] == []
    assert body(api.post("/v1/files", **whole))["bytes"] == 2
    for name in ("filename", "purpose", "field", "charset", "boundary"):
        for junk in JUNK:
            check_answer(api.post("/v1/files", **form(**{name: str(junk)})))
    for content in (b"", b"{}"):
        check_refusal(api.post("/v1/files", content=content), 400)


def test_junk_inside_a_message_is_refused_or_shows_in_every_dialect(api):
    number, rng = create(api, "s")["number"], random.Random(2)
    places = [
        *(
            lambda junk, name=name: user("x") | {name: junk}
            for name in ("role", "content", "tool_calls", "function_call")
        ),
        *(lambda junk, name=name: user([{"type": "text", name: junk}]) for name in ("type", "text", "thought")),
        *(
            lambda junk, name=name: entry(user("x"), **{name: junk})
            for name in ("created_at", "step_id", "custom_data")
        ),
        *(
            lambda junk, name=name: user([{"type": "file", "file": inline(pdf("junk"))["file"] | {name: junk}}])
            for name in ("filename", "file_data", "file_id")
        ),
        lambda junk: {"role": "tool", "tool_call_ids": junk},
        lambda junk: {"role": "assistant", "tool_calls": [{"id": "c", "custom": {"name": "n", "input": junk}}]},
    ]
    for place in places:
        for junk in rng.sample(JUNK, 15):
            check_answer(api.post(MESSAGES, content=json.dumps({"messages": [place(junk)]})))
    count = session(api, "s")["message_count"]
    assert len(body(api.post("/history", json={"thread_id": "s"}))["messages"]) == count > 0
    assert len(body(api.get("/chat-history/sessions/s"))["data"]["messages"]) == count
    assert len(body(api.get(f"/api/chat/messages/{number}"))["messages"]) == count


@pytest.mark.parametrize("path", ["/v1/sessions", MESSAGES, session_path("s", "/metrics")])
def test_altered_cursor_is_never_a_500(api, path):
    create(api), create(api, "s", messages=named("m1", "m2", "m3"))
    add_metric(api, "s", "t", {}), add_metric(api, "s", "t", {})
    cursor = body(api.get(path, params={"limit": 1}))["next_cursor"]
    fields = msgspec.msgpack.decode(base64.urlsafe_b64decode(cursor + "=="))
    altered = [cursor[:length] for length in range(0, len(cursor), 3)] + ["旅", "\0"]
    for index in range(len(fields)):
        for value in (None, True, 0, -1, 99_999_999, 2**63 - 1, 2**64 - 1, "\0", "1"):
            packed = msgspec.msgpack.encode([*fields[:index], value, *fields[index + 1 :]])
            altered.append(base64.urlsafe_b64encode(packed).decode())
    for text in altered:
        check_answer(api.get(path, params={"cursor": text}))
