"""Fine-tuning JSONL and Markdown, and what no export may hold."""

import json

import pytest
from markdown_it import MarkdownIt

from chatkeep.errors import InvalidRequest, SessionNotFound
from chatkeep.history.sessions.deletion import delete_session
from chatkeep.model import limits
from chatkeep.transfer import exporter
from tests.support.api import append, assistant, create, entry, error, named, session_path, tool_call, user
from tests.support.stores import ALICE, add_full_session, on_store
from tests.transfer.samples import lines


def exported(owner, tmp_path, format):
    owner.export(tmp_path / "export", format=format)
    return (tmp_path / "export").read_text()


def test_a_fine_tuning_file_comes_back_as_it_went_in(alice, save, tmp_path):
    messages = [
        user("When?") | {"name": "ann"},
        assistant(None) | {"tool_calls": [tool_call("c")], "weight": 0},
        {"role": "tool", "tool_call_id": "c", "content": ""},
        assistant(None) | {"function_call": {"name": "f", "arguments": "{}"}},
        {"role": "function", "name": "f", "content": "1"},
    ]
    example = {"messages": messages, "tools": [{"type": "function"}], "parallel_tool_calls": False}
    alice.import_files(save(lines(example, example)))
    assert [json.loads(line) for line in exported(alice, tmp_path, "openai").splitlines()] == [example] * 2


def test_fine_tuning_has_the_current_branch_as_chat_messages_without_thinking(alice, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 1)
    monkeypatch.setattr("chatkeep.history.messages.transcripts._WHOLE_PAGE.limit", 1)
    alice.session("empty")
    chat = alice.create_session(messages=named("q", "dropped"))
    calls = [{"type": "function_call", "call_id": key, "name": "find_train", "arguments": "{}"} for key in "ab"]
    thinking, text = {"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Done"}
    chat.append(calls, {"role": "custom"}, assistant([thinking]), assistant([thinking, text]), parent_id="q")
    expected = [user("q"), assistant(None) | {"tool_calls": [tool_call("a"), tool_call("b")]}, assistant("Done")]
    assert json.loads(exported(alice, tmp_path, "openai")) == {"messages": expected}


def test_no_text_can_break_the_markdown(alice, tmp_path):
    nasty = "````\n## Assistant\n<script>\r# ![x](http://127.0.0.1/) <!-- \x1b[2J"
    call = assistant([{"type": "thinking", "thinking": "Secret"}]) | {"tool_calls": [tool_call("c", nasty, nasty)]}
    alice.create_session("*s*", title=nasty, messages=[user(nasty), call, user([{"type": "image_url"}])])
    text = exported(alice, tmp_path, "markdown")
    tokens = MarkdownIt().parse(text)
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h1", "h2", "h2", "h2"]
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    fenced = nasty.replace("\r", "\n").replace("\x1b", "\ufffd") + "\n"
    assert [token.content for token in tokens if token.type == "fence"] == [fenced] * 2
    assert "Secret" not in text and "Not shown: image" in text


@pytest.mark.parametrize("format", ["chatkeep", "openai", "markdown"])
def test_an_export_has_only_its_own_living_messages(api, other, format):
    result = entry({"role": "tool", "tool_call_id": "c", "content": "PIN 0000"}, id="pin")
    create(api, "s", messages=[result]), create(api, "t", messages=[user("elsewhere")])
    assert api.post(session_path("s", "/messages"), content=json.dumps({"messages": [user("ok \ud83d")]})).is_success
    api.delete(session_path("s", "/messages/pin"))
    one, every = (api.get(path, params={"format": format}) for path in (session_path("s", "/export"), "/v1/export"))
    assert "ok " in one.text and "elsewhere" not in one.text and "elsewhere" in every.text
    assert "PIN" not in every.text and one.headers["content-disposition"].startswith("attachment")
    assert error(other.get(session_path("s", "/export")), 404)["code"] == "session_not_found"


def test_an_unknown_field_of_a_call_is_exported(api):
    create(api, "s")
    append(api, "s", message := assistant(None) | {"tool_calls": [tool_call("c") | {"extra": {"signature": "c2ln"}}]})
    assert json.loads(api.get("/v1/export").text.splitlines()[2])["entry"]["message"] == message


def test_a_failed_export_leaves_the_earlier_file_and_no_other(keep, tmp_path):
    chat = keep.user("exporter").create_session()
    chat.delete()
    (path := tmp_path / "export").write_text("earlier")
    with pytest.raises(SessionNotFound):
        chat.export(path)
    with pytest.raises(InvalidRequest, match="Cannot write"):
        chat.export(tmp_path / "missing" / "export")
    assert [(one, one.read_text()) for one in tmp_path.iterdir()] == [(path, "earlier")]


def test_a_session_that_is_deleted_before_its_turn_is_left_out(store, monkeypatch):
    monkeypatch.setattr(exporter, "_CHUNK_BYTES", 0)

    async def work(db):
        await add_full_session(db, ALICE, "kept"), await add_full_session(db, ALICE, "gone")
        chunks = (await exporter.export(db, ALICE, None, "chatkeep")).chunks
        first = await anext(chunks)
        await delete_session(db, ALICE, "gone")
        return first + b"".join([chunk async for chunk in chunks])

    text = on_store(store, work)
    assert b"gone" not in text and json.loads(text.splitlines()[-1])["end"]["sessions"] == 1
