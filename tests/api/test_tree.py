"""Editing, regenerating, moving the head, forking and deleting a message."""

import pytest

from tests.support.api import (
    add_metric,
    append,
    body,
    change,
    create,
    entries,
    error,
    named,
    session,
    session_path,
    texts,
    user,
)


@pytest.fixture(autouse=True)
def drinks(api):
    """hello -> tea -> steep, and the current branch hello -> coffee -> grind."""
    create(api, "s", title="Drinks", project="cafe", metadata={"k": "v"}, messages=named("hello", "tea", "steep"))
    append(api, "s", *named("coffee", "grind"), parent_id="hello")


def branch(api, session_id="s"):
    """The current branch's texts, after checking that the session and the parent links agree with it."""
    found, row = entries(api, session_id), session(api, session_id)
    links = [None] + [one["id"] for one in found]
    assert [one["parent_id"] for one in found] + [row["head_id"]] == links
    assert (row["message_count"], row["preview"]) == (len(found), texts(found)[-1] if found else None)
    return texts(found)


def parents(api):
    return {one["id"]: one["parent_id"] for one in entries(api, "s", branches="all")}


def delete(api, message_id):
    return api.delete(session_path("s", f"/messages/{message_id}"))


def fork(api, **fields):
    return body(api.post(session_path("s", "/fork"), json=fields), 201)


def test_edit_makes_a_new_branch_and_keeps_the_old(api):
    assert branch(api) == ["hello", "coffee", "grind"]
    assert parents(api) == {"hello": None, "tea": "hello", "steep": "tea", "coffee": "hello", "grind": "coffee"}


def test_regenerating_on_an_old_branch_makes_it_current(api):
    append(api, "s", user("pour"), parent_id="tea")
    assert branch(api) == ["hello", "tea", "pour"]


def test_null_parent_starts_a_new_root(api):
    append(api, "s", user("hey"), parent_id=None)
    assert branch(api) == ["hey"]


def test_resent_start_of_a_branch_is_continued(api):
    append(api, "s", *named("tea", "milk"), parent_id="hello")
    assert branch(api) == ["hello", "tea", "milk"]


def test_head_moves_to_any_message_or_none_and_appends_follow(api):
    updated_at = session(api, "s")["updated_at"]
    for head, expected in [("steep", "hello tea steep"), (None, ""), ("coffee", "hello coffee"), ("hello", "hello")]:
        assert change(api, "s", head_id=head)["updated_at"] == updated_at
        assert branch(api) == expected.split()
    append(api, "s", user("water"))
    assert branch(api) == ["hello", "water"]


def test_message_of_another_session_is_404_everywhere(api):
    create(api, "else", messages=named("far"))
    for response, param in [
        (api.post(session_path("s", "/messages"), json={"messages": [user("x")], "parent_id": "far"}), "parent_id"),
        (api.patch(session_path("s"), json={"head_id": "far"}), "head_id"),
        (api.post(session_path("s", "/fork"), json={"message_id": "far"}), "message_id"),
        (delete(api, "far"), "message_id"),
    ]:
        assert error(response, 404)["param"] == param
    assert len(body(api.get("/v1/sessions"))["data"]) == 2


def test_fork_copies_the_current_branch_and_labels(api):
    add_metric(api, "s", "score", {})
    made = body(api.post(session_path("s", "/fork")), 201)
    assert made == session(api, made["id"])
    assert (made["title"], made["project"], made["metadata"]) == ("Drinks", "cafe", {"k": "v"})
    renumbered = [one | {"seq": seq} for seq, one in enumerate(entries(api, "s"), start=1)]
    assert entries(api, made["id"], branches="all") == renumbered
    assert body(api.get(session_path(made["id"], "/metrics")))["data"] == []


def test_fork_of_an_old_branch_owes_nothing_to_its_source(api):
    assert fork(api, id="f", message_id="tea", title="Tea")["title"] == "Tea"
    append(api, "f", user("milk"))
    assert branch(api) == ["hello", "coffee", "grind"]
    body(api.delete(session_path("s")))
    assert branch(api, "f") == ["hello", "tea", "milk"]


def test_fork_to_a_taken_id_is_409(api):
    assert error(api.post(session_path("s", "/fork"), json={"id": "s"}), 409)["param"] == "id"


def test_fork_takes_a_long_abandoned_branch_whole(api):
    names = [str(n) for n in range(1500)]
    append(api, "s", *named(*names[:1000]))
    append(api, "s", *named(*names[1000:]))
    change(api, "s", head_id="steep")
    assert branch(api, fork(api, message_id="1400")["id"]) == ["hello", "coffee", "grind", *names[:1401]]


@pytest.mark.parametrize(
    ("deleted", "left"),
    [("hello", "coffee grind"), ("coffee", "hello grind"), ("grind", "hello coffee"), ("tea", "hello coffee grind")],
)
def test_deleted_messages_children_join_its_parent(api, deleted, left):
    before = parents(api)
    adopter = before.pop(deleted)
    assert body(delete(api, deleted)) == {"id": deleted, "deleted": True}
    assert branch(api) == left.split()
    assert parents(api) == {name: adopter if parent == deleted else parent for name, parent in before.items()}
    change(api, "s", head_id="steep")
    assert branch(api) == [name for name in ("hello", "tea", "steep") if name != deleted]


def test_deleted_message_cannot_come_back(api):
    body(delete(api, "grind"))
    assert error(delete(api, "grind"), 404)["code"] == "not_found"
    assert error(api.post(session_path("s", "/messages"), json={"messages": named("grind")}), 410)["code"] == "gone"
    assert append(api, "s", user("brew"))[0]["seq"] == 6


def test_deleted_message_leaves_every_list(api):
    append(api, "s", {"id": "a/b", "message": {"role": "tool", "tool_call_id": "c1", "content": "PIN 0000"}})
    body(delete(api, "a%2Fb"))
    for path in (
        "/v1/sessions",
        "/api/chat-sessions",
        "/chat-history/sessions/s",
        "/v1/sessions/s/messages?branches=all",
    ):
        assert "PIN" not in str(body(api.get(path)))
