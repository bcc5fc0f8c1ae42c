"""Migrations apply whole, lose nothing on the way, and build indexes beside writers."""

import asyncio
import signal
import subprocess
import sys

import pytest

from chatkeep.history.sessions.lifecycle import get_session
from chatkeep.model.errors import StoreError
from chatkeep.storage import migrations
from chatkeep.storage.database import Index
from chatkeep.storage.migrations.steps import Migration, sql
from tests.stored.test_kept_stores import restore
from tests.support.servers import cli, query
from tests.support.stores import ALICE, BOB, add_full_session, add_user, all_rows, on_store, opened, problems

BY_ROLE = Index("messages_by_role", "messages", "(role)")
REBUILD_KEYS = """
CREATE TABLE new_keys (id TEXT PRIMARY KEY, hash);
INSERT INTO new_keys SELECT id, hash FROM keys {};
DROP TABLE keys;
ALTER TABLE new_keys RENAME TO keys;
"""


@pytest.fixture
def add_migration(monkeypatch):
    released = migrations.MIGRATIONS
    return lambda *steps, **more: monkeypatch.setattr(
        migrations, "MIGRATIONS", [*released, Migration("x", steps, **more)]
    )


def test_steps_are_sql_for_both_engines_or_one_or_python(store, add_migration):
    async def retitle(db, tx):
        await tx.execute("UPDATE sessions SET title = $1", db.engine)

    on_store(store, add_full_session, ALICE, "chat")
    add_migration(
        sql("CREATE TABLE extra (id {serial}, engine {text}, facts {text} DEFAULT '{}', more {text} DEFAULT '{a}')"),
        *(sql(f"INSERT INTO extra (engine) VALUES ('{engine}')", only_on=engine) for engine in ("sqlite", "postgres")),
        retitle,
    )
    engine = on_store(store, get_session, ALICE, "chat").title
    assert query(store, "SELECT engine, facts, more FROM extra") == [(engine, "{}", "{a}")]


def test_a_failing_migration_leaves_nothing_half_done(store, add_migration, monkeypatch):
    on_store(store, add_full_session, ALICE, "chat")
    before = on_store(store, all_rows)
    add_migration(sql("CREATE TABLE extra (id {serial}); DELETE FROM diagrams"), sql("SELECT nonsense"))
    with pytest.raises(StoreError):
        on_store(store, all_rows)
    monkeypatch.undo()
    assert on_store(store, all_rows) == before


def test_rebuilding_a_sqlite_table_keeps_the_rows_that_refer_to_it(sqlite_store, add_migration):
    on_store(sqlite_store, add_user, ALICE, "chat")
    apps = query(sqlite_store, "SELECT * FROM key_apps")
    add_migration(sql(REBUILD_KEYS.format("WHERE FALSE")))
    with pytest.raises(StoreError, match="refer to missing"):
        on_store(sqlite_store, all_rows)

    async def delete_keys(db):
        assert await db.fetch("SELECT * FROM key_apps") == apps != []
        await db.write(lambda tx: tx.execute("DELETE FROM keys"))
        return await db.fetch("SELECT * FROM key_apps")

    add_migration(sql(REBUILD_KEYS.format("")))
    assert on_store(sqlite_store, delete_keys) == []  # The cascade is back on.


def test_an_index_is_built_for_a_new_store_and_for_an_old_one(new_store, add_migration):
    on_store(old := new_store(), add_full_session, ALICE, "chat")
    add_migration(indexes=[BY_ROLE])
    on_store(old, migrations.build_indexes)
    on_store(new := new_store(), all_rows)
    for store in (old, new):
        query(store, f"DROP INDEX {BY_ROLE.name}")


@pytest.mark.anyio
@pytest.mark.parametrize("is_pooled", [False, True])
async def test_postgresql_takes_writes_while_it_builds_and_starts_again_after_a_crash(
    postgres, pooled, add_migration, is_pooled
):
    async def find_build():
        building = (
            "SELECT pid FROM pg_stat_progress_create_index WHERE datname = current_database() AND index_relid > 0"
        )
        async with asyncio.timeout(30):
            while not (found := await db.fetch(building)):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return found[0][0]

    direct = await asyncio.to_thread(postgres.new_database)
    async with opened(direct) as db:
        await add_full_session(db, ALICE, "chat")
    add_migration(indexes=[BY_ROLE])
    is_valid = f"SELECT indisvalid FROM pg_index WHERE indexrelid = '{BY_ROLE.name}'::regclass"
    with pooled(direct, 10) as behind_pooler:
        async with opened(behind_pooler if is_pooled else direct) as db:
            async with db.reading() as old_snapshot:  # The build waits for it.
                await old_snapshot.fetch("SELECT count(*) FROM messages")
                build = asyncio.create_task(migrations.build_indexes(db))
                builder = await find_build()
                await migrations.build_indexes(db)  # Another server leaves it alone.
                await add_full_session(db, BOB, "meanwhile")
                await db.fetch("SELECT pg_terminate_backend($1)", builder)
                await asyncio.gather(build, return_exceptions=True)
            assert not (await db.fetch(is_valid))[0][0]
            await migrations.build_indexes(db)
            assert (await db.fetch(is_valid))[0][0]


DIE_AFTER_STEPS = """
import asyncio, os, sys
from chatkeep.storage import migrations, open_database

async def die(db, tx):
    os.kill(os.getpid(), 9)

last = migrations.MIGRATIONS.pop()
migrations.MIGRATIONS.append(last._replace(steps=[*last.steps[: int(sys.argv[2])], die]))
asyncio.run(open_database(sys.argv[1]))
"""


def test_an_upgrade_that_is_killed_after_any_step_leaves_a_store_that_opens(store):
    restore(store, migrations.latest_format() - 1)
    for steps in range(len(migrations.MIGRATIONS[-1].steps) + 1):
        assert subprocess.run([sys.executable, "-c", DIE_AFTER_STEPS, store, str(steps)]).returncode == -signal.SIGKILL
        assert query(store, "SELECT version FROM schema_version") == [(migrations.latest_format() - 1,)]
    assert "Upgraded" in cli("migrate", "--db", store).stdout
    assert on_store(store, problems) == []
