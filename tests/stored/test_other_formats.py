"""Format 1 took other stacks' messages for chat messages. After the upgrade they are understood."""

import json
import subprocess
import sys

from chatkeep import Chatkeep
from chatkeep.maintenance.indexing import finish_indexing
from tests.formats.writers import WRITERS, Turn
from tests.support.released import released_environment
from tests.support.servers import clean_environment, cli, query
from tests.support.stores import on_store, problems

WRITE = """
import asyncio, json, sys
from chatkeep import Chatkeep
from chatkeep.maintenance.upkeep import update_index
from chatkeep.storage import open_database

with Chatkeep(sys.argv[1]) as keep:
    for name, messages in json.load(sys.stdin).items():
        keep.user("alice").create_session(name, messages=messages)

async def index():
    db = await open_database(sys.argv[1])
    await update_index(db)
    await db.close()

asyncio.run(index())
"""
TURN = Turn()
BLOCKS = [
    {"type": "text", "text": "Looking"},
    {"type": "tool_use", "id": "c", "name": "track", "input": {"code": "AB12"}},
]
SESSIONS = {
    "anthropic": WRITERS["anthropic"](TURN)[:3],
    "ai_sdk_ui": WRITERS["ai_sdk_ui"](TURN),
    "gemini": WRITERS["gemini"](TURN)[:1],
    "response": [{"type": "message", "role": "assistant", "content": BLOCKS, "stop_reason": "tool_use"}],
}


def write_released(store, tmp_path):
    environment = clean_environment(**released_environment(1, tmp_path))
    subprocess.run(
        [sys.executable, "-c", WRITE, store], input=json.dumps(SESSIONS).encode(), env=environment, check=True
    )
    assert query(store, "SELECT count(*) FROM sessions WHERE indexed_seq < last_seq") == [(0,)]


def test_their_messages_are_previewed_found_and_converted_as_soon_as_the_store_opens(store, tmp_path):
    write_released(store, tmp_path)
    with Chatkeep(store) as keep:
        alice = keep.user("alice")
        assert {one["id"]: one["preview"] for one in alice.sessions()} == {
            "anthropic": "Held in Rotterdam\n\nLeft Bergen",
            "ai_sdk_ui": TURN.answer,
            "gemini": TURN.question,
            "response": "Looking",
        }
        assert [len(alice.search(word)) for word in ("parcel", "Rotterdam", "AB12")] == [3, 2, 1]
        assert [hit["session_id"] for hit in alice.search("Rotterdam", role="tool")] == ["anthropic"]
        for name, written in SESSIONS.items():
            assert [one["message"] for one in alice.session(name).messages()] == written
        for name in ("anthropic", "ai_sdk_ui"):
            roles = [one["role"] for one in alice.session(name).context(10_000)["messages"]]
            assert roles[:4] == ["user", "assistant", "tool", "tool"]
    assert on_store(store, problems) == on_store(store, finish_indexing) == on_store(store, problems) == []


def test_check_passes_before_and_after_the_previews_are_renewed(store, tmp_path):
    write_released(store, tmp_path)
    assert on_store(store, problems) == []
    assert query(store, "SELECT count(*) FROM sessions WHERE is_stale") == [(len(SESSIONS),)]
    cli("migrate", "--db", store)
    assert query(store, "SELECT count(*) FROM sessions WHERE is_stale") == [(0,)]
    assert on_store(store, problems) == []
