"""A marker goes in by every way, and after each kind of delete it is in no table and no file.

The routes come from the app and the tables from the database, so new ones fall under this by themselves.
"""

import base64
import contextlib
import json
import re
import struct
import zlib
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from langchain_core.messages import HumanMessage

from chatkeep import Chatkeep
from chatkeep.history.checkpoints.compression import inflate
from chatkeep.langgraph import ChatkeepSaver
from chatkeep.maintenance.indexing import update_index
from chatkeep.maintenance.retention import Retention, remove_idle_sessions
from chatkeep.maintenance.upkeep import scrub, tidy
from tests.access.walker import FOR_ONE_USER, name_of, request_for
from tests.checkpointer.graphs import STATES, chain, on
from tests.support.api import body, checkpoint_update, create, entries, session_path, user, values_for_replies
from tests.support.files import by_id, download, form, id_of, inline, pdf, with_parts
from tests.support.files import upload as upload_file
from tests.support.servers import Server, query
from tests.support.stores import all_rows, count, files_of, on_store, problems
from tests.web.support import sign_in, upload

MARKER, KEPT = "zqmarker", "zqkept"
# These hold numbers, hashes and the user's name. Every other table has to get the marker, or the test fails.
WITHOUT_TEXT = {"schema_version", "owners", "keys", "key_apps", "retries", "purges", "replies"}
WITHOUT_TEXT |= {"search_segments", "search_keys", "search_spans", "file_uses"}
# The fields of the routes' examples that are a message's text, and those that label a session.
SAID = {"content", "message", "comment", "data"}
LABELS = {"title", "metadata"}
WAYS_IN = [one for one in FOR_ONE_USER if one.body_type and one.method != "DELETE" and not one.path.endswith("/reset")]


def marked(value, word, fields, is_marked=False):
    if isinstance(value, dict):
        inside = {name: name in fields or (is_marked and name not in ("role", "type")) for name in value}
        return {name: marked(item, word, fields, inside[name]) for name, item in value.items()}
    if isinstance(value, list):
        return [marked(item, word, fields, is_marked) for item in value]
    return word if is_marked and isinstance(value, str) else value


def plant(server, name, word, with_labels):
    """Without `with_labels` the word is only in messages, and in what Chatkeep or a graph makes of them."""
    api, filename = server.as_user(name), f"{word}.pdf"
    uploaded, sent, in_graph, in_state = (pdf(f"{word} {way}", 10_000) for way in ("a", "b", "c", "d"))
    upload_file(api, uploaded, filename)
    for at, endpoint in enumerate(WAYS_IN):
        if not with_labels and endpoint.path.endswith("/diagram"):
            continue
        first = {"id": "m1", "message": user(word)}
        number = body(api.post("/v1/sessions", json={"id": f"s{at}", "messages": [first]}), 201)["number"]
        values = {"session_id": f"s{at}", "thread_id": f"s{at}", "number": number, "message_id": "m1"}
        values["file_id"] = id_of(uploaded)
        request = request_for(endpoint, values | values_for_replies(api, endpoint, f"s{at}", word))
        if "json" in request:
            request["json"] = marked(request["json"], word, SAID | LABELS if with_labels else SAID)
        else:
            request |= form(uploaded, filename)
        if endpoint.path.endswith("/metrics"):
            request["json"] |= {"message_id": "m1", "data": {"note": word}}
        answer = api.request(**request, headers={"x-session-id": f"chat{at}", "idempotency-key": f"{word}{at}"})
        assert answer.is_success, (name_of(endpoint), answer.text)
    upload_file(api, notes := f"{word} in plain text".encode(), f"{word}.txt")
    attached = user([inline(sent, filename), by_id(uploaded), by_id(notes)])
    body(api.post(session_path(create(api, messages=[attached])["id"], "/fork")), 201)
    if with_labels:
        state = checkpoint_update(with_parts(word, inline(in_state, filename))["content"])
        body(api.put("/v1/sessions/raw/checkpoints", json=state))
        body(
            api.post("/v1/sessions/raw/batches", json={"id": "b", "has_more": True, "messages": [user(word), attached]})
        )
    page, csrf = sign_in(server, key=server.service_key)
    assert "New conversations" in upload(page, csrf, json.dumps([user(word), attached]).encode(), {"user": name}).text

    class Quoting(STATES["delta"]):
        quote: str

    def quote(values):
        return {"quote": values["messages"][-1].content * (1 if len(values["messages"]) > 1 else 100)}

    with Chatkeep(server.url, key=server.service_key) as keep:
        graph = chain(ChatkeepSaver(keep, name), chain(None, quote, state=Quoting), quote, state=Quoting)
        for at, text in enumerate((word, word, "Thanks")):
            graph.invoke({"messages": [HumanMessage(text, id=f"q{at}", additional_kwargs={"raw": b""})]}, on("graph"))
        shown = [HumanMessage([inline(in_graph, filename)], id="file"), HumanMessage("Thanks", id="q3")]
        graph.invoke({"messages": shown}, on("graph"))
        keep.user(name).session("graph").fork()
    on_store(server.store, update_index)


def unpackings(value):
    """The value, and all that it decodes to in the ways that Chatkeep packs things."""
    data = value.encode() if isinstance(value, str) else value
    if not isinstance(data, bytes):
        return
    yield data
    encoded = [text for text in re.findall(rb"[A-Za-z0-9+/]{12,}={0,2}", data) if len(text) % 4 == 0]
    inner = list(map(base64.b64decode, encoded))
    for unpack in (zlib.decompress, inflate, lambda state: inflate(msgspec.msgpack.decode(state)[1])):
        with contextlib.suppress(Exception):
            inner.append(unpack(data))
    for part in filter(None, inner):
        yield from unpackings(part)


def without_gaps(content):
    """Less the unused middle of SQLite's leaf pages, where docs/deletion.md says that a moved row can leave a copy."""
    if not content.startswith(b"SQLite format 3"):
        return content
    kept = bytearray(content)
    for page in range(4096, len(content), 4096):
        kind, _, cells, first_cell = struct.unpack_from(">BHHH", content, page)
        if kind in (10, 13):
            kept[page + 8 + 2 * cells : page + first_cell] = bytes(first_cell - 8 - 2 * cells)
    return kept


def places_holding(server, word, spool):
    tables = on_store(server.store, all_rows)
    found = {
        table
        for table, rows in tables.items()
        if any(word.encode() in data for row in rows for value in row.values() for data in unpackings(value))
    }
    files = [*([] if server.store.startswith("postgres") else files_of(server.store)), *Path(spool).rglob("*")]
    found |= {"a file" for path in files if path.is_file() and word.encode() in without_gaps(path.read_bytes())}
    return found | ({"the log"} if word in server.log else set()), set(tables)


def each_session(remove):
    def run(server, api):
        for one in body(api.get("/v1/sessions", params={"limit": 1000}))["data"]:
            remove(api, one["id"])

    return run


def delete_each_message(api, session_id):
    for entry in entries(api, session_id, branches="all"):
        if "Thanks" not in json.dumps(entry):
            body(api.delete(session_path(session_id, f"/messages/{entry['id']}")))
    body(api.delete(session_path(session_id, "/checkpoints")))


def let_expire(server, api):
    of_user = "owner IN (SELECT id FROM owners WHERE user_name = 'alice')"
    query(server.store, f"UPDATE sessions SET written_at = '2020' WHERE {of_user}")
    on_store(server.store, remove_idle_sessions, Retention(timedelta(days=1)))


# Each with whether it takes a session's labels too.
DELETES = {
    "erase": (lambda server, api: body(api.delete("/v1/me")), True),
    "session": (each_session(lambda api, id_: body(api.delete(session_path(id_)))), True),
    "retention": (let_expire, True),
    "message": (each_session(delete_each_message), False),
    "clear": (each_session(lambda api, id_: body(api.delete(session_path(id_, "/messages")))), False),
    "reset": (each_session(lambda api, id_: body(api.post("/agent/any/reset", json={"session_id": id_}))), False),
}


@pytest.mark.parametrize("kind", DELETES)
def test_what_was_deleted_is_nowhere_and_nothing_else_went(store, scripted_model, tmp_path, kind):
    delete, takes_labels = DELETES[kind]
    (spool := tmp_path / "spool").mkdir()
    with Server(store, env=scripted_model.environment | {"TMPDIR": str(spool)}) as server:
        plant(server, "bob", KEPT, with_labels=True)
        plant(server, "alice", MARKER, takes_labels)
        planted, tables = places_holding(server, MARKER, spool)
        if takes_labels:
            assert tables - WITHOUT_TEXT <= planted, "give the new table the marker"
        assert {"files", "file_chunks"} <= planted and not planted & WITHOUT_TEXT
        bobs = server.as_user("bob").get("/v1/export").text

        delete(server, server.as_user("alice"))

        assert on_store(store, scrub)
        assert places_holding(server, MARKER, spool)[0] == set()
        assert count(store, "files WHERE owner NOT IN (SELECT id FROM owners WHERE user_name = 'bob')") == 0
        assert server.as_user("bob").get("/v1/export").text == bobs
        assert on_store(store, problems) == []


@pytest.mark.parametrize("end", ["deleted", "expired", "erased"])
def test_an_upload_that_nothing_names_is_nowhere_afterwards(store, tmp_path, end):
    (spool := tmp_path / "spool").mkdir()
    content = pdf(MARKER) * 20_000  # Enough to wait in a temporary file.
    with Server(store, env={"TMPDIR": str(spool)}) as server:
        file_id = upload_file(api := server.as_user("alice"), content, f"{MARKER}.pdf")["id"]
        assert body(api.get("/v1/files"))["data"] and download(api, content).content == content
        assert count(store, f"files WHERE filename = '{MARKER}.pdf'") == 1
        if end == "expired":
            query(store, "UPDATE files SET expires_at = '2020'")
            on_store(store, tidy)
        else:
            body(api.delete("/v1/me" if end == "erased" else f"/v1/files/{file_id}"))
        assert end == "erased" or on_store(store, scrub)
        assert places_holding(server, MARKER, spool)[0] == set()


def test_a_title_that_a_caller_set_stays_though_it_quotes_the_first_message(api):
    for session_id in ("named", "copied"):
        body(api.post("/v1/chat/completions", json={"messages": [user("Oslo")]}, headers={"x-session-id": session_id}))
    body(api.patch("/v1/sessions/named", json={"title": "Oslo"}))
    forks = [body(api.post(session_path(one, "/fork")), 201)["id"] for one in ("named", "copied")]
    for session_id in ("named", "copied", *forks):
        body(api.delete(session_path(session_id, f"/messages/{entries(api, session_id)[0]['id']}")))
    titles = [body(api.get(session_path(one)))["title"] for one in ("named", "copied", *forks)]
    assert titles == ["Oslo", "New Chat"] * 2
    body(api.post("/agent/any/reset", json={"session_id": "named"}))
    assert body(api.get("/v1/sessions/named"))["title"] == "Oslo"
