"""The airline conversations of tau-bench (Sierra Research, MIT licence), through a crash and every API."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from tests.support.api import append, body, create, entries, public_data, thread
from tests.support.servers import Server

THREAD_TYPES = {"system": "system", "user": "human", "assistant": "ai", "tool": "tool"}
UNSET_LINE = dict.fromkeys(["html_generation_id", "mission_id", "message_type", "step_index", "step_id"])


def as_history(message, time):
    shown = {name: message[name] for name in ("tool_calls", "tool_call_id") if message.get(name)}
    return {
        "role": message["role"],
        "content": message["content"],
        "created_at": time.isoformat("T", "seconds"),
        **shown,
    }


def as_thread(message, time):
    return {
        "type": THREAD_TYPES[message["role"]],
        "content": message["content"] or "",
        "tool_calls": message.get("tool_calls") or [],
        "tool_call_id": message.get("tool_call_id"),
        "run_id": None,
        "response_metadata": {},
        "custom_data": {},
        "metadata": None,
        "created_at": time.isoformat("T", "milliseconds").replace("+00:00", "Z"),
    }


def as_line(message, time):
    timestamp = time.isoformat("T", "seconds")
    return {"role": message["role"], "content": message["content"] or "", "timestamp": timestamp, **UNSET_LINE}


def test_conversations_survive_a_kill_and_read_back_through_every_api(store):
    runs = json.loads(public_data("transcripts/tau-bench/gpt-4o-airline.json").read_bytes())
    conversations = [run["traj"] for run in runs]
    assert (len(conversations), sum(map(len, conversations))) == (200, 5308)

    def write(messages):
        api = server.as_user("airline")
        made = create(api)
        acknowledged = [append(api, made["id"], message)[0] for message in messages]
        api.close()
        return made["id"], made["number"], acknowledged

    with Server(store) as server:
        api = server.as_user("airline")
        with ThreadPoolExecutor(4) as pool:
            written = list(pool.map(write, conversations))
        server.kill()
        server.start()

        chats = {chat["id"]: chat for chat in body(api.get("/api/chat-sessions"))["sessions"]}
        summaries = body(api.get("/chat-history/sessions?limit=200"))["data"]
        assert sorted(one["id"] for one in summaries) == sorted(session_id for session_id, _, _ in written)
        for messages, (session_id, number, acknowledged) in zip(conversations, written, strict=True):
            stored = entries(api, session_id)
            assert stored == acknowledged
            assert json.dumps([one["message"] for one in stored]) == json.dumps(messages)
            times = [datetime.fromisoformat(one["created_at"]) for one in stored]
            history = body(api.get(f"/chat-history/sessions/{session_id}"))["data"]["messages"]
            assert history == list(map(as_history, messages, times))
            assert thread(api, session_id) == list(map(as_thread, messages, times))
            assert body(api.get(f"/api/chat/messages/{number}"))["messages"] == list(map(as_line, messages, times))
            assert chats[number]["last_message"] == (messages[-1]["content"] or "")
            opening = next(message["content"] for message in messages if message["role"] == "user")
            assert body(api.get(f"/api/chat/{number}/copy"))["data"]["message"] == opening
