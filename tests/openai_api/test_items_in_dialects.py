"""Responses and LangChain entries as the three history dialects show them."""

import random

import pytest

from tests.dialects.test_views import column, views
from tests.openai_api.support import add, as_entries, call, langchain, reasoning, result
from tests.support.api import assistant, body, create, session, tool_call, user


def timeless(found):
    return [[{key: one[key] for key in one.keys() - {"created_at", "timestamp"}} for one in view] for view in found]


def lines(api, made, **params):
    return body(api.get(f"/api/chat/messages/{made['number']}", params=params))["messages"]


def one_conversation_in_each_format(rng):
    chat, items, graph = [], [], []
    for turn in range(6):
        question, answer = f"q{turn}", f"a{turn}"
        chat.append(user(question))
        items.append(user(rng.choice([question, [{"type": "input_text", "text": question}]])))
        graph.append(langchain("human", question))
        if call_ids := [f"c{turn}{at}" for at in range(rng.randrange(4))]:
            chat.append(assistant(None) | {"tool_calls": [tool_call(one) for one in call_ids]})
            chat += [{"role": "tool", "tool_call_id": one, "content": "08:25"} for one in call_ids]
            items += [item for one in call_ids for item in [reasoning()] * rng.randrange(2) + [call(one)]]
            items += [result(one) for one in call_ids]
            graph.append(
                langchain("ai", None, tool_calls=[{"id": one, "name": "find_train", "args": {}} for one in call_ids])
            )
            graph += [langchain("tool", "08:25", tool_call_id=one) for one in call_ids]
        chat.append(assistant(answer))
        items += [{"type": "web_search_call", "id": "ws"}, assistant([{"type": "output_text", "text": answer}])]
        items += [reasoning()] * rng.randrange(3)
        graph.append(langchain("ai", answer))
    return chat, as_entries(*items), graph


@pytest.mark.parametrize("seed", range(3))
def test_conversation_looks_the_same_in_every_format_and_under_every_limit(api, seed):
    chat, *others = (create(api, messages=one) for one in one_conversation_in_each_format(random.Random(seed)))
    expected = timeless(views(api, chat))
    for made in others:
        assert timeless(views(api, made)) == expected
        assert made["preview"] == "a5"
        for limit in range(1, len(expected[2]) + 2, 2):
            oldest, newest = timeless([lines(api, made, limit=limit, latest=latest) for latest in (False, True)])
            assert (oldest, newest) == (expected[2][:limit], expected[2][-limit:])


def test_parallel_calls_are_one_message_across_the_edge_of_a_page(api):
    made = create(api, "s", messages=as_entries(*[user("Hi")] * 998, call("c1"), reasoning()))
    add(api, "s", call("c2"), call("c3"), result("c1"))
    history, threaded, all_lines = views(api, made)
    assert history[998]["tool_calls"] == threaded[998]["tool_calls"] == [tool_call(f"c{at}") for at in (1, 2, 3)]
    assert len(history) == len(threaded) == len(all_lines) == 1000
    assert lines(api, made, limit=1000) == lines(api, made, limit=1000, latest=True) == all_lines


def test_lists_show_the_newest_text_and_nothing_shows_reasoning(api):
    text = "Long. " * 100
    parts = [
        {"type": "reasoning_text", "text": "secret"},
        {"type": "output_text", "text": "secret", "thought": True},
        {"type": "output_text", "text": text},
    ]
    made = create(api, "s")
    _, answer, _ = add(api, "s", user("Hi"), assistant(parts), reasoning())
    assert session(api, "s")["preview"] == text[:200]
    assert column(body(api.get("/api/chat-sessions"))["sessions"], "last_message") == [text]
    assert "secret" not in str(views(api, made))
    body(api.delete(f"/v1/conversations/s/items/{answer['id']}"))
    assert session(api, "s")["preview"] == "Hi"


def test_media_and_custom_calls_take_the_chat_form(api):
    made = create(api, "s")
    custom = {"type": "custom_tool_call", "call_id": "c", "name": "shell", "input": "ls"}
    media = [{"type": "input_image", "image_url": "u"}, {"type": "input_file", "file_id": "f"}]
    add(api, "s", user(media), custom, result("c") | {"type": "custom_tool_call_output"})
    asked, called, answered = views(api, made)[0]
    assert asked["content"] == [
        {"type": "image_url", "image_url": {"url": "u"}},
        {"type": "file", "file": {"file_id": "f"}},
    ]
    assert (called["tool_calls"], answered["tool_call_id"]) == ([tool_call("c", "shell", '{"input":"ls"}')], "c")
