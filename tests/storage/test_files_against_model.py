"""After any operations, the live files are exactly those that are in use or still held as uploads."""

import base64
import contextlib
import json
from copy import deepcopy
from dataclasses import dataclass, field

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec import structs

from chatkeep.history.checkpoints import copying, pruning, saving
from chatkeep.history.files import inlining, removal, rows, uploads
from chatkeep.history.messages import appending, reading, replacing
from chatkeep.history.sessions import deletion, lifecycle
from chatkeep.model.callers import ALL_SCOPES, Owner, Scope
from chatkeep.model.checkpoints import CheckpointUpdate, Pruning, ThreadCopy
from chatkeep.model.entries import Append, EntryQuery, Replacement
from chatkeep.model.errors import Conflict, NotFound
from chatkeep.model.sessions import Fork, NewSession
from tests.storage.model import Chat, choose, path_to, picks, run_machine, serial
from tests.support.api import checkpoint_update
from tests.support.files import add_upload, by_id, id_of, inline, pdf, with_parts
from tests.support.stores import request

# Few, so that they are often shared. One takes two chunks.
CONTENTS = [pdf("large", rows.CHUNK_BYTES), *(pdf(f"small {at}") for at in range(5))]
contents = st.integers(0, len(CONTENTS) - 1)
attachments = st.lists(st.tuples(st.sampled_from([inline, by_id]), contents), max_size=2)


@dataclass
class Said:
    message: dict
    files: set


@dataclass
class Thread(Chat):
    """Each message's `text` is a `Said`."""

    states: list = field(default_factory=list)  # What each checkpoint holds, oldest first.


class Files(RuleBasedStateMachine):
    def __init__(self, run, db):
        super().__init__()
        self.run, self.db = run, db
        self.owners = [Owner("default", f"user-{next(serial)}") for _ in range(2)]
        self.chats = []
        self.uploaded = {owner: set() for owner in self.owners}
        self.held = {owner: set() for owner in self.owners}  # Uploads that are newer than any use.

    def call(self, operation, chat, *args):
        return self.run(operation(self.db, chat.owner, chat.id, *args))

    def shown(self, owner):
        return {file for chat in self.chats if chat.owner == owner for one in chat.tree for file in one.text.files}

    def in_use(self, owner):
        in_states = {file for chat in self.chats if chat.owner == owner for files in chat.states for file in files}
        return self.shown(owner) | in_states

    def live(self, owner):
        return self.in_use(owner) | self.held[owner]

    def say(self, owner, attached):
        """A message names only files that its owner has."""
        attached = [(way, CONTENTS[at]) for way, at in attached if way is inline or CONTENTS[at] in self.live(owner)]
        files = {content for _, content in attached}
        self.held[owner] -= files
        return Said(with_parts(f"text {next(serial)}", *(way(content) for way, content in attached)), files)

    def add_chat(self, owner, states=()):
        self.chats.append(chat := Thread(owner, f"chat-{next(serial)}", 0, "", states=list(states)))
        return chat

    @initialize(attached=attachments)
    def begin(self, attached):
        self.create(0, attached)

    @rule(owner=picks, attached=attachments)
    def create(self, owner, attached):
        chat = self.add_chat(choose(self.owners, owner))
        chat.add("first", "user", said := self.say(chat.owner, attached))
        new = request(NewSession, id=chat.id, messages=[{"id": "first", "message": said.message}])
        self.run(lifecycle.create_session(self.db, chat.owner, new, None))

    @rule(chat=picks, parent=st.none() | picks, attached=attachments)
    def append(self, chat, parent, attached):
        chat = choose(self.chats, chat)
        parent = path_to(chat.head)[-1:] if parent is None else [choose([*chat.tree, None], parent)]
        chat.head = parent[0] if parent else None
        parent_id = chat.head and chat.head.id
        chat.add(f"m{next(serial)}", "user", said := self.say(chat.owner, attached))
        append = request(Append, messages=[{"id": chat.head.id, "message": said.message}], parent_id=parent_id)
        self.call(appending.append_messages, chat, append)

    @rule(chat=picks, message=picks, attached=attachments)
    def replace(self, chat, message, attached):
        chat = choose(self.chats, chat)
        if message := choose(chat.tree, message):
            message.text = self.say(chat.owner, attached)
            self.call(replacing.put_message, chat, message.id, request(Replacement, message=message.text.message))

    @rule(chat=picks, message=picks)
    def delete_message(self, chat, message):
        chat = choose(self.chats, chat)
        if message := choose(chat.tree, message):
            self.call(deletion.delete_message, chat, message.id)
            message.is_deleted = True

    @rule(chat=picks, attached=attachments)
    def save_state(self, chat, attached):
        chat = choose(self.chats, chat)
        said = self.say(chat.owner, attached)
        update = checkpoint_update(said.message["content"]) | {"checkpoint_id": f"c{next(serial):09}"}
        update["pieces"][0]["id"] = update["checkpoint_id"]
        self.call(saving.save_update, chat, request(CheckpointUpdate, **update))
        chat.states.append(said.files)

    @rule(chat=picks, keep=st.sampled_from(["latest", "none"]))
    def prune(self, chat, keep):
        chat = choose(self.chats, chat)
        self.call(pruning.prune_checkpoints, chat, Pruning(keep))
        chat.states = chat.states[-1:] if keep == "latest" else []

    @rule(chat=picks)
    def fork(self, chat):
        chat = choose(self.chats, chat)
        fork = self.add_chat(chat.owner, chat.states[-1:])
        for message in chat.branch:
            fork.add(message.id, message.role, message.text)
            self.held[chat.owner] -= message.text.files
        self.call(lifecycle.fork_session, chat, Fork(None, fork.id), None)

    @rule(chat=picks)
    def copy(self, chat):
        chat = choose(self.chats, chat)
        copy = self.add_chat(chat.owner, chat.states)
        copy.messages, copy.head = deepcopy((chat.messages, chat.head))
        self.call(copying.copy_thread, chat, ThreadCopy(copy.id))

    @rule(chat=picks)
    def clear(self, chat):
        chat = choose(self.chats, chat)
        self.call(deletion.clear_session, chat)
        chat.states = []
        for message in chat.tree:
            message.is_deleted = True

    @precondition(lambda self: len(self.chats) > 1)
    @rule(chat=picks)
    def delete_session(self, chat):
        self.call(deletion.delete_session, self.chats.pop(chat % len(self.chats)))

    @rule(chat=picks, content=contents)
    def upload(self, chat, content):
        owner, content = choose(self.chats, chat).owner, CONTENTS[content]
        assert self.run(add_upload(self.db, owner, content)).id == id_of(content)
        self.held[owner].add(content)
        self.uploaded[owner].add(content)

    @rule(chat=picks, content=contents)
    def delete_file(self, chat, content):
        owner, content = choose(self.chats, chat).owner, CONTENTS[content]
        if content in self.held[owner] - self.in_use(owner):
            self.run(uploads.delete_file(self.db, owner, id_of(content)))
            self.held[owner].remove(content)
        else:
            with pytest.raises(Conflict if content in self.in_use(owner) else NotFound):
                self.run(uploads.delete_file(self.db, owner, id_of(content)))

    @rule(is_a_day_later=st.booleans())
    def do_upkeep(self, is_a_day_later):
        if is_a_day_later:
            self.run(self.db.write(lambda tx: tx.execute("UPDATE files SET expires_at = '2020' WHERE expires_at > ''")))
            self.held = {owner: set() for owner in self.owners}
        self.run(removal.expire_uploads(self.db))
        self.run(removal.remove_unused_files(self.db))
        left = "SELECT id FROM files WHERE state <> 0 UNION SELECT 'a chunk' FROM file_chunks WHERE file NOT IN "
        assert not self.run(self.db.fetch(f"{left} (SELECT number FROM files)"))

    @invariant()
    def the_live_files_are_those_in_use_or_held(self):
        for owner in self.owners:
            self.uploaded[owner] &= self.live(owner)
            found = self.run(rows.find_files(self.db, owner, map(id_of, CONTENTS)))
            assert set(found) == set(map(id_of, self.live(owner)))
            assert {one.id for one in found.values() if one.expires_at} == set(map(id_of, self.held[owner]))
            assert {one.id for one in found.values() if one.filename} == set(map(id_of, self.uploaded[owner]))

    async def assert_all_reads_back(self):
        for owner in self.owners:
            customer = structs.replace(owner, scopes=ALL_SCOPES - {Scope.PRIVATE})
            for content in self.live(owner):
                file = await uploads.get_file(self.db, owner, id_of(content))
                assert b"".join([chunk async for chunk in rows.read_chunks(self.db, file)]) == content
                is_private = content not in self.shown(owner) | self.held[owner]
                with pytest.raises(NotFound) if is_private else contextlib.nullcontext():
                    await uploads.get_file(self.db, customer, file.id)
        for chat in self.chats:
            _, page = await reading.read_entries(self.db, chat.owner, chat.id, EntryQuery(limit=1000, branches="all"))
            assert not any(base64.b64encode(content[:60]) in page.joined for content in CONTENTS)
            read = json.loads(b"[%b]" % await inlining.inlined(self.db, chat.owner, page.joined))
            assert [entry["message"] for entry in read] == [message.text.message for message in chat.tree]

    def teardown(self):
        self.run(self.assert_all_reads_back())


def test_random_operations_on_files_agree_with_the_model(store):
    assert run_machine(Files, store) == []
