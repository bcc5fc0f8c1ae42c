"""Kinds of message that every view must get right."""

import asyncio
import json

import pytest
from anthropic.types import Message
from google.genai import types as genai
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.test import TestModel

from tests.context.support import as_entries, fit
from tests.formats.sdks import validate
from tests.formats.writers import FORMATS
from tests.support.api import assistant, body, create, entry, session, session_path, thread, user

CUSTOM_CALL = assistant(None) | {"tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}]}
CUSTOM = [user("Go"), CUSTOM_CALL, {"role": "tool", "tool_call_id": "c", "content": "a.txt"}]
SEARCH = {"query": "fjord ferries"}
HOSTED = {
    "web_search": {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": "search"} | SEARCH},
    "timetable": {
        "type": "mcp_call",
        "id": "m",
        "name": "timetable",
        "server_label": "s",
        "arguments": json.dumps(SEARCH),
    },
    "code_interpreter": {"type": "code_interpreter_call", "id": "ci", "code": "fjord ferries", "container_id": "k"},
    "web_fetch": assistant([{"type": "server_tool_use", "id": "s", "name": "web_fetch", "input": SEARCH}]),
    "code_execution": {"role": "model", "parts": [{"executableCode": {"code": "fjord ferries", "language": "PYTHON"}}]},
    "grounding": {
        "kind": "response",
        "parts": [{"part_kind": "builtin-tool-call", "tool_name": "grounding", "args": SEARCH, "tool_call_id": "g"}],
    },
}


def exported(api, format):
    return api.get(session_path("s", f"/export?format={format}")).text


def hits(api, q):
    return body(api.get("/v1/search", params={"q": q}))["data"]


def test_custom_call_stays_custom_where_it_can_and_has_json_arguments_elsewhere(api):
    create(api, "s", messages=CUSTOM)
    assert json.loads(exported(api, "openai"))["messages"] == CUSTOM
    items = body(api.get("/v1/conversations/s/items?limit=1"))["data"]
    items += body(api.get(f"/v1/conversations/s/items?limit=1&after={items[0]['id']}"))["data"]
    assert [item["type"] for item in items] == ["custom_tool_call_output", "custom_tool_call"]
    assert json.loads(thread(api, "s")[1]["tool_calls"][0]["function"]["arguments"]) == {"input": "ls"}
    assert fit(as_entries(CUSTOM), format="anthropic")["messages"][1]["content"][0]["input"] == {"input": "ls"}


@pytest.mark.parametrize(
    "refusal",
    [
        assistant(None) | {"refusal": "I decline"},
        assistant([{"type": "refusal", "refusal": "I decline"}]),
        {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "I decline"}]},
        {"type": "ai", "data": {"content": "", "additional_kwargs": {"refusal": "I decline"}}},
    ],
)
def test_refusal_has_a_preview_a_hit_and_a_place_in_the_dialects(api, refusal):
    create(api, "s", messages=[user("Go"), refusal])
    assert session(api, "s")["preview"] == thread(api, "s")[1]["content"] == "I decline"
    assert len(hits(api, "decline")) == 1 and "I decline" in exported(api, "markdown")


@pytest.mark.parametrize("name", HOSTED)
def test_hosted_call_has_a_name_is_searched_and_goes_back_only_to_its_own_format(api, name):
    create(api, "s", messages=[user("Go"), HOSTED[name], assistant("Done")])
    own = body(api.get(session_path("s", "/messages")))["data"][1]["format"]
    assert [hit["role"] for hit in hits(api, f'{name} "fjord ferries"')] == ["assistant"]
    assert f"Calls {name}" in exported(api, "markdown").replace("\\", "")
    for format in FORMATS:
        context = body(api.get(session_path("s", f"/context?max_tokens=999&format={format}")))
        assert ("fjord" in str(context)) == (format == own)
        assert "unanswered_call" not in str(context["repairs"])


def test_media_that_a_format_cannot_hold_becomes_a_note_with_its_name():
    sheet = {"type": "file", "mediaType": "text/csv", "url": "data:text/csv;base64,YSxi", "filename": "fares.csv"}
    found = fit(as_entries([{"id": "u", "role": "user", "parts": [sheet]}]), format="anthropic")
    assert found["messages"] == [user("[An attachment was left out: fares.csv]")]
    assert [repair["kind"] for repair in found["repairs"]] == ["content"]


@pytest.mark.parametrize("format", sorted(set(FORMATS) - {"chat", "ai_sdk_ui"}))
def test_screenshot_and_failure_of_a_result_reach_the_formats_that_have_them(format):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UElDVA=="}}
    calls = [{"type": "tool_use", "id": one, "name": "look", "input": {}} for one in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "Seen"}, picture]},
        {"type": "tool_result", "tool_use_id": "b", "content": "Broke", "is_error": True},
    ]
    converted = fit(as_entries([user("Go"), assistant(calls), user(results)]), format=format)["messages"]
    validate(format, [converted])
    back = fit(as_entries([entry(one, format=format) for one in converted]), format="anthropic")["messages"][-1]
    assert back["content"][0] == results[0]
    assert back["content"][1].get("is_error", False) == (format != "responses")


def test_anthropics_response_object_is_stored_whole_and_sent_back_as_a_message(chat):
    blocks = [{"type": "text", "text": "At 08:25", "citations": None}]
    usage = {"input_tokens": 1, "output_tokens": 2}
    sent = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": blocks, "usage": usage}
    sent["stop_reason"] = "end_turn"
    stored = chat.append(user("When?"), Message.model_validate(sent))[1]
    assert (stored["format"], stored["message"]) == ("anthropic", sent)
    assert chat.context(format="anthropic")["messages"][1] == assistant([{"type": "text", "text": "At 08:25"}])


@pytest.mark.parametrize("as_dict", [False, True])
def test_geminis_objects_come_back_equal(chat, as_dict):
    sent = [
        genai.UserContent(["Look", genai.Part.from_bytes(data=b"\xff\xfe\xfd", mime_type="image/png")]),
        genai.ModelContent([genai.Part(text="A fjord", thought_signature=b"\xff\xfe")]),
    ]
    chat.append([one.model_dump() for one in sent] if as_dict else sent)
    for found in (chat.transcript("gemini"), chat.context(format="gemini")["messages"]):
        assert [genai.Content.model_validate(one).model_dump() for one in found] == [one.model_dump() for one in sent]


def test_pydantic_ais_run_comes_back_equal_and_keeps_its_system_prompt_when_trimmed(chat):
    agent = Agent(TestModel(), system_prompt="Be brief.")
    agent.tool_plain(lambda to: {"at": "08:25"}, name="find_train")

    async def run():
        return await agent.run(["To Oslo", BinaryContent(b"\xff\xfe", media_type="image/png")])

    sent = asyncio.run(run()).all_messages()
    chat.append(sent)
    adapter = ModelMessagesTypeAdapter
    assert adapter.validate_python(chat.transcript("pydantic_ai")) == adapter.validate_json(adapter.dump_json(sent))
    assert [one["role"] for one in chat.context()["messages"]] == ["system", "user", "assistant", "tool", "assistant"]
    chat.append([user(f"Question {at}") for at in range(80)])
    for budget, trimmed in ((100, True), (10_000, False)):
        found = chat.context(budget, format="anthropic")
        assert (found["system"], "To Oslo" not in str(found["messages"])) == ("Be brief.", trimmed)
