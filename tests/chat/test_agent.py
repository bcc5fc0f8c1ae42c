"""The `/agent` routes, with the real `prometheux-chain` SDK."""

import json
import subprocess
import sys

import pytest

from tests.chat.support import Reply, stored
from tests.support.api import assistant, body, create, refusal, session, user
from tests.support.model import DROP, busy
from tests.support.servers import clean_environment, make_key

# In a process of its own, because the SDK reads its environment once, at import.
PROGRAM = """
import json
import prometheux_chain as px

seen = {"first": list(px.agent_chat("travel", "Find me\\na train")), "second": list(px.agent_chat("travel", "Later"))}
seen |= {"loaded": px.get_session("default"), "reset": px.agent_reset("travel"), "left": px.get_session("default")}
print(json.dumps(seen))
"""


def test_sdk_chats_meets_a_failing_model_and_resets(server, model, tmp_path):
    model.will({"reasoning_content": "Hm", "reasoning": "Hm"}, "The\u2028", "9:04")
    model.will("The 10", DROP)
    key = make_key(server.store, "--user", "prometheux-chat")
    environment = clean_environment(JARVISPY_URL=server.url, PMTX_TOKEN=key, HOME=str(tmp_path))
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert [(one["type"], one["data"]) for one in seen["first"]] == [
        ("metadata", {"project_id": "travel", "model": "small", "context_loaded": False}),
        ("reasoning", {"chunk": "Hm"}),
        ("content", {"chunk": "The\u2028"}),
        ("content", {"chunk": "9:04"}),
        ("done", {"project_id": "travel"}),
    ]
    assert [one["type"] for one in seen["second"]] == ["metadata", "content", "error"]
    assert seen["second"][0]["data"]["context_loaded"]
    assert model.requests[1]["messages"] == [user("Find me\na train"), assistant("The\u20289:04"), user("Later")]
    assert (seen["loaded"]["title"], seen["loaded"]["ontology_id"]) == ("Find me a train", "travel")
    assert [one["content"] for one in seen["loaded"]["messages"]][1::2] == ["The\u20289:04", "The 10"]
    assert (seen["reset"], seen["left"]["messages"], seen["left"]["title"]) == ("Session reset", [], "New Chat")


@pytest.mark.parametrize(
    ("fields", "status"),
    [({}, 400), ({"message": " "}, 400), ({"message": "Hi", "attachment_paths": ["a"]}, 422)],
)
def test_a_bad_request_is_refused_in_the_envelope(api, fields, status):
    refusal(api.post("/agent/p/chat", json=fields), status)
    assert body(api.get("/v1/sessions"))["data"] == []


def test_a_busy_session_and_a_refusing_model_are_reported_in_the_envelope(api, model):
    create(api, "s", title="Mine")
    request, reply = {"message": "Hi", "session_id": "s"}, Reply(api)
    assert body(api.post("/agent/p/chat", json=request), 409)["status"] == "conflict"
    body(reply.finish())
    for _ in range(3):
        model.will(busy(500))
    assert "Busy" in refusal(api.post("/agent/p/chat", json=request), 502)
    assert session(api, "s")["title"] == "Mine"


def test_a_repeated_reset_spares_what_was_said_since(api):
    for _ in range(2):
        body(api.post("/agent/p/reset", headers={"idempotency-key": "k"}))
        api.post("/agent/p/chat", json={"message": "Hi"})
    assert len(stored(api, "default")) == 4
