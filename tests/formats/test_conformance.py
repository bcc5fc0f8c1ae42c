"""What every codec must do, and what must survive between any two."""

import base64
import contextlib
import json
from typing import get_args

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatkeep import errors
from chatkeep.formats.conversion import to_transcript
from chatkeep.formats.items import as_listed, items_of
from chatkeep.formats.message import Media, Text, ToolCall, ToolResult
from chatkeep.formats.pairing import paired
from chatkeep.formats.registry import CODECS, decode_all
from chatkeep.formats.transcript import EntryParser
from chatkeep.history.search.searchable import read_searchable
from chatkeep.model.entries import Entry, Format
from tests.context.support import as_entries, fit
from tests.formats.sdks import validate
from tests.formats.writers import FORMATS, SIGNATURE, THOUGHT, WRITERS, Turn
from tests.support.api import body, create, entry, session_path, thread

TURN = Turn()
each_format = pytest.mark.parametrize("format", FORMATS)

words = st.text(min_size=1, max_size=12).filter(str.strip)
scalars = st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False)
arguments = st.dictionaries(st.text(max_size=4), st.recursive(scalars | words, st.lists, max_leaves=3), max_size=3)
calls = st.lists(st.tuples(st.sampled_from(["track", "find_train"]), arguments, words), min_size=1, max_size=3)
files = st.binary(min_size=1, max_size=9)
turns = st.builds(Turn, words, files, files, st.sampled_from(["a.pdf", "faktura ø.pdf"]), calls, words)


def labelled(messages, format):
    return [entry(message, format=format) for message in messages]


def transcript_of(entries, format):
    return json.loads(msgspec.json.encode(to_transcript(entries, CODECS[format])))


def facts(messages, format):
    found = []
    for message in paired(decode_all(as_entries(labelled(messages, format)))):
        for part in message.parts:
            match part:
                case Text() if part.text:
                    found.append((message.role, part.text))
                case Media():
                    found.append((part.media_type, base64.b64decode(part.data, validate=True), part.filename))
                case ToolCall():
                    found.append((part.name, part.input, part.result.text))
                case ToolResult():
                    assert part.is_paired
    return found


def expected_facts(turn):
    media = [("image/png", turn.picture, None), ("application/pdf", turn.pdf, turn.filename)]
    return [("user", turn.question), *media, *turn.calls, ("assistant", turn.answer)]


def test_the_suite_covers_every_format():
    assert set(FORMATS) == set(CODECS) == set(get_args(get_args(Format)[0]))


@pytest.mark.parametrize("source", FORMATS)
@settings(max_examples=25)
@given(turns)
def test_text_calls_results_and_media_survive_and_signatures_go_only_home(source, turn):
    written = WRITERS[source](turn)
    entries = as_entries(labelled(written, source))
    assert transcript_of(entries, source) == written
    for target in FORMATS:
        context = fit(entries, format=target)
        assert context["repairs"] == []
        for converted in (transcript_of(entries, target), context["messages"]):
            assert facts(converted, target) == expected_facts(turn), target
            assert [SIGNATURE in str(converted), THOUGHT in str(converted)] == [source == target] * 2


@each_format
def test_every_formats_messages_pass_this_sdks_validation(format):
    sources = [as_entries(labelled(WRITERS[source](TURN), source)) for source in FORMATS]
    contexts = [fit(entries, format=format)["messages"] for entries in sources]
    validate(format, contexts + [transcript_of(entries, format) for entries in sources])


@each_format
def test_validation_refuses_a_wrong_message(format):
    with pytest.raises((AssertionError, ValueError, KeyError)):
        validate(format, [[{"role": "user", "content": [{"type": "text"}], "kind": "request"}]])


@each_format
def test_bare_messages_are_told_by_shape_and_read_back_as_written(chat, format):
    written = WRITERS[format](TURN)
    stored = chat.append(written)
    assert [one["message"] for one in chat.messages()] == written
    # A message of nothing but a string is the same in several formats.
    is_plain = [one["message"] == {"role": "assistant", "content": TURN.answer} for one in stored]
    assert [one.get("format", "chat") for one in stored] == ["chat" if plain else format for plain in is_plain]
    assert chat.transcript(format) == written
    assert facts(chat.context(100_000, format=format)["messages"], format) == expected_facts(TURN)
    assert chat.info()["preview"] == TURN.answer


@each_format
def test_messages_show_in_the_three_dialects(api, format):
    made = create(api, "s", messages=WRITERS[format](TURN))
    history = body(api.get("/chat-history/sessions/s"))["data"]["messages"]
    threaded, lines = thread(api, "s"), body(api.get(f"/api/chat/messages/{made['number']}"))["messages"]
    said = [TURN.question, "", "Held in Rotterdam", "Left Bergen", TURN.answer]
    assert [one["content"] for one in threaded] == [one["content"] for one in lines] == said
    assert [one["role"] for one in history] == ["user", "assistant", "tool", "tool", "assistant"]
    for shown in (history, threaded):
        calls = shown[1]["tool_calls"]
        assert [json.loads(call["function"]["arguments"]) for call in calls] == [{"code": "ZX81"}, {"code": "QL84"}]
        assert len({call["id"] for call in calls}) == 2
        assert [call["id"] for call in calls] == [one["tool_call_id"] for one in shown[2:4]]
    assert THOUGHT not in str([history, threaded, lines])


@each_format
def test_messages_are_searched_and_exported(keep, user_name, chat, format, tmp_path):
    chat.append(WRITERS[format](TURN))
    me = keep.user(user_name)
    assert [len(me.search(word)) for word in ("parcel", "waybill", "ZX81", "Rotterdam", THOUGHT)] == [1, 1, 1, 1, 0]
    assert not me.search("Rotterdam", role="user")
    chat.export(tmp_path / "chat.md", format="markdown")
    text = (tmp_path / "chat.md").read_text()
    assert all(word in text for word in ("parcel", "waybill.pdf", "ZX81", "Rotterdam")) and THOUGHT not in text
    chat.export(tmp_path / "tuning.jsonl", format="openai")
    example = json.loads((tmp_path / "tuning.jsonl").read_text())["messages"]
    validate("chat", [example])
    assert facts(example, "chat") == expected_facts(TURN)
    assert SIGNATURE not in str(example) and THOUGHT not in str(example)
    chat.export(tmp_path / "all.jsonl")
    other = keep.user(f"{user_name}-copy")
    assert other.import_files(tmp_path / "all.jsonl")["ok"]
    assert other.session("trip").messages() == chat.messages()


@each_format
def test_messages_are_conversation_items_that_can_be_fetched_by_id(api, format):
    create(api, "s", messages=WRITERS[format](TURN))
    items = body(api.get("/v1/conversations/s/items?order=asc"))["data"]
    assert facts(items, "responses") == expected_facts(TURN)
    assert [body(api.get(f"/v1/conversations/s/items/{item['id']}")) for item in items] == items


@each_format
@pytest.mark.parametrize("size", ["limit", "latest"])
def test_pages_of_a_transcript_part_no_call_from_its_result(api, format, size):
    create(api, "s", messages=WRITERS["responses"](TURN) + WRITERS["gemini"](TURN))
    path, query, pages = session_path("s", "/transcript"), {"format": format, size: 1}, []
    while not pages or pages[-1]["has_more"]:
        pages.append(body(api.get(path, params=query)))
        query = {"format": format, "cursor": pages[-1]["next_cursor"]}
    whole = body(api.get(path, params={"format": format}))["data"]
    assert len(pages) == 6
    assert [one for page in (pages if size == "limit" else reversed(pages)) for one in page["data"]] == whole


@pytest.mark.parametrize("message", [{"text": "Hi"}, {"type": "human", "content": "Hi"}, {"kind": "request"}])
def test_a_message_in_no_format_is_refused_by_name(chat, message):
    with pytest.raises(errors.InvalidRequest, match=r"messages\[1\].*none of the formats .*anthropic"):
        chat.append({"role": "user", "content": "Fine"}, message)
    assert chat.messages() == []


def _paths(value, path=()):
    yield path
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from _paths(child, (*path, key))


@each_format
@settings(max_examples=150)
@given(st.data())
def test_no_view_fails_on_a_message_that_was_accepted(format, data):
    written = json.loads(json.dumps(WRITERS[format](TURN)))
    junk = st.sampled_from([None, True, 7, "", "x", [], [None], [{}], {}, {"type": []}, "tool", "tool_result"])
    for _ in range(data.draw(st.integers(1, 3))):
        *path, last = data.draw(st.sampled_from([path for path in _paths(written) if len(path) > 1]))
        holder = written
        for key in path:
            holder = holder[key]
        holder[last] = json.loads(json.dumps(data.draw(junk)))
    try:
        entries = as_entries(labelled(written, format))
    except errors.InvalidRequest:
        entries = []
    for at, message in enumerate(written, 50):  # Format 1 stored whatever passed as a chat message.
        stored = Entry(f"m{at}", at, None, "", message=msgspec.Raw(json.dumps(message)))
        with contextlib.suppress(errors.InvalidRequest):
            CODECS["chat"].check(stored.message, "message")
            entries.append(stored)
    for target in FORMATS:
        transcript_of(entries, target)
        fit(entries, count=None, format=target)
    encoded = [msgspec.json.encode(one) for one in entries]
    items = items_of(entries)
    assert len(list(map(read_searchable, encoded))) == len(items)
    msgspec.json.encode([EntryParser().parse(b",".join(encoded), True), [list(map(as_listed, one)) for one in items]])
