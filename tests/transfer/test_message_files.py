"""Files of messages, in each of our formats."""

import pytest

from tests.formats.writers import FORMATS, WRITERS, Turn
from tests.support.api import assistant, user
from tests.transfer.samples import causes, counts, lines, messages_of, only_chat


@pytest.mark.parametrize("name", FORMATS)
def test_messages_are_stored_as_an_append_would_store_them(alice, save, name):
    messages = WRITERS[name](Turn())
    report = alice.import_files(save(messages), save(lines(*messages)), save({"messages": messages}))
    assert (counts(report), causes(report), report["differing"]) == ({"created": 1, "unchanged": 2}, [], [])
    assert messages_of(alice) == messages
    assert alice.search("Rotterdam") and alice.search("ZX81")
    imported = only_chat(alice).messages()
    appended = alice.create_session(messages=messages).messages()
    assert [entry.get("format") for entry in imported] == [entry.get("format") for entry in appended]


@pytest.mark.parametrize("name", FORMATS)
def test_chats_that_differ_only_in_their_answer_stay_two(alice, save, name):
    paths = [save(WRITERS[name](Turn(answer=answer))) for answer in "ab"]
    assert counts(alice.import_files(paths)) == {"created": 2}


GEMINI = [{"parts": [{"text": "Q"}]}, {"role": "model", "parts": [{"text": "A"}]}]
ANSWER_ITEM = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]}


@pytest.mark.parametrize(
    "request_body",
    [
        {"contents": GEMINI, "systemInstruction": {"role": "user", "parts": [{"text": "S"}]}},
        {"contents": GEMINI, "system_instruction": "S"},
        {"messages": [user("Q"), assistant("A")], "system": [{"type": "text", "text": "S"}]},
        {"input": [user("Q"), ANSWER_ITEM], "instructions": "S"},
        {"input": [user("Q")], "output": [ANSWER_ITEM], "instructions": "S"},
    ],
)
def test_a_request_keeps_its_system_prompt(alice, save, request_body):
    assert alice.import_files(save(request_body))["ok"]
    alice.export(path := save(b""), format="openai")
    [example] = path.read_text().splitlines()
    assert example.count('"role"') == 3
    assert example.index('"system"') < example.index('"S"') < example.index('"Q"') < example.index('"A"')


def test_a_message_that_its_format_refuses_is_named(alice, save):
    [cause] = causes(alice.import_files(save([user("Q"), {"type": "function_call", "name": "f"}])))
    assert "messages[1]" in cause and "call_id" in cause
