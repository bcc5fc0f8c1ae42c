"""OpenAI's rules for the `messages` of a request, written from its reference and errors. It uses none of our code."""

import json
import re

PARTS = {
    "system": {"text"},
    "developer": {"text"},
    "user": {"text", "image_url", "input_audio", "file"},
    "assistant": {"text", "refusal"},
    "tool": {"text"},
}
FIELDS = {"assistant": {"name", "refusal", "audio", "tool_calls"}, "tool": {"tool_call_id"}}


def check_rules(messages):
    """Raise unless the messages are valid. Return the ids of the last calls that still await results."""
    awaited, used = set(), set()
    for message in messages:
        role, content = message["role"], message.get("content")
        assert role in PARTS and set(message) <= {"role", "content"} | FIELDS.get(role, {"name"})
        if isinstance(content, list):
            assert content and all(part["type"] in PARTS[role] and part[part["type"]] for part in content)
        else:
            assert isinstance(content, str) or message.get("tool_calls")
        if role == "tool":
            assert message["tool_call_id"] in awaited, "a result must follow its call, and only once"
            awaited.remove(message["tool_call_id"])
            continue
        assert not awaited, "every call must be answered before the next message"
        if "tool_calls" in message:
            assert 1 <= len(message["tool_calls"]) <= 128
        for call in message.get("tool_calls", ()):
            assert 1 <= len(call["id"]) <= 40 and call["id"] not in used
            assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", call[call["type"]]["name"])
            assert call["type"] == "custom" or isinstance(json.loads(call["function"]["arguments"]), dict)
            used.add(call["id"])
            awaited.add(call["id"])
    return awaited
