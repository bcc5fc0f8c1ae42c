"""Fetching and replacing a message by its id, and saving a chat of `UIMessage`s again."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from chatkeep import errors
from tests.formats.writers import WRITERS, Turn
from tests.support.api import assistant, body, create, entry, error, named, session_path, texts, user


def ui(message_id, role, *texts):
    return {"id": message_id, "role": role, "parts": [{"type": "text", "text": text} for text in texts]}


def ids(entries):
    return [one["id"] for one in entries]


def test_replaced_message_keeps_its_id_place_time_and_labels(keep, user_name, chat):
    before = chat.append(entry(user("PIN 0000"), id="pin", run_id="r"), assistant("Noted"))
    chat.set_summary("PIN 0000", through_id="pin")
    new = {"role": "model", "parts": [{"text": "Redacted"}]}
    assert chat.replace_message("pin", new) == chat.message("pin") == before[0] | {"message": new, "format": "gemini"}
    assert chat.messages()[1] == before[1]
    me = keep.user(user_name)
    assert (me.search("PIN"), [hit["role"] for hit in me.search("Redacted")]) == ([], ["assistant"])
    assert "PIN" not in str(chat.context())


def test_replacing_the_newest_message_renews_the_preview_and_other_branches_can_be_read(chat):
    chat.append(named("a", "b"))
    chat.append(named("c"), parent_id="a")
    chat.replace_message("c", user("New"))
    chat.replace_message("b", user("Aside"))
    assert (chat.info()["preview"], texts([chat.message("b")])) == ("New", ["Aside"])


def test_missing_deleted_invalid_and_streaming_messages_are_not_replaced(chat):
    chat.append(named("a", "gone"))
    chat.delete_message("gone")
    for message_id in ("gone", "never"):
        with pytest.raises(errors.NotFound):
            chat.replace_message(message_id, user("New"))
        with pytest.raises(errors.NotFound):
            chat.message(message_id)
    with pytest.raises(errors.InvalidRequest, match=r"message\.role"):
        chat.replace_message("a", {"content": "New"})
    with chat.reply() as reply:
        reply.write("Hel")
        with pytest.raises(errors.ReplyInProgress):
            chat.replace_message(reply.id, assistant("New"))
    assert texts(chat.messages()) == ["a", "Hel"]


def test_late_retry_of_a_replacement_does_not_undo_a_newer_one(api):
    create(api, "s", messages=named("a"))
    path = session_path("s", "/messages/a")
    for text, key in (("One", "k1"), ("Two", "k2"), ("One", "k1")):
        body(api.put(path, json={"message": user(text)}, headers={"Idempotency-Key": key}))
    assert body(api.get(path))["message"] == user("Two")
    assert error(api.put(path, json={"message": user("x"), "id": "b"}), 422)["param"] == "id"


def test_saving_a_chat_again_doubles_nothing_and_updates_a_continued_message(keep, user_name, chat):
    first = chat.append(ui("u1", "user", "Hi"), ui("a1", "assistant", "Looking"))
    again = [ui("u1", "user", "Hi"), ui("a1", "assistant", "Looking", " and found")]
    chat.append(again)
    assert chat.info()["preview"] == "Looking and found" and keep.user(user_name).search("found")
    chat.extend([*again, ui("u2", "user", "Thanks")])
    assert chat.transcript("ai_sdk_ui") == [*again, ui("u2", "user", "Thanks")]
    assert [one["created_at"] for one in chat.messages()[:2]] == [one["created_at"] for one in first]


def test_several_writers_saving_one_chat_store_it_once(chat):
    saved = [ui(f"m{at}", "user", str(at)) for at in range(6)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: chat.append(saved[:count]), [1, 2, 3, 4, 5, 6] * 2))
    assert chat.transcript("ai_sdk_ui") == saved and len(chat.messages(branches="all")) == 6


def test_regenerated_reply_starts_a_branch_and_another_apis_message_stays(chat):
    question = ui("u1", "user", "Hi")
    chat.append(question, ui("a1", "assistant", "One"))
    chat.append(question, second := ui("a2", "assistant", "Two"))
    chat.append(entry(assistant("A person here"), id="staff"))
    chat.append(question, second, ui("u2", "user", "Hello"))
    assert (ids(chat.messages()), len(chat.messages(branches="all"))) == (["u1", "a2", "staff", "u2"], 5)


@pytest.mark.parametrize("format", ["chat", "anthropic", "responses", "pydantic_ai"])
def test_saving_a_converted_transcript_again_changes_nothing(chat, format):
    before = chat.append(WRITERS[format](Turn()))
    loaded = chat.transcript("ai_sdk_ui")
    chat.append(loaded, ui("next", "user", "Thanks"))
    assert chat.messages()[:-1] == before and chat.transcript("ai_sdk_ui")[:-1] == loaded


def test_messages_without_an_id_each_get_one(chat):
    stored = chat.append(ui("", "assistant", "One"), ui("", "assistant", "Two"))
    assert ids(chat.transcript("ai_sdk_ui")) == ids(stored) and len(set(ids(stored))) == 2
