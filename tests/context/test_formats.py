"""Every stored format becomes Chat Completions input, with what a provider needs back and no more."""

import pytest

from tests.context.checker import check_rules
from tests.context.support import as_entries, calling, contents, context, context_of, fit, kinds, result
from tests.support.api import assistant, body, create, entry, session_path, tool_call, user

SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def item(**fields):
    return entry(fields, format="responses")


def langchain(kind, **data):
    return entry({"type": kind, "data": data}, format="langchain")


def test_signature_on_a_call_survives_in_a_session_and_its_fork(api):
    call = tool_call("c") | SIGNED | {"vendor": {"nested": "c2ln"}}
    create(api, "s", messages=[user("Go"), assistant(None) | {"tool_calls": [call | {"index": 0}]}, result("c")])
    body(api.post(session_path("s", "/fork"), json={"id": "copy"}), 201)
    assert [context(api, name)["messages"][1]["tool_calls"] for name in ("s", "copy")] == [[call]] * 2


def test_signed_reasoning_is_kept_and_plain_reasoning_is_not(api):
    thought, text = {"type": "thinking", "thinking": "Hm", "signature": "c2ln"}, {"type": "text", "text": "Yes"}
    hidden = {"type": "redacted_thinking", "data": "c2ln"}
    steps = [
        {"type": "reasoning.encrypted", "data": "c2ln"},
        {"type": "reasoning.text", "text": "Hm", "signature": "s"},
    ]
    kept = assistant([thought, hidden, text]) | {"reasoning_details": steps, "thinking_blocks": [thought]} | SIGNED
    written = kept | {
        "content": [thought, hidden, {"type": "thinking", "thinking": "unsigned"}, text | {"annotations": []}],
        "reasoning_details": [*steps, {"type": "reasoning.text", "text": "unsigned", "signature": None}],
        "reasoning_content": "Hm",
        "reasoning": "Hm",
        "annotations": [],
        "refusal": None,
        "tool_calls": [],
    }
    assert context_of(api, written)["messages"] == [kept]


def test_reply_that_calls_tools_keeps_its_reasoning_and_no_signature_goes_without_its_text(api):
    steps = [{"type": "reasoning.text", "text": "Hm"}, {"type": "reasoning.text", "text": "So", "signature": "c2ln"}]
    kept = calling("a") | {"reasoning_content": "Hm", "reasoning_details": steps}
    bare = {
        "reasoning_details": [*steps, {"type": "reasoning.text", "signature": "YmFyZQ"}],
        "thinking_blocks": [{"type": "thinking", "signature": "YmFyZQ"}],
    }
    found = context_of(api, kept | bare, result("a"), assistant("Done") | bare)
    assert found["messages"] == [kept, result("a"), assistant("Done") | {"reasoning_details": steps[1:]}]


def test_responses_items_become_one_message_with_parallel_calls(api):
    call = {"type": "function_call", "name": "find_train", "arguments": "{}", "id": "fc_1", "status": "completed"}
    found = context_of(
        api,
        item(type="reasoning", summary=[]),
        item(role="developer", content="Be brief."),
        item(role="user", content=[{"type": "input_image", "image_url": PICTURE["image_url"]["url"]}]),
        item(**call, call_id="a", provider_data={"model": "m"}),
        {"role": "custom", "content": "for the page"},
        item(**call, call_id="b"),
        *(item(type="function_call_output", call_id=one, output="ok") for one in "ab"),
    )
    developer = {"role": "developer", "content": "Be brief."}
    assert found["messages"] == [developer, user([PICTURE]), calling("a", "b"), result("a"), result("b")]
    assert (found["repairs"], found["dropped"]) == ([], 0)


def test_langchain_messages_keep_the_providers_own_fields(api):
    found = context_of(
        api,
        langchain(
            "ai",
            content=[{"type": "tool_use", "id": "a", "name": "find_train", "input": {}}],
            tool_calls=[{"name": "find_train", "args": {}, "id": "a", "type": "tool_call"}],
            additional_kwargs={"tool_calls": [tool_call("a") | SIGNED], "reasoning_content": "Hm"},
        ),
        langchain("tool", content="ok", tool_call_id="a", name="find_train", status="success"),
    )
    assert found["messages"] == [
        assistant(None) | {"tool_calls": [tool_call("a") | SIGNED], "reasoning_content": "Hm"},
        result("a"),
    ]


def test_legacy_function_calls_become_tool_calls(api):
    turn = [assistant(None) | {"function_call": {"name": "f", "arguments": "{}"}}, {"role": "function", "content": "1"}]
    found = context_of(api, *turn, *turn)
    assert (check_rules(found["messages"]), contents(found), found["repairs"]) == (set(), [None, "1"] * 2, [])


@pytest.mark.parametrize(
    "part",
    [
        PICTURE,
        {"type": "image_url", "image_url": PICTURE["image_url"]["url"]},
        {"type": "image", "base64": "AAAA", "mime_type": "image/png"},
        {"type": "image", "source_type": "base64", "data": "AAAA", "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "data": "AAAA", "media_type": "image/png"}},
    ],
)
def test_image_in_any_spelling_reaches_a_user_message_and_no_tool_message(part):
    found = fit(as_entries([user([part]), calling("a"), result("a", [part])]))
    check_rules(found["messages"])
    [shown] = found["messages"][0]["content"]
    assert (shown["image_url"]["url"], kinds(found)) == (PICTURE["image_url"]["url"], ["content"])


def test_refusal_and_speech_are_replayed_as_text():
    written = [assistant(None) | {"refusal": "No"}, assistant(None) | {"audio": {"id": "a", "transcript": "Hello"}}]
    assert fit(as_entries([user("Go"), *written]))["messages"][1:] == [assistant("No"), assistant("Hello")]


def test_numbers_too_large_for_python_do_not_fail_a_context(api):
    create(api, "s")
    content = b'{"messages": [{"role": "user", "content": "Hi", "a": 1e999, "b": %b}]}' % (b"9" * 5000)
    assert api.post(session_path("s", "/messages"), content=content).status_code == 201
    assert context(api)["messages"] == [user("Hi")]


@pytest.mark.parametrize(
    ("status", "reply", "roles"),
    [
        ("streaming", assistant("Hel"), ["user"]),
        ("incomplete", assistant(""), ["user"]),
        ("incomplete", assistant("Hel"), ["user", "assistant"]),
        ("incomplete", calling("c", arguments='{"a'), ["user", "assistant", "tool"]),
    ],
)
def test_unfinished_reply_counts_once_it_has_ended_with_something_in_it(status, reply, roles):
    stored = as_entries([user("Hi"), reply])
    stored[1].status = status
    assert [message["role"] for message in fit(stored)["messages"]] == roles
