"""How each kind of message shows through the three dialects."""

from tests.support.api import append, assistant, body, create, entry, named, session, thread, tool_call, user

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def text(words):
    return {"type": "text", "text": words}


def views(api, made):
    history = body(api.get(f"/chat-history/sessions/{made['id']}"))["data"]["messages"]
    return history, thread(api, made["id"]), body(api.get(f"/api/chat/messages/{made['number']}"))["messages"]


def column(messages, name):
    return [message.get(name) for message in messages]


def test_roles_take_each_dialects_names(api):
    roles = ["system", "developer", "user", "assistant", "tool", "function", "custom"]
    made = create(api, messages=[{"role": role, "content": role, "tool_call_id": "c1"} for role in roles])
    history, threaded, lines = views(api, made)
    assert column(history, "role") == column(lines, "role") == ["system", "system", "user", "assistant", "tool", "tool"]
    assert column(threaded, "type") == ["system", "system", "human", "ai", "tool", "tool", "custom"]


def test_content_is_as_written_in_one_dialect_and_text_in_the_others(api):
    contents = [None, "", [], [text("Look "), IMAGE, text("here")], [IMAGE], ["bare ", text("parts")]]
    history, threaded, lines = views(api, create(api, messages=[user(content) for content in contents]))
    assert [message["content"] for message in history] == contents
    assert column(threaded, "content") == column(lines, "content") == ["", "", "", "Look here", "", "bare parts"]


def test_thinking_shows_nowhere(api):
    thoughts = [
        {"type": "thinking", "thinking": "secret", "signature": "secret"},
        {"type": "redacted_thinking", "data": "secret"},
        {"type": "reasoning", "text": "secret"},
        text("secret") | {"thought": True},
    ]
    beside = {"reasoning_content": "secret", "reasoning": "secret", "thinking": "secret"}
    made = create(api, messages=[assistant(thoughts), assistant([*thoughts, text("Yes")]) | beside])
    history, threaded, lines = views(api, made)
    assert column(history, "content") == [None, [text("Yes")]]
    assert column(threaded, "content") == column(lines, "content") == ["", "Yes"]
    assert "secret" not in str([history, threaded, lines, session(api, made["id"]), api.get("/api/chat-sessions").text])


def test_legacy_calls_and_their_results_share_stable_ids(api):
    call = assistant(None) | {"function_call": {"name": "find_train", "arguments": "{}"}}
    made = create(api, messages=[call, {"role": "function", "name": "find_train", "content": "08:25"}] * 2)
    history, threaded, _ = views(api, made)
    first, second = history[1]["tool_call_id"], history[3]["tool_call_id"]
    assert first and second and first != second
    for messages in (history, threaded):
        assert column(messages[::2], "tool_calls") == [[tool_call(first)], [tool_call(second)]]
        assert column(messages[1::2], "tool_call_id") == [first, second]
    append(api, made["id"], user("Thanks"))
    assert views(api, made)[0][:4] == history


def test_custom_calls_input_becomes_json_arguments(api):
    call = {"id": "c1", "type": "custom", "custom": {"name": "shell", "input": "ls -l"}}
    history, threaded, _ = views(api, create(api, messages=[assistant(None) | {"tool_calls": [call]}]))
    assert history[0]["tool_calls"] == threaded[0]["tool_calls"] == [tool_call("c1", "shell", '{"input":"ls -l"}')]


def test_dialects_show_only_the_current_branch(api):
    made = create(api, messages=named("hello", "tea", "steep"))
    append(api, made["id"], entry(user("coffee")), parent_id="hello")
    assert [column(view, "content") for view in views(api, made)] == [["hello", "coffee"]] * 3
    assert body(api.get("/api/chat-sessions"))["sessions"][0]["last_message"] == "coffee"
