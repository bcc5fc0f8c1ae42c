"""Files in each format of export, and on their way back in."""

import base64
import json
import random

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

from chatkeep import Chatkeep
from chatkeep.langgraph import ChatkeepSaver
from tests.support.api import assistant, user
from tests.support.keeps import new_name
from tests.transfer.samples import PDF, causes, counts, png

LARGE = random.Random(1).randbytes(500_000)  # Three chunks.


def naming(file_id):
    return user([{"type": "text", "text": "Look"}, {"type": "file", "file": {"file_id": file_id}}])


def uploads_of(owner):
    """Each with whether a message holds it."""
    return {
        one["filename"]: (one["id"], one["purpose"], owner.files.read(one["id"]), one["expires_at"] is None)
        for one in owner.files.all()
    }


def exported(source, path, format="chatkeep"):
    source.export(path, format=format)
    return path.read_text()


def names_in(archive):
    return [line["file"]["filename"] for line in map(json.loads, archive.splitlines()) if "file" in line]


@pytest.fixture
def filled(alice):
    large = alice.files.upload(LARGE, filename='Tromsø "1" \\ 100%22.bin', purpose="assistants")["id"]
    alice.session("one").append(naming(large), naming("file-" + "0" * 40))
    alice.session("two").append(naming(large), naming(alice.files.upload(PDF, filename="times.pdf")["id"]))
    alice.files.upload(png("unused"), filename="unused.png")
    return alice


def test_named_and_unused_uploads_travel_once(filled, keep, tmp_path):
    path = tmp_path / "archive"
    assert len(names_in(exported(filled, path))) == 3
    other = keep.user(new_name())
    assert (other.import_files(path, dry_run=True)["files"], other.files.all()) == (3, [])
    for expected in ({"created": 2}, {"unchanged": 2}):
        report = other.import_files(path)
        assert (counts(report), report["ok"], uploads_of(other)) == (expected, True, uploads_of(filled))
    other.session("two").delete()
    assert uploads_of(other).keys() == uploads_of(filled).keys() - {"times.pdf"}


def test_a_sessions_export_holds_only_the_files_that_it_names(filled, tmp_path):
    [name] = names_in(exported(filled.session("one"), tmp_path / "archive"))
    assert name.startswith("Tromsø")


def test_an_archive_of_only_uploads_imports(alice, embedded, tmp_path):
    alice.files.upload(PDF, filename="times.pdf")
    alice.export(path := tmp_path / "archive")
    assert (other := embedded.user(new_name())).import_files(path)["ok"] and uploads_of(other) == uploads_of(alice)


SPOILERS = {
    "a lost chunk": lambda head, chunks: [head, *chunks[1:]],
    "swapped chunks": lambda head, chunks: [head, *reversed(chunks)],
    "a repeated chunk": lambda head, chunks: [head, *chunks, chunks[0]],
    "a cut chunk": lambda head, chunks: [head, chunks[0][:99], *chunks[1:]],
    "bad base64": lambda head, chunks: [head, '{"chunk":"é"}', *chunks],
    "no chunks": lambda head, chunks: [head],
    "a cut first line": lambda head, chunks: [head[:20], *chunks],
    "no first line": lambda head, chunks: chunks,
    "no lines": lambda head, chunks: [],
    "a bad name": lambda head, chunks: [head.replace("Troms", "\\u0000"), *chunks],
    "too large": lambda head, chunks: [head.replace(":500000", ":500000000"), *chunks],
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_damaged_file_is_reported_and_a_sound_archive_mends_it(filled, embedded, save, tmp_path, spoil):
    lines = exported(filled, path := tmp_path / "archive").splitlines()
    at = next(at for at, line in enumerate(lines) if "Tromsø" in line)
    lines[at : at + 4] = spoil(lines[at], lines[at + 1 : at + 4])
    report = (other := embedded.user(new_name())).import_files(save("\n".join(lines).encode()))
    assert (counts(report), len(causes(report)), report["ok"]) == ({"created": 2}, 1, False)
    assert uploads_of(other).keys() == {"times.pdf", "unused.png"}
    assert other.import_files(path)["ok"] and uploads_of(other) == uploads_of(filled)


def test_an_archive_that_ends_inside_a_file_is_reported(filled, embedded, save, tmp_path):
    cut = exported(filled, tmp_path / "archive").encode()[:300_000]
    damaged, cut_short = causes((other := embedded.user(new_name())).import_files(save(cut)))
    assert ("Tromsø" in damaged, "cut short" in cut_short, list(uploads_of(other))) == (True, True, ["unused.png"])


def test_a_file_that_only_a_graphs_state_names_needs_the_private_scope(http_server, embedded, tmp_path):
    with Chatkeep(http_server.url, key=http_server.service_key) as keep:
        owner = keep.user(name := new_name())
        file_id = owner.files.upload(PDF, filename="times.pdf")["id"]
        builder = StateGraph(MessagesState).add_node("idle", lambda _: {}).add_edge(START, "idle")
        graph, thread = builder.compile(ChatkeepSaver(keep, name)), {"configurable": {"thread_id": "t"}}
        graph.invoke({"messages": [HumanMessage([{"type": "file", "file_id": file_id}], id="q")]}, thread)
        graph.update_state(thread, {"messages": [HumanMessage("Never mind", id="q")]})
        owner.export(path := tmp_path / "private")
        with Chatkeep(http_server.url, key=owner.token(scopes=["read"])["token"]) as limited:
            for source in (limited.user(), limited.user().session("t", create=False)):
                assert names_in(exported(source, tmp_path / "public")) == []
        assert (other := embedded.user(new_name())).import_files(path)["ok"]
        assert uploads_of(other) == uploads_of(owner) == {"times.pdf": (file_id, "user_data", PDF, True)}


def test_markdown_leaves_out_base64_that_is_inside_a_text(alice, tmp_path):
    data = base64.b64encode(LARGE[:3000]).decode()
    fetched = {"type": "web_fetch_tool_result", "tool_use_id": "c", "content": {"source": {"data": data}}}
    alice.session("s").append(user(f"See ![](data:image/png;base64,{data})"), assistant([fetched]))
    markdown = exported(alice, tmp_path / "out", "markdown")
    assert markdown.count("(not shown)") == 2 and data[:20] not in markdown


def test_fine_tuning_has_the_bytes_of_files_and_markdown_only_their_names(alice, tmp_path):
    inline, named = (base64.b64encode(png(seed)).decode() for seed in ("inline", "named"))
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{inline}"}}
    notes = {"type": "file", "file": {"file_id": alice.files.upload(b"06:25", filename="notes.txt")["id"]}}
    photo = {"type": "file", "file": {"file_id": alice.files.upload(png("named"))["id"], "filename": "photo.png"}}
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": inline}}
    call = {"type": "tool_use", "id": "c", "name": "crop", "input": {"image": inline}}
    alice.session("s").append(user([image, photo, notes]), assistant([block, call]))
    example = exported(alice, tmp_path / "out", "openai")
    assert json.loads(example)["messages"][0]["content"] == [
        image,
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{named}"}},
        {"type": "text", "text": "notes.txt:\n06:25"},
    ]
    markdown = exported(alice, tmp_path / "out", "markdown")
    assert "Not shown: image\n\nNot shown: photo.png" in markdown and inline not in markdown
    assert "chatkeep" not in markdown + example
