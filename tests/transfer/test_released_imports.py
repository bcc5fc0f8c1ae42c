"""Importing again into a store that format 1's code filled from the same files."""

import json
import subprocess
import sys

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage

from chatkeep import Chatkeep
from tests.formats.writers import WRITERS, Turn
from tests.support.api import assistant, texts, user
from tests.support.released import released_environment
from tests.support.servers import clean_environment
from tests.support.stores import on_store, problems
from tests.transfer.samples import (
    CODE_BLOCK,
    EXCHANGES,
    WITH_FILES,
    WITH_UPLOAD,
    chain,
    counts,
    librechat_reply,
    named_files,
    node,
    only_chat,
    openwebui_reply,
    thread,
    tool_node,
    widget_state,
    zip_of,
)

IMPORT = """
import sys
from pathlib import Path
from chatkeep import Chatkeep

with Chatkeep(sys.argv[1]) as keep:
    for path in Path(sys.argv[2]).glob("*.export"):
        assert keep.user(path.stem).import_files(path)["created"] == 1, path
    renamed, deleted = (keep.user(name) for name in ("renamed", "deleted"))
    renamed.session(renamed.sessions()[0]["id"]).update(title="Mine", archived=True)
    chat = deleted.session(deleted.sessions()[0]["id"])
    chat.delete_message(chat.messages()[-1]["id"])
"""
MARKED = node("assistant", 'See \ue200entity\ue202["city","Bergen"]\ue201【1†source】')
SYSTEM = [{"type": "text", "text": "Be brief"}]
CODE = openwebui_reply(content=f"A\n{CODE_BLOCK}\nB")
SAME = {
    **EXCHANGES,
    **{f"{name} file": WRITERS[name](Turn()) for name in ("chat", "langchain", "anthropic", "ai_sdk_model")},
    **{f"{name} with an id": {"id": 1, "messages": WRITERS[name](Turn())} for name in ("langchain", "anthropic")},
    "system blocks": {"id": 1, "system": SYSTEM, "messages": [user("Q")]},
    "dumpd": dumpd([HumanMessage("Q", name="ann"), AIMessage("A")]),
    "markers": thread(node("user", "Q"), MARKED),
    "opening with markers": thread(MARKED, node("user", "Q")),
    "thinking": thread(node("user", "Q"), tool_node("a8km123", "Hm"), node("assistant", "A")),
    "code": CODE,
    "deleted": CODE,
}
CALL = {"type": "tool_call", "tool_call": {"name": "f", "args": "{}", "output": "1"}}
SIGNED = {"type": "thinking", "thinking": "Hm", "signature": "s"}
# Each has one message that format 1 did not store.
RECOVERED = {
    "report": thread(node("user", "Q"), tool_node("t", "{}", chatgpt_sdk={"widget_state": widget_state("Hornbeam")})),
    "steer": librechat_reply(CALL, {"type": "steer", "steer": "By boat"}, {"type": "text", "text": "A"}),
    "lone thinking": [user("Q"), assistant([SIGNED]), assistant("A")],
}
UPLOADS = {f"{name} upload": export("old") for name, export in WITH_UPLOAD.items()}
ZIPS = {f"{name} zip": members for name, members in WITH_FILES.items()}


@pytest.fixture(scope="module")
def upgraded(new_store, tmp_path_factory):
    """Each file was imported by a user of its name."""
    store, folder = new_store(), tmp_path_factory.mktemp("released")
    for name, export in (SAME | RECOVERED | UPLOADS | dict.fromkeys(("renamed", "untouched"), chain("a"))).items():
        (folder / f"{name}.export").write_text(json.dumps(export))
    for name, members in ZIPS.items():
        (folder / f"{name}.export").write_bytes(zip_of(members))
    environment = clean_environment(**released_environment(1, folder))
    subprocess.run([sys.executable, "-c", IMPORT, store, folder], env=environment, check=True)
    with Chatkeep(store) as keep:
        yield keep
    assert on_store(store, problems) == []


@pytest.mark.parametrize("name", SAME)
def test_the_same_file_adds_nothing(upgraded, save, name):
    report = upgraded.user(name).import_files(save(SAME[name]))
    assert (counts(report), report["ok"]) == ({"unchanged": 1}, True)


@pytest.mark.parametrize("name", RECOVERED)
def test_what_was_left_out_joins_the_stored_chat(upgraded, save, name):
    report = upgraded.user(name).import_files(save(RECOVERED[name]))
    assert (counts(report), report["messages_added"]) == ({"updated": 1}, 1)


@pytest.mark.parametrize("name", WITH_UPLOAD)
def test_a_renamed_upload_does_not_double_the_chat(upgraded, save, name):
    assert counts(upgraded.user(f"{name} upload").import_files(save(WITH_UPLOAD[name]("new")))) == {"unchanged": 1}


@pytest.mark.parametrize("name", ZIPS)
def test_a_chat_keeps_its_id_and_gains_the_files_of_its_zip(upgraded, save, name):
    owner, fresh, path = upgraded.user(name), upgraded.user(f"fresh {name}"), save(zip_of(ZIPS[name]))
    session_id = only_chat(owner).id
    assert named_files(owner) == []
    report = owner.import_files(path)
    assert (counts(report), report["messages_added"], report["differing"]) == ({"updated": 1}, 0, [])
    fresh.import_files(path)
    assert only_chat(owner).id == only_chat(fresh).id == session_id
    assert named_files(owner) == named_files(fresh) != []
    assert counts(owner.import_files(path)) == {"unchanged": 1}


def test_a_label_that_may_be_a_persons_stays(upgraded, save):
    owner = upgraded.user("renamed")
    for title in ("Trains", "Boats"):
        owner.import_files(save(chain("a", "b", title=title)))
        chat = only_chat(owner)
        assert (chat.info()["title"], chat.info()["archived"], texts(chat.messages())) == ("Mine", True, ["a", "b"])


def test_labels_that_agree_with_an_export_follow_the_next(upgraded, save):
    owner = upgraded.user("untouched")
    owner.import_files(save(chain("a")))
    owner.import_files(save(chain("a", title="Boats", is_archived=True)))
    info = only_chat(owner).info()
    assert (info["title"], info["archived"]) == ("Boats", True)
