"""A program that embeds a SQLite store may look at its files, with Python's `sqlite3` or otherwise."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import apsw
import pytest

from chatkeep import Chatkeep
from chatkeep.model.errors import Unavailable
from chatkeep.storage.sqlite import writer
from tests.support.api import texts, user
from tests.support.stores import ALICE, add_full_session, files_of, on_store, opened, problems

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the locks")

APPEND = """
import contextlib, os, pathlib, sqlite3, sys
from chatkeep import Chatkeep

store, name, count, ending = sys.argv[1:]
with Chatkeep(store) as keep:
    chat = keep.user(name).session("s")
    for number in range(int(count)):
        chat.append({"role": "user", "content": str(number)})
        if ending == "kill":
            with contextlib.closing(sqlite3.connect(store)) as reader:
                reader.execute("SELECT count(*) FROM sessions").fetchall()
    if ending == "kill":
        os.kill(os.getpid(), 9)
"""
TRY_TO = "import apsw, sys; print(apsw.Connection(sys.argv[1]).execute(sys.argv[2]).fetchall())"


def select(store):
    with contextlib.closing(sqlite3.connect(store)) as reader:
        reader.execute("SELECT count(*) FROM sessions").fetchall()


def copy_files(store):
    for path in files_of(store):
        path.read_bytes()


def elsewhere(store, sql):
    done = subprocess.run([sys.executable, "-c", TRY_TO, store, sql], capture_output=True, text=True)
    return done.stdout + done.stderr


def numbers(count):
    return [str(number) for number in range(count)]


def test_writes_after_a_select_survive_a_kill(sqlite_store):
    assert (
        subprocess.run([sys.executable, "-c", APPEND, sqlite_store, "alice", "11", "kill"]).returncode
        == -signal.SIGKILL
    )
    with Chatkeep(sqlite_store) as keep:
        assert texts(keep.user("alice").session("s").messages()) == numbers(11)


@pytest.mark.parametrize("look", [select, copy_files])
def test_looking_all_the_time_loses_nothing_beside_a_second_writer(sqlite_store, look):
    def keep_looking():
        while not done.is_set():
            look(sqlite_store)

    done, count = threading.Event(), 0
    with Chatkeep(sqlite_store) as keep:
        chat = keep.user("alice").session("s")
        (looking := threading.Thread(target=keep_looking)).start()
        with subprocess.Popen([sys.executable, "-c", APPEND, sqlite_store, "bob", "300", "close"]) as other:
            try:
                while other.poll() is None or count < 10:
                    chat.append(user(str(count)))
                    count += 1
            finally:
                done.set()
                looking.join()
        chat.append(user(str(count)))
    with Chatkeep(sqlite_store) as keep:
        assert [texts(keep.user(name).session("s").messages()) for name in ("alice", "bob")] == [
            numbers(count + 1),
            numbers(300),
        ]
    assert on_store(sqlite_store, problems) == []


@pytest.mark.anyio
@pytest.mark.parametrize("look", [select, copy_files])
async def test_a_write_keeps_its_lock_and_a_long_read_its_snapshot(sqlite_store, look):
    async def write(tx):
        look(sqlite_store)
        here = sqlite3.connect(sqlite_store, timeout=0)
        with contextlib.closing(here), pytest.raises(sqlite3.OperationalError, match="locked"):
            here.execute("BEGIN IMMEDIATE")
        return elsewhere(sqlite_store, "BEGIN IMMEDIATE")

    async with opened(sqlite_store) as db:
        await add_full_session(db, ALICE, "chat")
        assert "BusyError" in await db.write(write)
        async with db.reading() as tx:
            tx.expect_long_work()
            await tx.fetch("SELECT 1 FROM owners")
            look(sqlite_store)
            elsewhere(sqlite_store, "DELETE FROM diagrams; PRAGMA wal_checkpoint(TRUNCATE)")
            assert await tx.fetch("SELECT count(*) FROM diagrams") == [(1,)]
        assert await db.fetch("SELECT count(*) FROM diagrams") == [(0,)]


def test_a_write_waits_for_one_that_sqlite3_has_begun_in_this_process(sqlite_store, monkeypatch):
    monkeypatch.setattr(writer, "MAX_WAIT_SECONDS", 0.05)
    with Chatkeep(sqlite_store, retries=0) as keep, contextlib.closing(sqlite3.connect(sqlite_store)) as theirs:
        chat = keep.user("alice").session("s")
        theirs.execute("UPDATE sessions SET project = 'theirs'")
        with pytest.raises(Unavailable):
            chat.append(user("0"))
        theirs.commit()
        chat.append(user("0"))
        assert (texts(chat.messages()), chat.info()["project"]) == (["0"], "theirs")


def test_closing_leaves_another_connections_locks_and_no_descriptor_behind(sqlite_store):
    def descriptors():
        return [one for one in Path("/proc/self/fd").iterdir() if os.path.realpath(one).startswith(sqlite_store)]

    on_store(sqlite_store, add_full_session, ALICE, "chat")
    with contextlib.closing(apsw.Connection(sqlite_store)) as theirs:
        theirs.execute("BEGIN IMMEDIATE")
        on_store(sqlite_store, problems)
        assert "BusyError" in elsewhere(sqlite_store, "BEGIN IMMEDIATE")
    on_store(sqlite_store, problems)
    assert (descriptors(), files_of(sqlite_store)) == ([], [Path(sqlite_store)])
