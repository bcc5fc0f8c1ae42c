"""`GET /v1/search`, over a real socket."""

import json

import pytest

from chatkeep.maintenance.indexing import update_index
from tests.support.api import (
    append,
    assistant,
    body,
    change,
    create,
    entries,
    entry,
    error,
    named,
    pages,
    session_path,
    tool_call,
    user,
)
from tests.support.servers import query
from tests.support.stores import on_store


def hits(api, q, **params):
    return [hit for page in pages(api, "/v1/search", q=q, **params) for hit in page]


@pytest.fixture
def snippets(api, server):
    """Call with queries, for the snippets of each. They must be the same before and after indexing."""

    def ask(*queries, **params):
        at_once = [hits(api, q, **params) for q in queries]
        on_store(server.store, update_index)
        assert [hits(api, q, **params) for q in queries] == at_once
        return [[hit["snippet"] for hit in found] for found in at_once]

    return ask


def test_hits_name_their_place_newest_first_and_reach_no_other_user(api, other):
    session = create(api, "trip", title="Trains")
    [tea] = append(api, "trip", user("🚆 A train"))
    [edit] = append(api, "trip", assistant("TRAIN"), parent_id=None)

    def hit(source, snippet, start, role, is_current=True):
        return {
            "session_id": "trip",
            "message_id": source["id"] if role else None,
            "title": "Trains",
            "snippet": snippet,
            "matches": [{"start": start, "end": start + 5}],
            "role": role,
            "created_at": source["created_at"],
            "on_current_branch": is_current,
        }

    assert hits(api, "train", limit=1) == [
        hit(edit, "TRAIN", 0, "assistant"),
        hit(tea, "🚆 A train", 4, "user", False),
        hit(session, "Trains", 0, None),
    ]
    assert hits(other, "train") == []
    assert error(other.get("/v1/search", params={"q": "train", "session_id": "trip"}), 404)["param"] == "session_id"


def test_a_two_character_word_is_found_inside_a_chinese_sentence(api, snippets):
    create(api, messages=[user("请把发票寄到上海办公室"), user("发出的票")])
    assert snippets("发票") == [["请把发票寄到上海办公室"]]


def test_text_with_a_nul_or_half_an_emoji_is_found(api, snippets):
    create(api, "chat")
    broken = {"role": "assistant", "tool_calls": [tool_call("c", "f", '{"ok":"\\ud83d')]}
    messages = json.dumps({"messages": [user("a\0b"), user("ok \ud83d"), broken]})
    body(api.post(session_path("chat", "/messages"), content=messages), 201)
    assert snippets("a\0b", "ok") == [["a\0b"], ['f {"ok":"\ufffd', "ok \ufffd"]]


def test_text_and_calls_are_found_in_every_format_but_thinking_and_media_are_not(api, snippets):
    def parts(kind):
        return [{"type": kind, "text": "one"}, {"type": "thinking", "text": "hidden"}, {"type": kind, "text": "two"}]

    arguments = json.dumps({"to": "上海\nnow"})
    items = [
        {"role": "user", "content": parts("input_text")},
        {"type": "function_call", "call_id": "c", "name": "find_train", "arguments": arguments},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hidden"}]},
    ]
    calls = [{"name": "find_train", "args": json.loads(arguments), "id": "c"}]
    messages = [
        user([*parts("text"), {"type": "image_url", "image_url": {"url": "https://example.com/hidden"}}]),
        {"role": "assistant", "reasoning_content": "hidden", "tool_calls": [tool_call("c", arguments=arguments)]},
        user("![map](data:image/png;base64,hidden/AAAA)"),
        *(entry(item, format="responses") for item in items),
        entry({"type": "ai", "data": {"content": parts("text"), "tool_calls": calls}}, format="langchain"),
    ]
    create(api, messages=messages)
    assert list(map(len, snippets("one two", "find_train 上海 now", "hidden", "map"))) == [3, 3, 0, 1]


def test_each_filter_narrows_the_hits(api, snippets):
    def day(number):
        return f"2026-01-0{number}T00:00:00Z"

    first = [entry(user("tea 1"), created_at=day(2)), entry(assistant("tea 2"), created_at=day(3))]
    create(api, "a", title="tea 0", project="p", created_at=day(1), messages=first)
    create(api, "b", messages=[entry(user("tea 3"), created_at=day(4))])
    for filters, expected in [
        ({"session_id": "b"}, "3"),
        ({"project": "p"}, "210"),
        ({"project": "p", "session_id": "b"}, ""),
        ({"role": "user"}, "31"),
        ({"after": day(1), "before": day(4)}, "21"),
    ]:
        assert snippets("tea", **filters) == [[f"tea {digit}" for digit in expected]]


def test_deleted_and_renamed_text_is_gone_at_once(api, snippets):
    create(api, "chat", title="PIN list", messages=[{"role": "tool", "tool_call_id": "c", "content": "PIN 0000"}])
    create(api, "gone", messages=named("PIN 1111"))
    body(api.post(session_path("gone", "/fork")), 201)
    assert len(snippets("pin")[0]) == 4
    body(api.delete(session_path("chat", f"/messages/{entries(api, 'chat')[0]['id']}")))
    body(api.delete(session_path("gone")))
    change(api, "chat", title="Renamed")
    assert snippets("pin", "renamed") == [["PIN 1111"], ["Renamed"]]


def test_an_item_deleted_from_inside_a_message_is_gone(api, snippets):
    create(api, "chat", messages=[assistant("kept") | {"tool_calls": [tool_call("c", "secret")]}])
    assert snippets("secret") == [["kept\nsecret {}"]]
    [call] = [item for item in body(api.get("/v1/conversations/chat/items"))["data"] if item["type"] != "message"]
    body(api.delete(f"/v1/conversations/chat/items/{call['id']}"))
    assert snippets("secret", "kept") == [[], ["kept"]]


def test_an_image_and_a_16_mib_message_leave_the_index_small(api, server, snippets):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "Ab+/" * 750_000}}
    words = " ".join(f"w{number:07}" for number in range(1_864_000))
    create(api, "large", messages=[user([image, {"type": "text", "text": "a cat"}]), user(words + " needle")])
    [[cat], [needle]] = snippets("cat", "needle")
    assert cat == "a cat" and needle.endswith("w1863999 needle")
    owner = body(api.get("/v1/me"))["id"]
    assert query(server.store, f"SELECT sum(length(body)) FROM search_pages WHERE owner = {owner}")[0][0] < 100
    body(api.delete(session_path("large")))


@pytest.mark.parametrize(
    ("params", "param"),
    [
        ({}, "q"),
        ({"q": " \u0301 "}, "q"),
        ({"q": "x" * 513}, "q"),
        ({"q": "x " * 33}, "q"),
        ({"q": "x", "role": "robot"}, "role"),
        ({"q": "x", "after": "2026-01-01"}, "after"),
        ({"q": "x", "project": "a\0"}, "project"),
        ({"q": "x", "cursor": "junk"}, "cursor"),
    ],
)
def test_a_bad_search_names_its_cause(api, params, param):
    assert error(api.get("/v1/search", params=params), 422)["param"] == param
