"""Time to first token through Chatkeep, beside the same call made directly and beside a durable append."""

import contextlib
import http.client
import json
import statistics
import time

from benchmarks.messages import message_text
from benchmarks.reporting import table, verdict
from tests.support.api import assistant, create, entries, session, texts, user
from tests.support.model import Stall

_MOST_APPENDS = 3
_WARM_UP_TURNS = 5


def measure(server, model, turns, history):
    """The three kinds take turns, so that a busy moment slows them alike."""
    api = server.as_user("timed")
    earlier = [(assistant if at % 2 else user)(message_text(at)) for at in range(history)]
    question = user(message_text(history))
    signed = {"authorization": f"Bearer {server.service_key}", "x-on-behalf-of": "timed"}
    create(api, "appends")
    seconds = {"direct": [], "through": [], "append": []}
    with _connect(server.port) as ours, _connect(model.server_port) as direct:
        for name in map(str, range(_WARM_UP_TURNS + turns)):
            create(api, name, messages=earlier)
            request = {"model": "small", "stream": True, "messages": [question]}
            seconds["through"].append(_first_token(ours, model, request, signed | {"x-session-id": name}))
            assert texts(entries(api, name))[history:] == [question["content"], "First second"]
            sent = model.requests.pop()
            assert sent["messages"][-1] == question and len(sent["messages"]) > min(history, 10)
            seconds["direct"].append(_first_token(direct, model, sent, {}))
            seconds["append"].append(_append(ours, question, signed))
    assert session(api, "appends")["message_count"] == _WARM_UP_TURNS + turns
    ms = {kind: statistics.median(timed[_WARM_UP_TURNS:]) * 1000 for kind, timed in seconds.items()}
    ratio = (ms["through"] - ms["direct"]) / ms["append"]
    return table(
        ["First token, direct", "Through Chatkeep", "One durable append", "Added, in appends", "Target"],
        [
            [
                *(f"{median:.2f} ms" for median in ms.values()),
                f"{ratio:.2f}",
                f"{_MOST_APPENDS}: {verdict(ratio <= _MOST_APPENDS)}",
            ]
        ],
    )


def _connect(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60))


def _first_token(connection, model, request, headers):
    model.will("First", stall := Stall(), " second")  # As with a real model, the rest comes later.
    encoded, started = json.dumps(request).encode(), time.perf_counter()
    connection.request("POST", "/v1/chat/completions", encoded, headers)
    response = connection.getresponse()
    assert response.status == 200 and any(b'"First"' in line for line in response)
    elapsed = time.perf_counter() - started
    stall.released.set()
    assert response.read().endswith(b"data: [DONE]\n\n")
    return elapsed


def _append(connection, message, headers):
    encoded, started = json.dumps({"messages": [message]}).encode(), time.perf_counter()
    connection.request("POST", "/v1/sessions/appends/messages", encoded, headers)
    response = connection.getresponse()
    assert response.read() and response.status == 201
    return time.perf_counter() - started
