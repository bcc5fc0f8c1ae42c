"""Opening a store inside the test's own process, filling it, and looking at what it really holds."""

import asyncio
import contextlib
import time
from pathlib import Path

import apsw
import msgspec

from chatkeep.history.accounts.keys import create_key
from chatkeep.history.checkpoints.saving import save_update
from chatkeep.history.messages.batches import add_part
from chatkeep.history.replies.streaming import add_chunks, start_reply
from chatkeep.history.sessions.diagrams import put_diagram
from chatkeep.history.sessions.lifecycle import create_session
from chatkeep.history.sessions.metrics import add_metric
from chatkeep.history.sessions.summaries import put_summary
from chatkeep.maintenance.checking import find_problems
from chatkeep.maintenance.indexing import update_index
from chatkeep.model.callers import ALL_SCOPES, Owner
from chatkeep.model.checkpoints import CheckpointUpdate
from chatkeep.model.context import NewSummary
from chatkeep.model.entries import BatchPart
from chatkeep.model.records import Diagram, NewMetric
from chatkeep.model.replies import Chunks, NewReply
from chatkeep.model.sessions import NewSession
from chatkeep.storage import open_database
from tests.support.api import checkpoint_update
from tests.support.files import add_upload, by_id, inline, pdf, with_parts
from tests.support.servers import query

ALICE, BOB = Owner("default", "alice"), Owner("default", "bob")


def request(kind, **fields):
    """A request as the server would decode it."""
    return msgspec.json.decode(msgspec.json.encode(fields), type=kind)


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


@contextlib.asynccontextmanager
async def opened(store):
    db = await open_database(store, create=True)
    try:
        yield db
    finally:
        await db.close()


def on_store(store, work, *args):
    """Run `work(db, *args)` from a test that is not async."""

    async def run():
        async with opened(store) as db:
            return await work(db, *args)

    return asyncio.run(run())


async def problems(db):
    return [problem async for problem in find_problems(db)]


async def add_full_session(db, owner, word, messages=3):
    """A session named `word`, with that word in every place that holds a caller's text or files."""
    entries = [
        {"id": f"{word}-{at}", "message": said(f"{word} {at}")[0], "metadata": {word: word}} for at in range(messages)
    ]
    sent, uploaded, in_state = (pdf(f"{word} {way}") for way in ("sent", "uploaded", "in state"))
    filename = f"{word}scan.pdf"
    await add_upload(db, owner, uploaded, filename)
    entries[0]["message"] = with_parts(f"{word} 0", inline(sent, filename), by_id(uploaded))
    new = request(NewSession, id=word, title=word, project=word, metadata={word: word}, messages=entries)
    session = await create_session(db, owner, new, word)
    await add_metric(db, owner, word, request(NewMetric, type=word, data={word: word}, message_id=f"{word}-0"))
    await put_diagram(db, owner, word, Diagram(word, word))
    state = checkpoint_update(with_parts(word, inline(in_state, filename))["content"])
    await save_update(db, owner, word, request(CheckpointUpdate, **state))
    await put_summary(db, owner, word, NewSummary(word, f"{word}-0"))
    reply = await start_reply(db, owner, word, NewReply(3600), None)
    await add_chunks(db, owner, word, reply.id, Chunks(0, [{"content": word}]), None)
    await add_part(db, owner, word, request(BatchPart, id=word, messages=said(word), has_more=True), None)
    await update_index(db)
    return session


async def add_user(db, owner, word):
    """Give the owner a full session, and return a new key of theirs."""
    await add_full_session(db, owner, word)
    return await create_key(db, owner.user, [owner.app], ALL_SCOPES)


async def all_rows(db):
    """Every row of every table that the database itself lists, as dictionaries in a fixed order."""
    tables = {}
    async with db.reading() as tx:
        for (table,) in await tx.fetch(db.table_names_sql):
            if not table.startswith("sqlite_"):
                columns = await db.columns_of(tx, table)
                rows = [dict(zip(columns, row, strict=True)) for row in await tx.fetch(f"SELECT * FROM {table}")]
                tables[table] = sorted(rows, key=lambda row: [_sortable(value) for value in row.values()])
    return tables


def _sortable(value):
    return repr(int(value) if isinstance(value, bool) else value)  # SQLite returns booleans as integers.


def count(store, rows):
    return query(store, f"SELECT count(*) FROM {rows}")[0][0]


def files_of(store):
    return sorted(Path(store).parent.glob(Path(store).name + "*"))


def files_holding(store, word):
    return [path.name for path in files_of(store) if word.encode() in path.read_bytes()]


@contextlib.contextmanager
def held_snapshot(store):
    """Read a SQLite store as a long backup does."""
    with contextlib.closing(apsw.Connection(str(store))) as reader:
        reader.set_busy_timeout(10_000)
        reader.execute("BEGIN; SELECT count(*) FROM sessions").fetchall()
        yield


def wait_until(is_met, seconds=60):
    deadline = time.monotonic() + seconds
    while not is_met():
        assert time.monotonic() < deadline, f"still waiting after {seconds} seconds"
        time.sleep(0.02)
