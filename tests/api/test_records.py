"""A session's metrics and diagram."""

import pytest

from tests.support.api import add_metric, body, create, error, named, pages, session, session_path

METRICS, DIAGRAM = session_path("s", "/metrics"), session_path("s", "/diagram")


@pytest.fixture(autouse=True)
def chat(api):
    return create(api, "s", messages=named("m1", "m2"))


def test_metrics_page_oldest_first_and_move_no_time(api, chat):
    tied = {"message_id": "m1", "run_id": "r1"}
    first = add_metric(api, "s", "feedback", {"score": 1}, **tied)
    assert first == {
        "id": first["id"],
        "type": "feedback",
        "data": {"score": 1},
        "created_at": first["created_at"],
        **tied,
    }
    rest = [add_metric(api, "s", "usage", {"tokens": n}) for n in range(2)]
    assert list(pages(api, METRICS, limit=2)) == [[first, rest[0]], [rest[1]]]
    assert session(api, "s") == chat


def test_page_of_large_metrics_ends_early_and_loses_none(api):
    ids = [add_metric(api, "s", "trace", {"text": "x" * (2**18 - 11)})["id"] for _ in range(129)]
    assert [[one["id"] for one in page] for page in pages(api, METRICS, limit=1000)] == [ids[:128], ids[128:]]
    body(api.delete(session_path("s")))


def test_metric_data_keeps_its_key_order_and_numbers(api):
    body(api.post(METRICS, content=b'{"type": "t", "data": {"z": 1.50, "a": 1e400}}'), 201)
    assert b'{"z":1.50,"a":1e400}' in api.get(METRICS).content


def test_metric_of_an_unknown_message_is_404(api):
    assert error(api.post(METRICS, json={"type": "t", "data": {}, "message_id": "none"}), 404)["param"] == "message_id"


def test_metric_goes_with_its_message(api):
    kept = add_metric(api, "s", "kept", {}, message_id="m1")
    add_metric(api, "s", "gone", {}, message_id="m2")
    body(api.delete(session_path("s", "/messages/m2")))
    assert body(api.get(METRICS))["data"] == [kept]
    assert body(api.get("/api/chat-sessions"))["sessions"][0]["latest_metrics"]["id"] == kept["id"]


def test_metrics_cursor_is_refused_by_another_session(api):
    create(api, "else")
    for session_id in ("else", "s", "s"):
        add_metric(api, session_id, "t", {})
    cursor = body(api.get(METRICS, params={"limit": 1}))["next_cursor"]
    assert error(api.get(session_path("else", "/metrics"), params={"cursor": cursor}), 422)["param"] == "cursor"


def test_diagram_is_missing_until_set_and_then_replaced_whole(api):
    assert error(api.get(DIAGRAM), 404)["code"] == "not_found"
    for diagram in ({"format": "mermaid", "content": "graph LR;\nA-->旅\0"}, {"format": "dot", "content": ""}):
        assert body(api.put(DIAGRAM, json=diagram)) == body(api.get(DIAGRAM)) == diagram


def test_namesake_of_a_deleted_session_inherits_no_records(api):
    add_metric(api, "s", "t", {})
    body(api.put(DIAGRAM, json={"format": "dot", "content": "a"}))
    body(api.delete(session_path("s")))
    create(api, "s")
    assert body(api.get(METRICS))["data"] == []
    error(api.get(DIAGRAM), 404)
