"""`chatkeep index`."""

import pytest

from chatkeep import Chatkeep
from tests.support.api import user
from tests.support.servers import cli, query
from tests.support.stores import count, on_store, problems


def hits(store):
    with Chatkeep(store) as keep:
        return [keep.user(name).search(q, limit=None) for name in ("alice", "bob") for q in ("train", "ferry")]


@pytest.fixture
def indexed(store):
    with Chatkeep(store) as keep:
        for name in ("alice", "bob"):
            keep.user(name).create_session(title="Ferry").extend([user(f"Train {at}") for at in range(50)])
    cli("index", "--db", store)
    assert count(store, "sessions WHERE indexed_seq = 50") == 2
    return store


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE search_pages SET body = 'nonsense'",
        "DELETE FROM search_keys",
        "DELETE FROM search_spans",
        "UPDATE search_segments SET owner = 99",
        "UPDATE sessions SET indexed_seq = 999",
    ],
)
def test_a_rebuild_repairs_damage(indexed, damage):
    before, rows = hits(indexed), count(indexed, "search_pages")
    query(indexed, damage)
    assert on_store(indexed, problems)
    cli("index", "--rebuild", "--db", indexed)
    assert (on_store(indexed, problems), hits(indexed), count(indexed, "search_pages")) == ([], before, rows)


def test_a_message_that_cannot_be_read_is_a_failure_and_stops_no_other_user(indexed):
    query(indexed, "UPDATE messages SET entry = substr(entry, 1, 9) WHERE owner = 1")
    done = cli("index", "--rebuild", "--db", indexed, check=False)
    assert done.returncode == 1 and "chatkeep check" in done.stderr
    assert count(indexed, "sessions WHERE indexed_seq = 50") == 1
