"""Whatever a model sends, its turn ends as a reply or as a model's error, and the session can go on."""

import json

import pytest

from tests.chat.support import ask, call_delta, stored
from tests.fuzz.mutating import chances, mutate_bytes, mutate_json
from tests.support.api import body, session_path, user
from tests.support.model import STOP, USAGE

DELTAS = [
    {"role": "assistant", "content": "At ", "reasoning_content": "Hm", "refusal": None},
    {
        "content": [{"type": "text", "text": "9:04"}],
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}],
    },
    {"thinking_blocks": [{"type": "thinking", "thinking": "Hm", "signature": ""}]},
    {"thinking_blocks": [{"type": "thinking", "thinking": "", "signature": "x"}]},
    call_delta(0, '{"to":', "c", "find", type="function", extra_content={"signature": "x"}),
    call_delta(0, '"Oslo"}') | {"annotations": [{"type": "url_citation"}]},
    call_delta(0, "{}", name="find"),
]
CHUNKS = [
    *({"choices": [{"index": 0, "delta": delta, "logprobs": {"content": []}}]} for delta in DELTAS),
    {"choices": [{"delta": {}, "finish_reason": "tool_calls"}], "usage": USAGE},
]


def wire(chunks):
    return b"".join(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks) + b"data: [DONE]\n\n"


def with_odd_values(chance):
    at = chance.randrange(len(CHUNKS))
    return wire([*CHUNKS[:at], mutate_json(CHUNKS[at], chance), *CHUNKS[at + 1 :]])


@pytest.mark.parametrize("damage", [with_odd_values, lambda chance: mutate_bytes(wire(CHUNKS), chance)])
def test_a_damaged_stream(server, scripted_model, damage):
    statuses = set()
    for chance in chances("stream"):
        with server.as_user() as api:
            scripted_model.will(sent := damage(chance), STOP)
            answer = ask(api, user("Hi"))
            statuses.add(answer.status_code)
            assert answer.status_code in (200, 502), (sent, answer.text)
            assert stored(api)[-1][1] == ("complete" if answer.is_success else "incomplete"), sent
            body(api.get(session_path("s", "/context?max_tokens=4000")))
            body(api.get("/chat-history/sessions/s"))
            body(api.get("/v1/conversations/s/items"))
            body(ask(api, user("Again")))
    assert statuses == {200, 502}
