"""`chatkeep check` names the damage that is planted."""

from pathlib import Path

import pytest

from chatkeep.history.files.rows import CHUNK_BYTES
from chatkeep.storage.tables import TABLES
from tests.support.files import add_upload, pdf
from tests.support.servers import cli, query
from tests.support.stores import ALICE, add_full_session, on_store, opened, problems

SECOND = "id = 'zq-1'"
DAMAGE = {
    f"DELETE FROM messages WHERE {SECOND}": "message 2 is missing",
    "DELETE FROM messages WHERE role = 'assistant'": "last_seq disagrees",
    "DELETE FROM reply_chunks": "reply disagrees with its chunks",
    "DELETE FROM replies": "reply disagrees with its chunks",
    "UPDATE sessions SET reply = reply - 1": "reply disagrees with its messages",
    f"UPDATE messages SET entry = substr(entry, 1, 20) WHERE {SECOND}": "message 2 cannot be read",
    f"UPDATE messages SET entry = NULL WHERE {SECOND}": "message 2 cannot be read",
    f"UPDATE messages SET role = 'tool' WHERE {SECOND}": "message 2 disagrees",
    f"UPDATE messages SET parent = NULL WHERE {SECOND}": "message 2 disagrees",
    f"UPDATE messages SET place = NULL WHERE {SECOND}": "branch is broken at message 3",
    f"UPDATE messages SET role = NULL WHERE {SECOND}": "message 2 is only partly deleted",
    f"UPDATE messages SET owner = 99 WHERE {SECOND}": "messages has rows of it",
    "UPDATE metrics SET session = 99": "session 99: metrics has rows of it",
    "UPDATE metrics SET data = substr(data, 1, 3)": "cannot be read",
    "UPDATE diagrams SET diagram = substr(diagram, 1, 3)": "its diagram cannot be read",
    "UPDATE batch_parts SET session = 99": "session 99: batch_parts has rows of it",
    "DELETE FROM metrics": "latest_metric is not its newest",
    "DELETE FROM sessions": "diagrams has rows of it",
    "UPDATE sessions SET message_count = 7": "message_count disagrees",
    "UPDATE sessions SET head = head - 1": "head disagrees",
    "UPDATE sessions SET head_id = 'zq-0'": "head_id disagrees",
    "UPDATE sessions SET preview = 'zq'": "preview disagrees",
    "DELETE FROM search_pages": "disagrees with its messages",
    "DELETE FROM search_keys": "search segment",
    "UPDATE search_spans SET last_seq = 1": "the search index lacks some of its messages",
    "UPDATE sessions SET title_segment = 9999": "the search index lacks its title",
    "UPDATE sessions SET metadata = '{'": "metadata cannot be read",
    "DELETE FROM file_chunks WHERE file = (SELECT min(number) FROM files)": "its bytes are damaged",
    "UPDATE file_chunks SET content = (SELECT entry FROM messages WHERE id = 'zq-1')": "its bytes are damaged",
    "UPDATE file_chunks SET part = 1": "its bytes are damaged",
    "UPDATE files SET size = size + 1": "its bytes are damaged",
    "UPDATE file_chunks SET owner = 99": "file_chunks has rows of it",
    "UPDATE files SET state = 2": "a file that it uses is missing",
    "DELETE FROM files": "a file that it uses is missing",
    "DELETE FROM file_uses": "nothing uses it",
    "UPDATE file_uses SET session = 99": "session 99: file_uses has rows of it",
    "UPDATE file_uses SET message_id = 'zq-1'": "it keeps a file that none of its messages has",
    "UPDATE sessions SET has_files = FALSE": "has_files disagrees",
}


@pytest.mark.anyio
async def test_each_kind_of_damage_is_named_without_any_text(store):
    missed = {}
    async with opened(store) as db:
        for damage, expected in DAMAGE.items():
            await add_full_session(db, ALICE, "zq")
            assert await problems(db) == []
            await db.write(lambda tx, sql=damage: tx.execute(sql))
            report = "\n".join(await problems(db))
            if expected not in report or "zq" in report:
                missed[damage] = report
            await db.write(empty)
    assert missed == {}


async def empty(tx):
    for table in reversed(TABLES):
        await tx.execute(f"DELETE FROM {table.name}")


@pytest.mark.parametrize("part", range(3))
def test_any_missing_chunk_of_a_file_is_noticed(store, part):
    on_store(store, add_upload, ALICE, pdf("zq", 2 * CHUNK_BYTES))
    query(store, f"DELETE FROM file_chunks WHERE part = {part}")
    assert on_store(store, problems) == ["file 1: its bytes are damaged"]


def test_the_command_prints_the_problems_and_fails(store):
    on_store(store, add_full_session, ALICE, "zq")
    query(store, "UPDATE sessions SET message_count = 7")
    done = cli("check", "--db", store, check=False)
    assert (done.returncode, done.stdout) == (1, "session 1: message_count disagrees with its messages\n")


def test_a_session_whose_owner_is_missing_is_named(sqlite_store):
    on_store(sqlite_store, add_full_session, ALICE, "zq")
    query(sqlite_store, "PRAGMA foreign_keys = OFF; DELETE FROM owners")
    assert on_store(sqlite_store, problems) == ["file: row 1 of sessions refers to a missing row of owners"]


@pytest.mark.parametrize("table", ["messages", "current_branches", "sessions"])
def test_a_corrupt_page_is_reported(sqlite_store, table):
    on_store(sqlite_store, add_full_session, ALICE, "zq", 500)
    [(page, size)] = query(sqlite_store, f"SELECT max(pageno), pgsize FROM dbstat WHERE name = '{table}'")
    with Path(sqlite_store).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    report = on_store(sqlite_store, problems)
    assert all(line.startswith("file: ") for line in report) and f"page {page}" in report[0].lower()
