"""Files' names, and the text of plain-text files."""

import base64
import io

import pytest

from chatkeep.history.checkpoints.saving import save_update
from chatkeep.history.files.rows import CHUNK_BYTES
from chatkeep.history.files.uploads import upload_file
from chatkeep.history.search import file_texts
from chatkeep.history.sessions import deletion, lifecycle
from chatkeep.maintenance.indexing import finish_indexing, forget_index
from chatkeep.maintenance.upkeep import scrub
from chatkeep.model.checkpoints import CheckpointUpdate
from chatkeep.model.files import NewUpload
from chatkeep.model.sessions import Fork, NewSession
from tests.search.test_index import found
from tests.support.api import checkpoint_update, entry, user
from tests.support.stores import ALICE, BOB, all_rows, files_holding, opened, problems, request
from tests.web.attached import PDF, File, by_id, chat_part, png, questions, results, text_file

pytestmark = pytest.mark.anyio

NOTES = text_file("The ferry to Zanzibar leaves at dawn", "itinerary.txt")


@pytest.fixture
async def db(store):
    async with opened(store) as db:
        yield db


async def start(db, *messages, session_id="s"):
    await lifecycle.create_session(db, ALICE, request(NewSession, id=session_id, messages=messages))


async def upload(db, file, owner=ALICE):
    await upload_file(db, owner, NewUpload(io.BytesIO(file.content), file.name, "user_data"), quota=1)


async def assert_always(db, **expected):
    """Each word finds these messages as the index is, once it has caught up, and when it is made anew."""
    for steps in ((), (finish_indexing,), (forget_index, finish_indexing)):
        for step in steps:
            assert not await step(db)
        assert {word: [hit.message_id for hit in await found(db, word)][::-1] for word in expected} == expected
        assert await problems(db) == []


async def test_inline_files_are_searched_in_every_format(db):
    asked = questions("Look", NOTES, PDF)
    await start(db, *asked.values())
    await assert_always(db, zanzibar=[*asked], itinerary=[*asked], ticket=[*asked], platform=[])
    hit, *_ = await found(db, "zanzibar")
    assert "ferry to Zanzibar leaves" in hit.snippet
    assert [hit.snippet[match.start : match.end] for match in hit.matches] == ["Zanzibar"]


async def test_files_in_tools_results_are_searched(db):
    returned = results(NOTES)
    await start(db, *(one for pair in returned.values() for one in pair))
    await assert_always(db, zanzibar=[*returned])


async def test_uploads_are_searched_where_they_are_named(db):
    for file in (NOTES, PDF, text_file("Unnamed", "spare.txt")):
        await upload(db, file)
    by_path = {"type": "input_file", "file_url": f"/v1/files/{NOTES.id}/content"}
    await start(
        db,
        entry(user([by_id(NOTES), by_id(PDF)]), id="id"),
        entry(user([by_path]), id="path", format="responses"),
        entry(user([chat_part(NOTES._replace(name="copy.txt"))]), id="inline"),
    )
    named = ["id", "path"]
    await assert_always(db, zanzibar=[*named, "inline"], itinerary=named, ticket=["id"], platform=[], unnamed=[])
    await lifecycle.fork_session(db, ALICE, "s", request(Fork, message_id="id"))
    await deletion.delete_session(db, ALICE, "s")
    await assert_always(db, zanzibar=["id"], itinerary=["id"])


async def test_an_id_that_was_not_the_owners_when_it_was_named_adds_nothing(db):
    await upload(db, NOTES, BOB)
    await start(db, entry(user([by_id(NOTES), chat_part(PDF)]), id="early"))
    await assert_always(db, zanzibar=[], ticket=["early"])
    await upload(db, NOTES)
    await assert_always(db, zanzibar=[], itinerary=[])


async def test_base64_that_stays_in_its_message_is_searched(db):
    wrapped = base64.encodebytes(text_file("Wrapped " * 20).content).decode()
    parts = [
        chat_part(File("a.txt", "text/plain", b"Tiny")),
        chat_part(File("b.txt", "text/plain", b"Binary\0")),
        *({"type": "file", "file": {"file_data": data}} for data in (wrapped, "é", "A")),
    ]
    await start(db, entry(user(parts), id="m"))
    await assert_always(db, tiny=["m"], wrapped=["m"], binary=[])


async def test_only_the_start_of_the_first_five_text_files_is_searched(db):
    long = text_file("inside".rjust(CHUNK_BYTES - 2) + " é beyond")
    files = [PDF, long, long, *(text_file(f"text{number}", f"name{number}.txt") for number in range(2, 7))]
    await start(db, entry(user([*map(chat_part, files)]), id="m"))
    await assert_always(db, inside=["m"], beyond=[], text5=["m"], text6=[], name6=["m"])


async def test_only_plain_text_is_loaded_and_other_sessions_ask_for_no_file(db, monkeypatch):
    monkeypatch.setattr(file_texts, "_FIRST_CHUNK", "not SQL")
    await start(db, questions("Look", png(9), PDF._replace(media_type="text/plain"))["chat"])
    await assert_always(db, ticket=["chat"])
    await deletion.delete_session(db, ALICE, "s")
    monkeypatch.setattr(file_texts, "_USED_FILES", "not SQL")
    remote = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    await start(db, entry(user(["Look", remote]), id="m"), session_id="plain")
    await assert_always(db, look=["m"])


async def test_a_file_that_only_a_graphs_state_holds_is_not_searched(db):
    await start(db, entry(user([by_id(NOTES)]), id="piece"))  # It has the piece's id, and names the file in advance.
    await assert_always(db, zanzibar=[])
    await save_update(db, ALICE, "s", request(CheckpointUpdate, **checkpoint_update([chat_part(NOTES)])))
    assert [row["id"] for row in (await all_rows(db))["files"]] == [NOTES.id]
    await assert_always(db, zanzibar=[], itinerary=[])


async def test_the_words_go_with_the_message(db, store):
    named = text_file("Quokka sightings", "wombat.txt")
    await upload(db, named)
    await start(db, entry(user([chat_part(NOTES), by_id(named)]), id="gone"), entry(user("Ferry"), id="kept"))
    await assert_always(db, zanzibar=["gone"], quokka=["gone"], wombat=["gone"])
    await deletion.delete_message(db, ALICE, "s", "gone")
    assert await found(db, "zanzibar") == [] and await scrub(db)
    words = ("zanzibar", "Zanzibar", "quokka", "Quokka", "wombat", "itinerary")
    rows = repr(await all_rows(db))
    assert not [word for word in words if word in rows or (store.endswith(".db") and files_holding(store, word))]
    await assert_always(db, zanzibar=[], quokka=[], wombat=[], ferry=["kept"])


async def test_a_name_that_a_file_gets_after_it_was_indexed_is_searched(db):
    await start(db, user([chat_part(PDF._replace(name="first.pdf"))]), entry(user([by_id(PDF)]), id="named"))
    await assert_always(db, ticket=[])
    await upload(db, PDF)
    await assert_always(db, ticket=["named"])
