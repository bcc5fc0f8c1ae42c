"""A store of each format and database, as that version wrote it, opens whole in this one."""

import asyncio
import gzip
import json
from pathlib import Path

import asyncpg
import pytest
from langgraph.types import Command

from chatkeep import Chatkeep, errors
from chatkeep.history.accounts import keys, sign_ins
from chatkeep.model.callers import ALL_SCOPES
from chatkeep.storage.migrations import MIGRATIONS
from tests.stored.contents import (
    FIRST_ANSWER,
    FOLDER,
    IN_STATE,
    SENT,
    THREAD,
    UPLOADS,
    WITH_FILES,
    graph_on,
    read_everything,
)
from tests.support.api import user
from tests.support.files import id_of, inline
from tests.support.stores import all_rows, on_store, problems

TODAY = len(MIGRATIONS)


def restore(store, version):
    """Return what was recorded beside it."""

    async def load(sql):
        connection = await asyncpg.connect(store)
        await connection.execute(sql)
        await connection.close()

    kept = FOLDER / str(version) / ("postgres" if store.startswith("postgres") else "sqlite")
    content = gzip.decompress(kept.with_suffix(".gz").read_bytes())
    if store.startswith("postgres"):
        asyncio.run(load(content.decode()))
    else:
        Path(store).write_bytes(content)
    return json.loads(kept.with_suffix(".json").read_text())


def as_then(now, then):
    """Without the fields that a later version added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_then(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_then, now, then))
    return now


@pytest.fixture(params=range(1, TODAY + 1))
def recorded(request, store):
    return restore(store, request.param)


def test_it_is_sound_and_reads_as_it_did(store, recorded):
    assert on_store(store, problems) == []
    with Chatkeep(store) as keep:
        assert as_then(read_everything(keep), recorded["contents"]) == recorded["contents"]


def test_its_credentials_hold(store, recorded):
    credentials = recorded["credentials"]
    assert on_store(store, keys.verify_key, credentials["user"]).user == "alice"
    assert on_store(store, keys.verify_key, credentials["user"]).scopes == ALL_SCOPES
    assert set(on_store(store, keys.verify_key, credentials["service"]).apps) == {"default", "shop"}
    for cookie in (credentials["cookie"], on_store(store, sign_ins.sign_in_with_link, credentials["link"])):
        assert on_store(store, sign_ins.verify_cookie, cookie).user == "alice"
    with pytest.raises(errors.Unauthenticated, match="revoked"):
        on_store(store, keys.verify_key, credentials["revoked"])


def test_work_on_it_goes_on(store, recorded):
    with Chatkeep(store) as keep:
        trip = keep.user("alice").session("trip")
        question, answer = trip.messages(limit=2)
        assert trip.append(FIRST_ANSWER, parent_id=question["id"], idempotency_key="once") == [answer]
        assert trip.append(user("Thanks"))[0]["seq"] == 7
        assert trip.fork().info()["number"] > max(one["number"] for one in recorded["contents"]["alice"]["sessions"])
        assert graph_on(keep).invoke(Command(resume="Yes"), THREAD)["messages"][-1].content == "Yes"
    assert on_store(store, problems) == []


@pytest.mark.parametrize("version", range(2, TODAY + 1))
def test_its_files_read_whole_and_go_with_their_last_use(store, version):
    restore(store, version)
    with Chatkeep(store) as keep:
        carol = keep.user("carol")
        assert [entry["message"] for entry in carol.session("files").messages()] == [WITH_FILES]
        assert graph_on(keep, "carol").get_state(THREAD).values["asides"][0]["content"][1] == inline(IN_STATE)
        assert {one["filename"]: carol.files.read(one["id"]) for one in carol.files.all()} == UPLOADS
        for session_id, content in (("files", SENT), ("graph", IN_STATE)):
            assert carol.files.read(id_of(content)) == content
            carol.session(session_id).delete()
            with pytest.raises(errors.NotFound):
                carol.files.read(id_of(content))
        assert [one["filename"] for one in carol.files.all()] == ["unused.pdf"]


def test_todays_has_every_table_as_a_new_store_has_it_and_rows_in_each(new_store):
    async def columns(db):
        async with db.reading() as tx:
            return {table: await db.columns_of(tx, table) for table in await all_rows(db)}

    restore(kept := new_store(), TODAY)
    assert on_store(kept, columns) == on_store(new_store(), columns)
    assert [table for table, rows in on_store(kept, all_rows).items() if not rows] == []
