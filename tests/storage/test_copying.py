"""`chatkeep copy`."""

import pytest

from chatkeep.history.accounts import keys
from chatkeep.history.messages import appending
from chatkeep.history.sessions import deletion, lifecycle
from chatkeep.maintenance.copying import copy_store
from chatkeep.model.entries import Append
from chatkeep.model.errors import StoreError
from chatkeep.model.sessions import SessionChanges
from tests.support.files import add_upload, pdf
from tests.support.servers import cli
from tests.support.stores import (
    ALICE,
    BOB,
    add_full_session,
    add_user,
    all_rows,
    on_store,
    opened,
    problems,
    request,
    said,
)


async def fill(db):
    """Return a key, and the number of a deleted session, which is the highest."""
    key = await add_user(db, ALICE, "chat")
    await add_user(db, BOB, "čaj 上海")
    for batch in (said(*["Hi"] * 1000), said(*["a\0b"] * 1000), said("x" * 9_000_000, "y" * 9_000_000)):
        await appending.append_messages(db, ALICE, "chat", request(Append, messages=batch, parent_id="chat-0"))
    await add_upload(db, ALICE, pdf("many chunks", 1_000_000))
    await deletion.delete_message(db, ALICE, "chat", "chat-1")
    await lifecycle.update_session(db, ALICE, "chat", SessionChanges(pinned=True))
    deleted = await add_full_session(db, BOB, "deleted")
    await deletion.delete_session(db, BOB, "deleted")
    return key, deleted.number


def test_a_copy_to_postgresql_and_back_keeps_everything(postgres, sqlite_store, tmp_path):
    key, deleted_number = on_store(sqlite_store, fill)
    original = on_store(sqlite_store, all_rows)
    stores = [sqlite_store, postgres.new_database(), tmp_path / "back.db"]
    for source, target in (stores[:2], stores[1:]):
        done = cli("copy", target, "--db", source)
        assert f"Copied {sum(map(len, original.values())) - 1} rows" in done.stdout and "100%" in done.stderr
    for store in stores:
        assert on_store(store, all_rows) == original
        assert on_store(store, problems) == []
        assert on_store(store, keys.verify_key, key).user == "alice"
        assert on_store(store, add_full_session, BOB, "next").number == deleted_number + 1


@pytest.mark.anyio
async def test_a_copy_refuses_a_target_that_is_not_empty_and_so_its_own_source(sqlite_store, store):
    async with opened(sqlite_store) as source, opened(store) as target, opened(store) as same:
        await add_user(source, ALICE, "chat")
        await add_user(target, BOB, "other")
        before = await all_rows(target)
        for origin in (source, same):
            with pytest.raises(StoreError, match="not empty"):
                await copy_store(origin, target, print)
        assert await all_rows(target) == before


@pytest.mark.anyio
async def test_a_failed_copy_can_be_run_again(sqlite_store, store):
    def fail_halfway(done, total):
        if done > total / 2:
            raise StoreError("Cut off.")

    async with opened(sqlite_store) as source, opened(store) as target:
        await add_user(source, ALICE, "chat")
        with pytest.raises(StoreError, match="Cut off"):
            await copy_store(source, target, fail_halfway)
        await copy_store(source, target, print)
        assert await all_rows(target) == await all_rows(source)
