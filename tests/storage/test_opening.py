"""What opening a store accepts and refuses."""

import traceback
from pathlib import Path
from urllib.parse import urlsplit

import apsw
import pytest

from chatkeep.model.errors import ChatkeepError, StoreError
from chatkeep.storage import open_database
from chatkeep.storage.tables import TABLES
from tests.support.postgres import free_port
from tests.support.servers import cli, query
from tests.support.stores import ALICE, add_full_session, all_rows, files_of, on_store

SECRET = "zqsecret"


def test_a_store_from_a_newer_version_is_refused(store):
    on_store(store, all_rows)
    query(store, "UPDATE schema_version SET version = 99")
    done = cli("serve", "--port", 0, "--db", store, check=False)
    assert done.returncode == 1
    assert "newer Chatkeep" in done.stderr and "Upgrade" in done.stderr and "Traceback" not in done.stderr
    assert query(store, "SELECT version FROM schema_version") == [(99,)]


def test_the_list_of_tables_is_the_real_one(store):
    tables = on_store(store, all_rows)
    assert set(tables) == {"schema_version", *(table.name for table in TABLES)}


@pytest.mark.parametrize("content", [b"x", b"Some notes.\n", b"Some notes.\n" * 1000])
def test_a_file_that_is_not_sqlite_is_refused_untouched(sqlite_store, content):
    Path(sqlite_store).write_bytes(content)
    with pytest.raises(StoreError, match="not a SQLite file"):
        on_store(sqlite_store, all_rows)
    assert [path.read_bytes() for path in files_of(sqlite_store)] == [content]


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
def test_another_programs_sqlite_file_is_refused_untouched(sqlite_store, journal_mode):
    other = apsw.Connection(sqlite_store)
    other.execute(f"PRAGMA journal_mode = {journal_mode}; CREATE TABLE recipes (name)").fetchall()
    other.close()
    before = Path(sqlite_store).read_bytes()
    with pytest.raises(StoreError, match="another program's tables"):
        on_store(sqlite_store, all_rows)
    assert [path.read_bytes() for path in files_of(sqlite_store)] == [before]


def test_another_programs_tables_of_the_same_name_are_refused(store):
    query(store, "CREATE TABLE messages (body TEXT)")
    with pytest.raises(StoreError, match="another program's tables"):
        on_store(store, all_rows)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "location",
    [
        "postgresql://me:{secret}@127.0.0.1:{port}/chat",
        "postgresql://me@127.0.0.1:{port}/chat?password={secret}",
        "postgresql://me:{secret}@127.0.0.1:{port}/chat?sslmode=nonsense",
        "postgresql://me:{secret}@127.0.0.1:{port}/chat?pool_size=many",
        "postgresql://me:{secret}@127.0.0.1:{port}/chat&password={secret}",
        "postgresql://me:{secret}@127.0.0.1:port/chat",
        "postgresql://me:{secret}@127.0.0.1:99999/chat",
        "postgresql://me:a/{secret}@127.0.0.1:{port}/chat",
        "postgresql://me:a?{secret}@127.0.0.1:{port}/chat",
        "postgresql://me:a#{secret}@127.0.0.1:{port}/chat",
        "postgresql://me:a@127.0.0.1:{secret}@127.0.0.1:{port}/chat",
        "postgresql://me:a@127.0.0.1:{port}/{secret}?a@127.0.0.1:{port}/chat",
        "postgresql://127.0.0.1:{secret}/chat",
        "postgresql+asyncpg://me:{secret}@127.0.0.1:{port}/chat",
        "postgresql:/me:{secret}@127.0.0.1:{port}/chat",
        "jdbc:postgresql://127.0.0.1:{port}/chat?password={secret}",
        '"postgresql://me:{secret}@127.0.0.1:{port}/chat"',
        "host=127.0.0.1 port={port} password={secret}",
    ],
)
async def test_a_password_is_in_no_error_and_no_file_name(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ChatkeepError) as refusal:
        await (await open_database(location.format(secret=SECRET, port=free_port()), create=True)).close()
    assert SECRET not in "".join(traceback.format_exception(refusal.value))
    assert list(tmp_path.iterdir()) == []


def test_a_password_is_in_no_output_of_a_working_command(postgres, sqlite_store):
    url = urlsplit(postgres.new_database())
    password = url.password or SECRET
    store = url._replace(netloc=f"{url.username}:{password}@{url.netloc.rpartition('@')[2]}").geturl()
    on_store(sqlite_store, add_full_session, ALICE, "chat")
    runs = [cli("copy", store, "--db", sqlite_store, check=False) for _ in range(2)]
    assert [done.returncode for done in runs] == [0, 1]
    for output in (done.stdout + done.stderr for done in runs):
        assert url.path in output and f":{password}" not in output
