"""The index gives what a scan would, whatever happens while it is being built."""

import asyncio
import itertools
import random

import msgspec
import pytest
from msgspec import Raw

from chatkeep.formats.drafts import parse_drafts
from chatkeep.history.accounts import erasure
from chatkeep.history.accounts.ownership import lock_session
from chatkeep.history.checkpoints.copying import copy_thread
from chatkeep.history.messages import appending
from chatkeep.history.messages.tree import fetch_entries, find_message, replace_message
from chatkeep.history.replies.turns import Question, begin_turn
from chatkeep.history.search import indexer, query
from chatkeep.history.search.invalidation import State, drop_deleted_terms
from chatkeep.history.sessions import deletion, lifecycle
from chatkeep.history.sessions.rows import save_branch
from chatkeep.maintenance.indexing import update_index
from chatkeep.model.checkpoints import ThreadCopy
from chatkeep.model.entries import Append, decode_entry
from chatkeep.model.errors import StoreError
from chatkeep.model.search import SearchQuery
from chatkeep.model.sessions import NewSession, SessionChanges
from chatkeep.storage.database import disk_full
from tests.support.stores import ALICE, BOB, add_full_session, all_rows, opened, problems, request, said

pytestmark = pytest.mark.anyio

WORDS = ["tea", "team", "tear", "train", "oslo", "c++", "night", *(f"w{number}" for number in range(60))]


async def found(db, q, **fields):
    asked, hits = request(SearchQuery, q=q, **fields), []
    while True:
        page = await query.run_search(db, ALICE, asked)
        hits += page.data
        if not page.has_more:
            return hits
        asked.cursor = page.next_cursor


async def replace(db, session_id, message_id, text):
    [draft] = parse_drafts(request(Append, messages=said(text)).messages)

    async def write(tx):
        session = await lock_session(tx, ALICE, session_id)
        position = (await find_message(tx, session, message_id, "id")).position
        [stored] = await fetch_entries(tx, session, [position])
        draft.entry = msgspec.structs.replace(decode_entry(stored), message=draft.entry.message)
        await replace_message(tx, session, position, stored, draft)
        await save_branch(tx, session)

    await db.write(write)


async def fill(db, count, session_id="chat"):
    messages = said(*(f"tea n{number}" for number in range(count)))
    await lifecycle.create_session(db, ALICE, request(NewSession, id=session_id, messages=messages))


class Oracle:
    """Makes random changes to a store, and keeps `{(session, message): (time, order, role, words)}` beside it."""

    def __init__(self, db, chance):
        self.db, self.chance, self.documents, self.numbers, self.made = db, chance, {}, {}, 0

    def words(self):
        return self.chance.choices(WORDS, [30] * 7 + [1] * 60, k=self.chance.randint(1, 6))

    def time(self):
        return f"2026-01-{self.chance.randint(1, 28):02}T00:00:00.000000Z"

    async def change(self):
        db, chance, luck = self.db, self.chance, self.chance.random()
        self.made += 1
        if luck < 0.15 or not self.documents:
            name, time, words = f"s{self.made}", self.time(), self.words()
            new = request(NewSession, id=name, title=" ".join(words), created_at=time, project=name[-1])
            self.numbers[name] = (await lifecycle.create_session(db, ALICE, new)).number
            self.documents[name, None] = (time, (self.numbers[name], 0, 0), None, words)
            return
        name, message = place = chance.choice(list(self.documents))
        if luck < 0.6:
            new = []
            for at in range(chance.choice([1, 2, 3, 25])):
                key, time, words = f"m{self.made}-{at}", self.time(), self.words()
                role = chance.choice(["user", "assistant"])
                self.documents[name, key] = (time, (self.numbers[name], self.made, at), role, words)
                new.append({"id": key, "created_at": time, "message": {"role": role, "content": " ".join(words)}})
            await appending.append_messages(db, ALICE, name, request(Append, messages=new, parent_id=message))
        elif luck < 0.65:
            await deletion.delete_session(db, ALICE, name)
            self.documents = {key: value for key, value in self.documents.items() if key[0] != name}
        elif luck < 0.75 or message is None:
            self.documents[name, None] = (*self.documents[name, None][:3], words := self.words())
            await lifecycle.update_session(db, ALICE, name, SessionChanges(title=" ".join(words)))
        elif luck < 0.88:
            self.documents[place] = (*self.documents[place][:2], "user", words := self.words())
            await replace(db, name, message, " ".join(words))
        else:
            del self.documents[place]
            await deletion.delete_message(db, ALICE, name, message)

    async def compare(self):
        chance = self.chance
        *whole, last = words = self.words()[: chance.randint(1, 2)]
        is_phrase = chance.random() < 0.3
        name = chance.choice(list(self.documents))[0]
        choices = {"session_id": name, "project": name[-1], "role": "user", "after": self.time(), "before": self.time()}
        filters = {key: value for key, value in choices.items() if chance.random() < 0.15}

        def matches(session, time, role, text):
            passes = {"session_id": session == name, "project": session[-1] == name[-1], "role": role == "user"}
            passes |= {"after": time > choices["after"], "before": time < choices["before"]}
            has_phrase = f" {' '.join(words)} " in f" {' '.join(text)} "
            has_words = set(whole) <= set(text) and any(word.startswith(last) for word in text)
            return all(passes[key] for key in filters) and (has_phrase if is_phrase else has_words)

        newest_first = sorted(self.documents.items(), key=lambda item: item[1][:2], reverse=True)
        expected = [key for key, (time, _, role, text) in newest_first if matches(key[0], time, role, text)]
        q = f'"{" ".join(words)}"' if is_phrase else " ".join(words)
        hits = await found(self.db, q, limit=chance.choice([7, 40, 1000]), **filters)
        assert [(hit.session_id, hit.message_id) for hit in hits] == expected, (q, filters)
        return len(hits)


@pytest.mark.parametrize("seed", range(2))
async def test_searches_agree_with_an_oracle_while_two_servers_index(store, seed, monkeypatch):
    monkeypatch.setattr(indexer, "MAX_DOCUMENTS", 40)
    monkeypatch.setattr(indexer, "_SMALL_SEGMENTS_KEPT", 3)
    monkeypatch.setattr(query, "_SMALL_BACKLOG", 45)
    monkeypatch.setattr(query, "_SEGMENTS_PER_READ", 3)
    monkeypatch.setattr(query, "_KEYS_PER_READ", 16)
    monkeypatch.setattr("chatkeep.history.search.segments._PAGE_CHARACTERS", 40)
    chance, compared = random.Random(seed), 0
    async with opened(store) as db, opened(store) as second:
        await add_full_session(db, BOB, "tea")
        oracle = Oracle(db, chance)
        for _ in range(150):
            chores = [(update_index, db), (update_index, second), (drop_deleted_terms, second)]
            await asyncio.gather(*(chore(on) for chore, on in chores if chance.random() < 0.25), oracle.change())
            compared += await oracle.compare() if oracle.documents else 0
        await update_index(db)
        assert await problems(db) == []
        [(indexed,)] = await db.fetch("SELECT sum(size) FROM search_segments")
    assert indexed == len(oracle.documents) + 5 and compared > 1000


CHANGES = {
    "replace": lambda db: replace(db, "chat", "zq", "new"),
    "rename": lambda db: lifecycle.update_session(db, ALICE, "titled", SessionChanges(title="new")),
    "delete a message": lambda db: deletion.delete_message(db, ALICE, "chat", "zq"),
    "delete a session": lambda db: deletion.delete_session(db, ALICE, "chat"),
    "erase": lambda db: erasure.erase_user(db, ALICE),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_mid_build", [False, True], ids=["afterwards", "mid-build"])
async def test_text_that_goes_leaves_no_term_behind(store, change, is_mid_build, monkeypatch):
    doomed = "zqtitle" if change == "rename" else "zqmessage"
    async with opened(store) as db:
        message = {"id": "zq", "message": said("zqmessage")[0]}
        await lifecycle.create_session(db, ALICE, request(NewSession, id="chat", messages=[message]))
        await lifecycle.create_session(db, ALICE, NewSession("titled", "zqtitle"))
        if is_mid_build:
            store_batch = indexer._Batch.store

            async def change_then_store(batch):
                monkeypatch.undo()
                await CHANGES[change](db)
                await store_batch(batch)

            monkeypatch.setattr(indexer._Batch, "store", change_then_store)
            await update_index(db)
        else:
            await update_index(db)
            assert doomed in repr((await all_rows(db))["search_pages"])
            await CHANGES[change](db)
            await drop_deleted_terms(db)
        assert doomed not in repr(await all_rows(db))
        assert len(await found(db, "new")) == (change in ("replace", "rename"))
        assert len(await found(db, "zq")) == (change != "erase")
        assert await problems(db) == []


async def restructure(db, how):
    """Change the index under a search, but not what it should find."""
    await db.write(lambda tx: tx.execute(f"UPDATE search_segments SET state = {State.HAS_DELETED_TERMS:d}"))
    await (drop_deleted_terms(db) if how == "stripped" else update_index(db))


@pytest.mark.parametrize("how", ["stripped", "replaced"])
@pytest.mark.parametrize("step", ["propose", "read_keys"])
async def test_a_search_survives_its_segments_changing_and_holds_no_snapshot(store, step, how, monkeypatch):
    monkeypatch.setattr(indexer, "MAX_DOCUMENTS", 40)
    monkeypatch.setattr(query, "_KEYS_PER_READ", 16)
    async with opened(store) as db:
        await fill(db, 200)
        await update_index(db)
        expected, steps, original = await found(db, "tea", limit=1000), itertools.count(1), getattr(query, step)

        async def disturbed(*args):
            if next(steps) in (1, 4, 9):
                await restructure(db, how)
                assert await db.scrub()  # On SQLite an open snapshot would be in the way.
            return await original(*args)

        monkeypatch.setattr(query, step, disturbed)
        assert await found(db, "tea", limit=1000) == expected
    assert len(expected) == 200 and next(steps) > 9


async def test_a_search_of_a_damaged_index_says_so(store):
    async with opened(store) as db:
        await fill(db, 10)
        await update_index(db)
        await db.write(lambda tx: tx.execute("DELETE FROM search_keys"))
        with pytest.raises(StoreError, match="index is damaged"):
            await found(db, "tea")


async def test_a_title_taken_from_a_first_question_is_found(store):
    async with opened(store) as db:
        await lifecycle.create_session(db, ALICE, NewSession("chat"))
        await update_index(db)
        drafts = parse_drafts(Raw(msgspec.json.encode(said("zqtitle"))))
        await begin_turn(db, ALICE, Question(NewSession("chat"), drafts, []), 1, None, None)
        assert len(await found(db, "zqtitle")) == 2  # The title and the message.


async def test_a_search_indexes_a_large_backlog_and_answers_even_if_the_disk_is_full(store, monkeypatch):
    async def refuse(operation):
        raise disk_full()

    async with opened(store) as db:
        await fill(db, 300)
        with monkeypatch.context() as patch:
            patch.setattr(db, "write", refuse)
            scanned = await found(db, "n29")
        assert len(scanned) == 11 and not await db.fetch("SELECT 1 FROM search_segments")
        assert await found(db, "n29") == scanned
        assert (await db.fetch("SELECT indexed_seq FROM sessions"))[0][0] == 300


async def test_a_search_reads_only_the_messages_that_it_shows(store, monkeypatch):
    async with opened(store) as db:
        for number in range(5):
            await fill(db, 1000, f"chat{number}")
        await update_index(db)
        read, read_documents = [], query.read_documents

        def counting(tx, owner_id, positions, pace):
            read.extend(positions := list(positions))
            return read_documents(tx, owner_id, positions, pace)

        monkeypatch.setattr(query, "read_documents", counting)
        for q, shown in (("n777", 5), ("tea", 20), ("absent", 0)):
            read.clear()
            assert len((await query.run_search(db, ALICE, SearchQuery(q=q))).data) == shown
            assert shown <= len(read) <= shown + 1


async def test_messages_that_arrive_one_by_one_end_in_few_segments(store):
    async with opened(store) as db:
        await fill(db, 1)
        for _ in range(60):
            await appending.append_messages(db, ALICE, "chat", request(Append, messages=said("tea")))
            await update_index(db)
        assert len(await db.fetch("SELECT 1 FROM search_segments")) <= 10
        await copy_thread(db, ALICE, "chat", ThreadCopy("copy"))
        assert len(await found(db, "tea")) == 2 * 61
