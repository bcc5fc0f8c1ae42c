"""Providers' rules for a prompt, written from their references, errors and templates. It uses none of our code."""

import json
import re
from itertools import pairwise

PARTS = {
    "system": {"text"},
    "developer": {"text"},
    "user": {"text", "image_url", "input_audio", "file"},
    "assistant": {"text", "refusal"},
    "tool": {"text"},
}
FIELDS = {"assistant": {"name", "refusal", "audio", "tool_calls"}, "tool": {"tool_call_id"}}


def check_rules(messages):
    """Raise unless the messages are valid for OpenAI. Return the ids of the last calls that still await results."""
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


def check_template(messages):
    """The role checks of the Ministral, Gemma and Qwen chat templates."""
    awaited = check_rules(messages)
    rest = messages[messages[0]["role"] == "system" :] if messages else []
    assert not {"system", "developer"} & {message["role"] for message in rest}, "one system message, at the start"
    spoken = [
        one["role"]
        for one in rest
        if one["role"] == "user" or (one["role"] == "assistant" and not one.get("tool_calls"))
    ]
    assert spoken == [("user", "assistant")[at % 2] for at in range(len(spoken))], "roles alternate"
    assert all(first["role"] != second["role"] or first["role"] == "tool" for first, second in pairwise(rest))
    return awaited


def check_responses(items):
    awaited, used = set(), set()
    for item, following in zip(items, [*items[1:], {}], strict=True) if items else ():
        kind = item.get("type", "message")
        if kind == "function_call":
            assert item["call_id"] not in used and 1 <= len(item["call_id"]) <= 64
            awaited.add(item["call_id"])
            used.add(item["call_id"])
        elif kind == "function_call_output":
            awaited.remove(item["call_id"])
        elif kind == "reasoning":
            assert following and following.get("role") in (None, "assistant"), "reasoning needs the item it led to"
        elif kind == "message":
            assert item["content"] and not awaited
    return awaited


def check_anthropic(messages):
    awaited, used = set(), set()
    for at, message in enumerate(messages):
        assert set(message) == {"role", "content"} and message["content"]
        assert message["role"] == ("user", "assistant")[at % 2], "roles alternate, from the user"
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert all(block["type"] == "tool_result" for block in blocks[: len(results)]), "results come first"
        assert set(results) <= awaited and len(set(results)) == len(results)
        awaited -= set(results)
        assert not awaited or (at == len(messages) - 1 and len(results) == len(blocks)), "every call is answered next"
        for block in blocks:
            assert block["type"] != "text" or block["text"].strip()
            assert block["type"] != "thinking" or (block["signature"] and "thinking" in block)
            if block["type"] == "tool_use":
                assert re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]) and block["id"] not in used
                assert message["role"] == "assistant" and isinstance(block["input"], dict)
                awaited.add(block["id"])
                used.add(block["id"])
    return awaited


def check_gemini(contents):
    def named(content, *spellings):
        return [part[name]["name"] for part in content["parts"] for name in spellings if part.get(name)]

    awaited = []
    for at, content in enumerate(contents):
        assert content["role"] == ("user", "model")[at % 2] and content["parts"], "roles alternate, from the user"
        assert all(part.get("text") != "" for part in content["parts"])
        answered = named(content, "functionResponse", "function_response")
        assert len(answered) in (0, len(content["parts"])), "responses have a content to themselves"
        for name in answered:
            awaited.remove(name)
        assert not awaited or (at == len(contents) - 1 and answered), "every call is answered next"
        awaited += named(content, "functionCall", "function_call")
        calls = [part for part in content["parts"] if part.get("functionCall") or part.get("function_call")]
        assert not calls or calls[0].get("thoughtSignature") or calls[0].get("thought_signature")
        assert all(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}", name) for name in awaited)
    return set(awaited)


def check_openai(messages):
    roles = [message["role"] for message in messages if message["role"] not in ("system", "developer")]
    assert roles[:1] in ([], ["user"]), "a user message comes first"
    return check_rules(messages)


# How to ask for each provider's context, and its rules.
PROVIDERS = {
    "openai": ({"format": "chat"}, check_openai),
    "template": ({"format": "chat", "alternate": True}, check_template),
    "responses": ({"format": "responses"}, check_responses),
    "anthropic": ({"format": "anthropic"}, check_anthropic),
    "gemini": ({"format": "gemini"}, check_gemini),
}
