"""Who upgrades a store, what that costs, and what becomes of a released program that still has it open."""

import subprocess
import sys
from pathlib import Path

import pytest

from chatkeep import Chatkeep
from chatkeep.storage.migrations import latest_format
from tests.stored.contents import read_everything
from tests.stored.test_kept_stores import as_then, restore
from tests.support.api import body, create, named, user
from tests.support.released import COMMITS, released_environment
from tests.support.servers import Server, clean_environment, cli, query
from tests.support.stores import all_rows, on_store, problems, wait_until

ALICE = ("--user", "alice")


def format_of(store):
    return query(store, "SELECT version FROM schema_version")[0][0]


@pytest.fixture(scope="module", params=COMMITS)
def released(request, tmp_path_factory):
    return released_environment(request.param, tmp_path_factory.mktemp("released"))


def test_migrate_says_from_which_format_to_which(store):
    restore(store, 1)
    assert f"from format 1 to format {latest_format()}" in cli("migrate", "--db", store).stdout
    assert f"already has format {latest_format()}" in cli("migrate", "--db", store).stdout


def test_commands_that_read_do_not_upgrade(store, tmp_path):
    restore(store, 1)
    (chats := tmp_path / "chats.json").write_text('[{"role": "user", "content": "Hi"}]')
    for command in (
        ["check"],
        ["keys", "list"],
        *([*words, *ALICE] for words in (["sessions"], ["show", "trip"], ["search", "train"], ["export"])),
        ["import", chats, "--dry-run", *ALICE],
    ):
        done = cli(*command, "--db", store, check=False)
        assert done.returncode == 1 and "chatkeep migrate" in done.stderr
        assert format_of(store) == 1


def test_a_backup_upgrades_neither_the_store_nor_itself(sqlite_store, tmp_path):
    restore(sqlite_store, 1)
    before = Path(sqlite_store).read_bytes()
    cli("backup", backup := tmp_path / "backup.db", "--db", sqlite_store)
    assert Path(sqlite_store).read_bytes() == before and format_of(backup) == 1


@pytest.mark.parametrize("to_postgres", [False, True])
def test_a_copy_is_upgraded_and_its_source_is_not(store, postgres, tmp_path, to_postgres):
    recorded = restore(store, 1)["contents"]
    cli("copy", target := postgres.new_database() if to_postgres else str(tmp_path / "copy.db"), "--db", store)
    assert (format_of(store), format_of(target)) == (1, latest_format())
    with Chatkeep(target) as keep:
        assert as_then(read_everything(keep), recorded) == recorded


def test_a_migration_rewrites_no_session_and_no_message(store):
    restore(store, 1)
    if store.startswith("postgres"):
        versions = "SELECT xmin::text, pg_relation_filenode(tableoid) FROM {} ORDER BY ctid"
    else:
        versions = "SELECT pageno, payload FROM dbstat WHERE name = '{}'"
    before = [query(store, versions.format(table)) for table in ("sessions", "messages")]
    assert on_store(store, problems) == [] and format_of(store) == latest_format()
    assert [query(store, versions.format(table)) for table in ("sessions", "messages")] == before


def test_a_released_server_that_is_left_running_fails_loudly_and_writes_nothing(store, released):
    key = cli("keys", "create", "--service", "--db", store, env=released).stdout.strip()
    with Server(store, "--retention", "20s", env=released) as old:
        api = old.client(key, x_on_behalf_of="alice")
        create(api, "s", messages=named("a"))
        wait_until(lambda: query(store, "SELECT indexed_seq FROM sessions") == [(1,)])
        cli("migrate", "--db", store)
        query(store, "UPDATE sessions SET updated_at = '2020-01-01T00:00:00.000000Z'")
        before = on_store(store, all_rows)
        for answer in (
            api.post("/v1/sessions"),
            api.post("/v1/sessions/s/messages", json={"messages": [user("Hi")]}),
            api.patch("/v1/sessions/s", json={"title": "Renamed"}),
            api.delete("/v1/sessions/s/messages/a"),
            api.delete("/v1/sessions/s"),
            api.post("/v1/tokens"),
            api.delete("/v1/me"),
        ):
            body(answer, 500)
        wait_until(lambda: "upkeep failed" in old.log)
        assert on_store(store, all_rows) == before
    assert "newer Chatkeep" in cli("check", "--db", store, env=released, check=False).stderr


def test_a_server_is_not_ready_once_a_later_release_has_upgraded_its_store(store):
    with Server(store) as server:
        query(store, "UPDATE schema_version SET version = 99")
        body(server.client().get("/health/ready"), 503)


RELEASED_PROGRAM = """
import sys
from chatkeep import Chatkeep
with Chatkeep(sys.argv[1]) as keep:
    alice = keep.user("alice")
    alice.create_session("chat", title="Tea", messages=[{"role": "user", "content": "Tea?"}]).add_metric("score", {})
    alice.export(sys.argv[2])
"""


def test_a_released_export_imports(store, released, tmp_path):
    command = [sys.executable, "-c", RELEASED_PROGRAM, store, path := tmp_path / "export.jsonl"]
    subprocess.run(command, env=clean_environment(**released), check=True)
    with Chatkeep(store) as keep:
        assert keep.user("bob").import_files(path)["ok"]
        theirs, ours = (keep.user(name).session("chat") for name in ("alice", "bob"))
        assert (ours.messages(), ours.info()["title"], len(ours.metrics())) == (theirs.messages(), "Tea", 1)
    assert on_store(store, problems) == []
