"""Appends of several requests, and emptying a session."""

from datetime import timedelta

from chatkeep.maintenance.upkeep import tidy
from chatkeep.model import times
from tests.support.api import add_metric, append, body, create, entries, error, named, session, texts
from tests.support.servers import query
from tests.support.stores import on_store, problems


def send(api, *names, **fields):
    return api.post("/v1/sessions/s/batches", json={"messages": named(*names), **fields})


def test_parts_are_unseen_until_the_last_and_then_follow_what_came_meanwhile(api, other):
    create(api, "s"), create(other, "s")
    for number, name in enumerate("ab"):
        assert body(send(api, name, id="one", number=number, has_more=True)) == {"added": 0}
    body(send(api, "x", id="two", has_more=True))
    append(api, "s", *named("meanwhile"))
    assert texts(entries(api, "s", branches="all")) == ["meanwhile"]
    error(send(other, "c", id="one", number=2), 410)
    assert body(send(api, "c", id="one", number=2)) == {"added": 3}
    assert texts(entries(api, "s")) == ["meanwhile", "a", "b", "c"]


def test_a_batch_that_lacks_a_part_or_fails_at_its_end_changes_nothing(api, server):
    number = create(api, "s", messages=named("old"))["number"]
    body(send(api, "a", id="one", has_more=True))
    error(send(api, "a", id="one", has_more=True), 409)
    error(send(api, "c", id="one", number=2, replace=True), 410)
    error(send(api, "old", id="one", number=1, replace=True), 410)  # A deleted message's id cannot come back.
    assert error(send(api, "a", has_more=True), 422)["param"] == "id"
    long_ago = times.from_now(-timedelta(hours=2))
    query(server.store, f"UPDATE batch_parts SET created_at = '{long_ago}' WHERE session = {number}")
    on_store(server.store, tidy)
    error(send(api, "b", id="one", number=1), 410)
    assert texts(entries(api, "s", branches="all")) == ["old"]


def test_replacing_needs_the_delete_scope(api, server):
    create(api, "s", messages=named("old"))
    writer = server.client(body(api.post("/v1/tokens", json={"scopes": ["append"]}), 201)["token"])
    error(send(writer, "new", replace=True), 403)
    body(send(api, "new", replace=True))
    assert texts(entries(api, "s", branches="all")) == ["new"]


def test_clearing_keeps_what_rests_on_no_message(api, server):
    before = create(api, "s", title="Oslo", project="travel", messages=named("a", "b"))
    kept = add_metric(api, "s", "cost", {})
    add_metric(api, "s", "score", {}, message_id="a")
    diagram = body(api.put("/v1/sessions/s/diagram", json={"format": "text", "content": "x"}))
    body(api.put("/v1/sessions/s/summary", json={"content": "Gist", "through_id": "a"}))
    body(api.post("/v1/sessions/s/replies"), 201)
    body(api.delete("/v1/sessions/s/messages"))
    emptied = {"message_count": 0, "head_id": None, "preview": None, "updated_at": session(api, "s")["updated_at"]}
    assert session(api, "s") == before | emptied
    assert body(api.get("/v1/sessions/s/metrics"))["data"] == [kept]
    assert body(api.get("/v1/sessions/s/diagram")) == diagram
    error(api.get("/v1/sessions/s/summary"), 404)
    assert append(api, "s", *named("c"))[0]["parent_id"] is None
    assert on_store(server.store, problems) == []
