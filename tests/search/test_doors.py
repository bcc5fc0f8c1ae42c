"""Searching from Python and from the command line."""

import json

import pytest

from tests.cli.conftest import fails, run, succeeds  # noqa: F401
from tests.support.keeps import async_keep, http_server, keep, keep_options, user_name  # noqa: F401
from tests.support.stores import ALICE, add_full_session, on_store, said

# ruff: noqa: F811


@pytest.mark.anyio
async def test_python_pages_by_itself_and_can_index_from_the_callers_loop(async_keep, keep, user_name):
    chat = await async_keep.user(user_name).create_session(messages=said(*["a train"] * 1000))
    await chat.append(said("last train"))
    assert len(await async_keep.user(user_name).search("train", limit=None, role="user")) == 1001
    hits = keep.user(user_name).search("train", session_id=chat.id)
    assert len(hits) == 20 and (hits[0]["snippet"], hits[0]["matches"]) == ("last train", [{"start": 5, "end": 10}])


def test_the_command_prints_hits_as_text_or_json(store, succeeds, fails):
    on_store(store, add_full_session, ALICE, "trip")
    options = ("--user", "alice", "--db", store)
    heading, snippet = succeeds("search", "TRIP 1", *options).splitlines()
    assert heading.startswith("trip  user  20") and snippet == "  trip 1"
    hits = json.loads(succeeds("search", "trip", "--json", "--limit", 2, "--session", "trip", *options))
    assert [hit["message_id"] for hit in hits] == ["trip-2", "trip-1"]
    assert succeeds("search", "trip", "--before", "2020-01-01T00:00:00Z", *options) == ""
    assert "after is invalid" in fails("search", "trip", "--after", "yesterday", *options)
