"""Small requests that name, unpack or echo a great deal."""

import base64
import io
import json
import zipfile

import pytest
from langchain_core.messages import HumanMessage

from chatkeep import Chatkeep
from chatkeep.langgraph import ChatkeepSaver
from chatkeep.model import limits
from chatkeep.model.limits import MIB
from chatkeep.transfer import importer
from tests.checkpointer.graphs import chain, on
from tests.support.api import body, entries, error, user

PATH = "/v1/sessions/s"
NOTHING = ["null", ""]


def put(api, checkpoint_id, metadata=NOTHING, runs=(), **more):
    values = {"messages": ["msgpack", "", [[[], 0, runs]]]} if runs else {}
    checkpoint = {"created_at": "2027-01-01T00:00:00Z", "state": [NOTHING, metadata, values, []]}
    update = {"checkpoint_id": checkpoint_id, "checkpoint": checkpoint | {"transcript_channel": "messages"}}
    return api.put(f"{PATH}/checkpoints", json=update | more)


def zeros(size):
    return ["bytes", base64.b64encode(bytes(size)).decode()]


def test_an_append_cannot_echo_more_than_the_limit_and_then_stores_nothing(api):
    small = {"id": "a", "message": user("x")}
    body(api.post("/v1/sessions", json={"id": "s", "messages": [small | {"custom_data": {"k": "x" * MIB}}]}), 201)
    assert (
        "64 MiB" in error(api.post(f"{PATH}/messages", json={"messages": [user("new"), *[small] * 65]}), 413)["message"]
    )
    assert len(entries(api, "s")) == 1
    assert len(body(api.post(f"{PATH}/messages", json={"messages": [small] * 3}), 201)["data"]) == 3


def test_a_page_of_checkpoints_and_an_export_are_cut_by_their_unpacked_size(api):
    for number in range(7):
        body(put(api, f"c{number}", zeros(5 * MIB)))
    pages = [body(api.get("/v1/checkpoints"))]
    while pages[-1]["has_more"]:
        pages.append(body(api.get("/v1/checkpoints", params={"cursor": pages[-1]["next_cursor"]})))
    assert [[one["id"] for one in page["data"]] for page in pages] == [["c6", "c5"], ["c4", "c3"], ["c2", "c1"], ["c0"]]
    lines = map(json.loads, api.get(f"{PATH}/export").text.splitlines())
    assert [line["checkpoint"]["id"] for line in lines if "checkpoint" in line] == [f"c{n}" for n in range(7)]


def test_a_checkpoint_cannot_name_its_pieces_over_and_over(api):
    pieces = [{"id": f"m{number}", "message": user("x")} for number in range(1000)]
    again = [[-1000, 1000]] * 4999
    error(put(api, "c0", runs=[[10**9, 1000], *again], pieces=pieces), 422)
    body(put(api, "c1", runs=[[10**9, 1000]], pieces=pieces))
    assert "repeats" in error(put(api, "c2", runs=[[1, 1000], *again]), 422)["message"]


def test_a_thread_that_is_too_large_for_one_answer_loads_whole(server):
    name = "long-thread"
    texts = [letter * 9 * MIB for letter in "abcde"]
    with Chatkeep(server.url, key=server.service_key) as keep:
        graph = chain(ChatkeepSaver(keep, name), lambda _: {})
        for text in texts:
            graph.invoke({"messages": [HumanMessage(text)]}, on("s"))
        cold = chain(ChatkeepSaver(keep, name), lambda _: {}).get_state(on("s"))
    assert [message.content for message in cold.values["messages"]] == texts
    assert "in_parts" in error(server.as_user(name).get(f"{PATH}/checkpoints"), 413)["message"]


@pytest.fixture
def import_file(tmp_path):
    def run(content):
        (path := tmp_path / "conversations.jsonl").write_bytes(content)
        with Chatkeep(tmp_path / "db") as keep:
            return keep.user("ann").import_files(path)

    return run


def test_an_import_gives_up_on_a_file_of_failures_and_lists_only_so_many(import_file, monkeypatch):
    good = json.dumps({"messages": [user("hi")]}).encode() + b"\n"
    report = import_file(good + b"{}\n" * 50_000)
    assert len(report["failures"]) == 10_001 and "not read" in report["failures"][-1]["cause"]
    monkeypatch.setattr(importer, "_MOST_FAILURES_LISTED", 5)
    report = import_file((good + b"{}\n") * 20)
    assert len(report["failures"]) == 6 and report["failures"][-1]["cause"] == "15 failures are not listed."


def test_a_zip_with_too_many_names_is_refused(import_file):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for number in range(limits.ZIP_DIRECTORY_BYTES // 60_000 + 1):
            archive.writestr(f"{number:060000}.json", "")
    assert "list of files" in import_file(packed.getvalue())["failures"][0]["cause"]
