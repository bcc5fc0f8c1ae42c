"""`chatkeep backup`."""

import resource
import stat
from pathlib import Path

from tests.support.api import entries
from tests.support.load import BATCH, Writers
from tests.support.servers import Server, cli, make_key
from tests.support.stores import ALICE, add_full_session, files_of, held_snapshot, on_store, problems


def test_a_backup_under_load_is_one_private_whole_file(sqlite_store, tmp_path):
    key, backup = make_key(sqlite_store, "--user", "alice"), tmp_path / "backup.db"
    with Server(sqlite_store, upkeep=True) as server:
        with Writers([server], key, count=8, with_files=True) as writers:
            with held_snapshot(sqlite_store):  # As a long backup would: writers go on.
                writers.wait_for(50)
            cli("backup", backup, "--db", sqlite_store)
            writers.wait_for(50)
        writers.verify()
        assert set(writers.outcomes) == {201}
        live = entries(server.client(key), writers.sessions[0], limit=1000)
    assert files_of(backup) == [backup] and stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert on_store(backup, problems) == []
    with Server(backup) as restored:
        saved = entries(restored.client(key), writers.sessions[0], limit=1000)
    assert saved == live[: len(saved)] and len(saved) >= 50 * BATCH and len(saved) % BATCH == 0


def test_a_backup_replaces_no_file(sqlite_store, tmp_path):
    on_store(sqlite_store, add_full_session, ALICE, "chat")
    earlier = tmp_path / "earlier.db"
    earlier.write_text("An earlier backup")
    for taken in (earlier, Path(sqlite_store)):
        before = taken.read_bytes()
        assert "already exists" in cli("backup", taken, "--db", sqlite_store, check=False).stderr
        assert taken.read_bytes() == before


def test_a_failed_backup_says_why(sqlite_store, tmp_path):
    on_store(sqlite_store, add_full_session, ALICE, "chat")
    done = cli("backup", tmp_path / "missing" / "backup.db", "--db", sqlite_store, check=False)
    assert done.returncode == 1 and "No such file or directory" in done.stderr and "Traceback" not in done.stderr


def test_a_backup_that_runs_out_of_room_says_so_and_leaves_nothing(sqlite_store, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    on_store(sqlite_store, add_full_session, ALICE, "chat", 1000)
    done = cli("backup", tmp_path / "backup.db", "--db", sqlite_store, check=False, preexec_fn=limit_files)
    assert done.returncode == 1 and "free space" in done.stderr
    assert files_of(tmp_path / "backup.db") == []


def test_a_backup_of_postgresql_points_to_pg_dump(postgres, tmp_path):
    store = postgres.new_database()
    on_store(store, add_full_session, ALICE, "chat")
    done = cli("backup", tmp_path / "backup.db", "--db", store, check=False)
    assert done.returncode == 1 and "pg_dump" in done.stderr
    assert list(tmp_path.iterdir()) == []
