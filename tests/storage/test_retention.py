"""A session is idle when nothing has written to it, by the time of storing."""

from datetime import timedelta

import pytest

from chatkeep import Chatkeep
from chatkeep.maintenance.retention import Retention, remove_idle_sessions
from chatkeep.model import times
from chatkeep.storage.tables import TABLES
from tests.access.walker import CANARY, FOR_ONE_USER, each, request_for, store_canaries
from tests.support.api import body, checkpoint_update, user, values_for_replies
from tests.support.servers import Server, query
from tests.support.stores import count, on_store, wait_until

MONTH = Retention(timedelta(days=30))


def age(store, days, sessions="TRUE"):
    query(store, f"UPDATE sessions SET written_at = '{times.from_now(-timedelta(days=days))}' WHERE {sessions}")


def test_only_the_time_of_the_last_write_counts_and_a_pin_keeps_a_session(store, tmp_path):
    (chats := tmp_path / "old.json").write_text(
        '{"title": "imported", "messages": [{"role": "user", "content": "Hi", "timestamp": "2020-01-01T00:00:00Z"}]}'
    )
    with Chatkeep(store) as keep:
        alice = keep.user("alice")
        for name in ("idle", "recent", "active", "pinned"):
            alice.create_session(name, title=name, messages=[user("Hi")]).update(pinned=name == "pinned")
        age(store, 31)
        age(store, 29, "id = 'recent'")
        alice.session("active").append({"message": user("Late news"), "created_at": "2020-01-01T00:00:00Z"})
        alice.create_session(title="backdated", created_at="2020-01-01T00:00:00Z")
        assert alice.import_files(chats)["ok"]
        alice.session("idle").messages()

        assert on_store(store, remove_idle_sessions, MONTH) == 1
        assert {one["title"] for one in alice.sessions()} == {"recent", "active", "pinned", "backdated", "imported"}
        assert on_store(store, remove_idle_sessions, MONTH._replace(expires_pinned=True)) == 1
        assert alice.sessions(pinned=True) == []


@each([endpoint for endpoint in FOR_ONE_USER if endpoint.method != "GET"])
def test_every_route_that_changes_a_session_keeps_it(endpoint, api, server):
    def rows():
        parts = ["sessions WHERE number", *(f"{table} WHERE session" for table in tables)]
        return [sorted(map(repr, query(server.store, f"SELECT * FROM {part} = {number}"))) for part in parts]

    values = store_canaries(api, {})
    values |= values_for_replies(api, endpoint, values["session_id"], CANARY)
    number = values["number"]
    tables = [table.name for table in TABLES if table.is_part_of_session]
    age(server.store, 31, f"number = {number}")
    before = rows()
    answer = api.request(**request_for(endpoint, values), headers={"x-session-id": values["session_id"]})
    assert answer.is_success
    is_idle = count(server.store, f"sessions WHERE number = {number} AND written_at < '{times.from_now(-MONTH.age)}'")
    assert bool(is_idle) == (rows() == before)


def test_a_checkpoint_that_adds_no_message_keeps_its_thread(api, server):
    number = body(api.put("/v1/sessions/t/checkpoints", json=checkpoint_update("a")))["epoch"]["session"]
    age(server.store, 31, f"number = {number}")
    body(api.put("/v1/sessions/t/checkpoints", json=checkpoint_update("a") | {"checkpoint_id": "c1"}))
    assert count(server.store, f"sessions WHERE number = {number} AND written_at > '{times.from_now(-MONTH.age)}'")


@pytest.mark.parametrize(("options", "left"), [([], {"recent", "pinned"}), (["--expire-pinned"], {"recent"})])
def test_a_server_applies_its_retention_rule(store, options, left):
    with Chatkeep(store) as keep:
        for name in ("pinned", "idle", "recent"):
            keep.user("alice").session(name).update(pinned=name == "pinned")
    age(store, 31, "id <> 'recent'")
    with Server(store, "--retention", "30d", *options, upkeep=True) as server:
        wait_until(lambda: "idle sessions removed" in server.log)
    assert {name for (name,) in query(store, "SELECT id FROM sessions")} == left
