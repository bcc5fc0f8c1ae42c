"""Importing again adds only what is new, and never merges two chats."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from chatkeep.transfer import importer, parts
from tests.support.api import named, texts, user
from tests.support.keeps import new_name
from tests.transfer.samples import (
    EXCHANGES,
    NOON,
    WITH_UPLOAD,
    branches_of,
    chain,
    chatgpt,
    counts,
    node,
    only_chat,
    sharegpt,
)


@pytest.fixture(params=["whole", "in parts"])
def any_length(request, monkeypatch):
    if request.param == "in parts":
        monkeypatch.setattr(parts, "BATCH_ITEMS", 1)


def reworded(export, key, message):
    export["mapping"][key]["message"] = message
    return export


def test_a_rerun_adds_nothing(alice, save):
    paths = [save(export) for name, export in EXCHANGES.items() if name != "messages"]
    assert counts(alice.import_files(paths)) == {"created": 7}
    before = alice.sessions()
    report = alice.import_files(paths)
    assert (counts(report), report["messages_added"], report["ok"]) == ({"unchanged": 7}, 0, True)
    assert alice.sessions() == before


def test_a_newer_export_adds_its_messages_and_keeps_a_rename_and_a_deletion(alice, save, any_length):
    older = save(chain("a", "b", "c"))
    alice.import_files(older)
    chat = only_chat(alice)
    chat.update(title="Mine")
    for entry in chat.messages()[1:]:
        chat.delete_message(entry["id"])
    newer = save(chain("a", "b", "c", "d", "e", title="Theirs"))
    preview = alice.import_files(newer, dry_run=True)
    assert texts(chat.messages()) == ["a"]
    report = alice.import_files(newer)
    assert (counts(report), report["messages_added"]) == ({"updated": 1}, 2)
    assert preview == report | {"dry_run": True}
    assert counts(alice.import_files(older)) == {"unchanged": 1}
    assert (texts(chat.messages()), chat.info()["title"]) == (["a", "d", "e"], "Mine")


def test_a_newer_export_moves_the_head_to_a_regenerated_reply(alice, save, any_length):
    alice.import_files(save(chain("a", "b")))
    alice.import_files(save(chain("a", "c")))
    chat = only_chat(alice)
    assert (texts(chat.messages()), texts(chat.messages(branches="all"))) == (["a", "c"], ["a", "b", "c"])


def test_a_conversation_continued_here_stays_current(alice, save, any_length):
    alice.import_files(save(chain("a", "b")))
    chat = only_chat(alice)
    chat.append(user("here"))
    alice.import_files(save(chain("a", "b", "there", "more")))
    assert texts(chat.messages()) == ["a", "b", "here"]
    assert texts(chat.messages(branches="all")) == ["a", "b", "here", "there", "more"]


def test_a_rerun_leaves_the_branch_that_was_chosen_here(alice, save, any_length):
    replies = [(key, "q", node("assistant", key)) for key in "ab"]
    path = save(chatgpt(("q", None, node("user", "q")), *replies, current="a"))
    alice.import_files(path)
    chat = only_chat(alice)
    assert texts(chat.messages()) == ["q", "a"]
    chat.update(head_id=chat.messages(branches="all")[2]["id"])
    alice.import_files(path)
    assert texts(chat.messages()) == ["q", "b"]


def test_a_message_that_changed_at_its_source_is_counted_and_the_stored_one_stays(alice, save, any_length):
    alice.import_files(save(chain("a", "b")))
    export = reworded(chain("a", "b"), "b", node("assistant", "redacted"))
    report = alice.import_files(path := save(export))
    assert (report["messages_differing"], report["ok"]) == (1, True)
    assert report["differing"] == [{"where": f'{path} ("Trains")', "session_id": only_chat(alice).id}]
    assert branches_of(alice) == [["a", "b"]]


@pytest.mark.parametrize("is_one_file", [True, False])
@pytest.mark.parametrize(
    "pair",
    [
        (chain("a", "b"), chain("x", "y")),
        (chain("a", "b"), chain("a", "y", id="c2")),
        (chain("a", "b"), chatgpt(("a", None, node("user", "a", NOON + 60)), ("b", "a", node("assistant", "y")))),
        (chain("a", "b", "c"), reworded(chain("a", "b", "c"), "c", node("user", "y"))),
        (sharegpt(("human", "a"), ("gpt", "b"), id="1"), sharegpt(("human", "a"), ("gpt", "y"), id="1")),
        (sharegpt(("human", "a")), sharegpt(("human", "a"), ("gpt", "y"))),
    ],
    ids=[
        "same id",
        "same opening",
        "both",
        "both, and the same message ids",
        "both, without message ids",
        "one starts the other, without ids",
    ],
)
def test_two_chats_are_not_merged(alice, save, pair, is_one_file):
    paths = [save(pair)] if is_one_file else [save(one) for one in pair]
    assert counts(alice.import_files(paths)) == {"created": 2}
    assert counts(alice.import_files(paths)) == {"unchanged": 2}
    first, second = branches_of(alice)
    assert (first[0], second[-1]) == ("a", "y") and "y" not in first


@pytest.mark.parametrize("source", WITH_UPLOAD)
def test_a_renamed_or_moved_upload_does_not_double_the_chat(alice, save, any_length, source):
    alice.import_files(save(WITH_UPLOAD[source]("old")))
    fork = only_chat(alice).fork()
    for _ in range(2):
        report = alice.import_files(save(WITH_UPLOAD[source]("new")))
        assert (counts(report), len(alice.sessions())) == ({"unchanged": 1}, 2)
        assert [one["session_id"] != fork.id for one in report["differing"]] == [True]


def test_one_file_with_both_names_of_an_upload_holds_two_chats(alice, save, monkeypatch):
    monkeypatch.setattr(importer, "BATCH_SESSIONS", 1)
    assert counts(alice.import_files(save([WITH_UPLOAD["chatgpt"](name) for name in "ab"]))) == {"created": 2}


def labels(owner):
    info = only_chat(owner).info()
    return info["title"], info["archived"]


def test_title_and_archived_follow_a_newer_export_and_not_an_older_one(alice, save, any_length):
    older = save(chain("a", "b", update_time=NOON + 10))
    newer = save(chain("a", "b", update_time=NOON + 20, title="Boats", is_archived=True))
    alice.import_files(older)
    assert (counts(alice.import_files(newer, dry_run=True)), labels(alice)) == ({"updated": 1}, ("Trains", False))
    assert (counts(alice.import_files(newer)), labels(alice)) == ({"updated": 1}, ("Boats", True))
    assert (counts(alice.import_files(older, newer)), labels(alice)) == ({"unchanged": 2}, ("Boats", True))
    assert (len(alice.search("Boats")), alice.search("Trains")) == (1, [])


@pytest.mark.parametrize(
    ("change", "expected"), [({"title": "Mine"}, ("Mine", True)), ({"archived": False}, ("Boats", False))]
)
def test_a_label_that_was_set_here_stays(alice, save, change, expected):
    alice.import_files(save(chain("a")))
    only_chat(alice).update(**change)
    alice.import_files(save(chain("a", title="Boats", is_archived=True)))
    assert labels(alice) == expected


def test_a_rename_survives_a_move_to_another_store(embedded, alice, save, tmp_path):
    alice.import_files(path := save(chain("a")))
    only_chat(alice).update(title="Mine", archived=True)
    alice.export(tmp_path / "moved.jsonl")
    moved = embedded.user(new_name())
    moved.import_files(tmp_path / "moved.jsonl")
    assert (counts(moved.import_files(path)), labels(moved)) == ({"unchanged": 1}, ("Mine", True))


def test_a_longer_chat_with_the_same_id_and_no_message_ids_is_extended(alice, save):
    alice.import_files(save(sharegpt(("human", "a"), id=7)), save(sharegpt(("human", "a"), ("gpt", "b"), id=7)))
    assert branches_of(alice) == [["a", "b"]]


def test_equal_chats_without_ids_all_land_once(alice, save):
    same = sharegpt(("human", "a"))
    assert counts(alice.import_files(save([same] * 2))) == {"created": 2}
    assert counts(alice.import_files(save([sharegpt(("human", "b")), *[same] * 3]))) == {"created": 2, "unchanged": 2}


def test_an_archived_session_is_not_merged_into_a_namesake(embedded, alice, tmp_path, any_length):
    bob, path = embedded.user(f"not-{alice.info()['user']}"), tmp_path / "bob.jsonl"
    alice.create_session("default", messages=named("hi", "alice"))
    bobs = bob.create_session("default", messages=named("hi", "bob"))
    bob.export(path)
    alice.import_files(path)
    bobs.append(named("more"))
    bob.export(path)
    assert counts(alice.import_files(path)) == {"updated": 1}
    assert texts(alice.session("default").messages()) == ["hi", "alice"]
    assert texts(alice.session("default~2").messages()) == ["hi", "bob", "more"]


def test_imports_at_the_same_time_store_each_chat_once(alice, save):
    path = save([chain("a", "b", id=number) for number in range(20)])
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(alice.import_files, [path] * 4))
    assert sum(report["created"] for report in reports) == 20 and all(report["ok"] for report in reports)
    assert branches_of(alice) == [["a", "b"]] * 20
