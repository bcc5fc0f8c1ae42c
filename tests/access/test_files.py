"""Each route that names a file, aimed at a file of each kind."""

import base64
import json

import pytest
from langchain_core.messages import HumanMessage

from chatkeep import Chatkeep
from chatkeep.langgraph import ChatkeepSaver
from chatkeep.model.callers import ALL_SCOPES, Scope
from tests.access.walker import (
    CANARY,
    FOR_ONE_USER,
    IN_STATE,
    INLINE,
    NAMED,
    UNUSED,
    assert_refused,
    each,
    request_for,
    store_canaries,
)
from tests.checkpointer.graphs import chain, on
from tests.support.api import append, body, create, entries, session_path, user
from tests.support.files import by_id, download, id_of, inline, pdf, upload

FILES = (INLINE, NAMED, UNUSED, IN_STATE)
each_route = each([endpoint for endpoint in FOR_ONE_USER if "{file_id}" in endpoint.path])


@pytest.fixture
def owner(server, name):
    store_canaries(client := server.as_user(name), {})
    return client


def ask(client, endpoint, content):
    return client.request(**request_for(endpoint, {"file_id": id_of(content)}))


def assert_reaches(client, endpoint, content):
    is_in_use = endpoint.method == "DELETE" and content != UNUSED
    assert ask(client, endpoint, content).status_code == (409 if is_in_use else 200)


def assert_seems_missing(client, endpoint, content):
    assert_refused(answer := ask(client, endpoint, content), 404)
    assert answer.text == ask(client, endpoint, pdf("nobody's")).text


@each_route
def test_another_user_and_another_app_cannot_tell_that_a_file_is_there(endpoint, owner, other, server, admin, name):
    strangers, before = (other, server.client(admin.key(name, ["another-app"]))), admin.rows_of(name)
    for stranger in strangers:
        create(stranger, messages=[user([by_id(content) for content in FILES])])
        for content in FILES:
            assert_seems_missing(stranger, endpoint, content)
    assert admin.rows_of(name) == before
    for content in FILES:
        assert_reaches(owner, endpoint, content)


@each_route
def test_a_file_that_only_a_graphs_state_holds_needs_the_private_scope(endpoint, owner, server, admin, name):
    customer = server.client(admin.key(name, scopes=ALL_SCOPES - {Scope.PRIVATE}))
    body(customer.post(session_path("private", "/fork")), 201)
    assert_seems_missing(customer, endpoint, IN_STATE)
    assert_reaches(owner, endpoint, IN_STATE)
    for content in (INLINE, NAMED, UNUSED):
        assert_reaches(customer, endpoint, content)


def test_a_list_cannot_start_after_a_file_that_the_caller_may_not_see(owner, other, server, admin, name):
    customer = server.client(admin.key(name, scopes=ALL_SCOPES - {Scope.PRIVATE}))
    for client, content in ((other, UNUSED), (customer, IN_STATE)):
        assert_refused(client.get("/v1/files", params={"after": id_of(content)}), 404)
        body(owner.get("/v1/files", params={"after": id_of(content)}))


def test_a_copy_of_the_stored_form_of_a_message_gives_a_stranger_no_bytes(owner, other, admin, name):
    stored = next(row[-1] for row in admin.rows_of(name)["messages"] if id_of(INLINE).encode() in row[-1])
    parts = json.loads(stored)["message"]["content"][1:]
    create(other, "s")
    append(other, "s", user(parts))
    assert entries(other, "s")[0]["message"] == user(parts)
    for path in (session_path("s", "/context?max_tokens=100000"), "/v1/conversations/s/items", "/v1/export"):
        answer = other.get(path)
        assert answer.is_success, answer.text
        assert not any(base64.b64encode(content) in answer.content for content in FILES)


def test_the_same_bytes_are_each_owners_own(owner, other, admin, name):
    before = admin.rows_of(name)
    assert upload(other, UNUSED, "mine.pdf")["filename"] == "mine.pdf"
    body(other.delete(f"/v1/files/{id_of(UNUSED)}"))
    upload(other, NAMED)
    body(other.delete("/v1/me"))
    assert admin.rows_of(name) == before
    assert [download(owner, content).content for content in FILES] == list(FILES)


def test_an_upload_shows_no_earlier_name_without_the_read_scope(owner, server, admin, name):
    writer = server.client(admin.key(name, scopes=ALL_SCOPES - {Scope.READ}))
    assert [upload(one, NAMED, "new.pdf")["filename"] for one in (writer, owner)] == ["new.pdf", f"{CANARY}.pdf"]


def test_a_link_opens_its_own_file_alone_and_dies_with_its_owner(owner, other, anonymous):
    upload(other, theirs := pdf("theirs"))
    link, others = (
        body(client.post(f"/v1/files/{id_of(content)}/link"))["url"]
        for client, content in ((owner, INLINE), (other, theirs))
    )
    assert anonymous.get(link).content == INLINE
    assert_refused(anonymous.get(f"{link.partition('.')[0]}.{others.partition('.')[2]}"), 404)
    assert_refused(anonymous.get("/v1/files", headers={"authorization": f"Bearer {link.rpartition('/')[2]}"}), 401)
    body(owner.delete("/v1/me"))
    assert_refused(anonymous.get(link), 404)
    assert anonymous.get(others).content == theirs


def test_a_file_that_a_graph_took_out_of_a_message_needs_the_private_scope(server, admin, name):
    backend, customer = server.as_user(name), server.client(admin.key(name, scopes=ALL_SCOPES - {Scope.PRIVATE}))
    with Chatkeep(server.url, key=server.service_key) as keep:
        graph = chain(ChatkeepSaver(keep, name), lambda _: {})
        graph.invoke({"messages": [HumanMessage([inline(INLINE)], id="m")]}, on("t"))
        assert download(customer, INLINE).content == INLINE
        graph.update_state(on("t"), {"messages": [HumanMessage("Redacted", id="m")]})
    assert_refused(download(customer, INLINE), 404)
    assert download(backend, INLINE).content == INLINE
    body(backend.delete(session_path("t", "/checkpoints"), params={"keep": "none"}))
    assert_refused(download(backend, INLINE), 404)
