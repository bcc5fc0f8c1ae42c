"""Random operations give the same answers from a real store as from a model in memory."""

import json

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from chatkeep.formats.traits import PREVIEW_CHARACTERS
from chatkeep.history.messages import appending, reading
from chatkeep.history.sessions import deletion, lifecycle, listing, metrics
from chatkeep.history.sessions.rows import LONG_WORK_BYTES
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Append, EntryQuery
from chatkeep.model.errors import Conflict, Gone, IdempotencyConflict, NotFound, SessionNotFound, StaleHead
from chatkeep.model.pages import PageQuery
from chatkeep.model.records import NewMetric
from chatkeep.model.sessions import Fork, NewSession, SessionChanges, SessionQuery
from tests.storage.model import Chat, Pager, as_read, choose, last_id, path_to, picks, run_machine, serial
from tests.support.stores import request

session_ids = st.sampled_from("abc")
batches = st.lists(st.sampled_from(["user", "assistant", "custom"]), min_size=1, max_size=5)


def fresh(roles):
    return [(f"m{next(serial)}", role, f"text {next(serial)}") for role in roles]


def as_sent(batch):
    return [{"id": message_id, "message": {"role": role, "content": text}} for message_id, role, text in batch]


def parse(joined):
    return [
        (each["id"], each["seq"], each["parent_id"], each["message"]["role"], each["message"]["content"])
        for each in json.loads(b"[%b]" % joined)
    ]


class History(RuleBasedStateMachine):
    def __init__(self, run, db):
        super().__init__()
        self.run, self.db = run, db
        self.owners = [Owner("default", f"user-{next(serial)}") for _ in range(2)]
        self.chats, self.pagers, self.retries = [], [], []

    def call(self, operation, chat, *args):
        return self.run(operation(self.db, chat.owner, chat.id, *args))

    def find(self, owner, session_id):
        return next((chat for chat in self.chats if (chat.owner, chat.id) == (owner, session_id)), None)

    def pick_chat(self, pick):
        """Mostly the oldest, so that one session grows a tree worth testing."""
        return self.chats[0] if pick % 3 else choose(self.chats, pick // 3)

    def make(self, owner, session_id, title, messages, send):
        if self.find(owner, session_id):
            with pytest.raises(Conflict):
                send()
            return
        made = send()
        chat = Chat(owner, session_id, made.number, title)
        for message in messages:
            chat.add(*message)
        self.chats.append(chat)
        ends = [chat.head, *[each for each in chat.branch if each.role != "custom"][-1:]] if messages else []

        def retry():
            if chat.is_deleted or any(each.is_deleted for each in ends):
                with pytest.raises(Gone):
                    send()
            else:
                again = send()
                assert (again.number, again.head_id, again.message_count) == (made.number, made.head_id, len(messages))

        self.retries.append(retry)
        self.compare(chat)

    def compare(self, chat):
        session, page = self.call(reading.read_entries, chat, EntryQuery(limit=1000))
        assert parse(page.joined) == as_read(chat.branch)
        shown = [each.text[:PREVIEW_CHARACTERS] for each in chat.branch if each.role != "custom"]
        assert (session.number, session.title) == (chat.number, chat.title)
        assert (session.head_id, session.message_count) == (last_id(chat.branch), len(chat.branch))
        assert session.preview == (shown[-1] if shown else None)

    @initialize(roles=batches)
    def begin(self, roles):
        self.create(0, "a", roles * 2)

    @rule(owner=picks, session_id=session_ids, roles=st.just([]) | batches)
    def create(self, owner, session_id, roles):
        owner, batch, key = choose(self.owners, owner), fresh(roles), f"key-{next(serial)}"
        new = request(NewSession, id=session_id, title="First", messages=as_sent(batch))
        self.make(
            owner, session_id, "First", batch, lambda: self.run(lifecycle.create_session(self.db, owner, new, key))
        )

    @rule(chat=picks, tip=st.none() | picks, session_id=session_ids)
    def fork(self, chat, tip, session_id):
        chat, key = self.pick_chat(chat), f"key-{next(serial)}"
        tip = None if tip is None else choose(chat.tree, tip)
        copied = [(each.id, each.role, each.text) for each in path_to(tip or chat.head)]
        fork = Fork(tip.id if tip else None, session_id)
        self.make(
            chat.owner, session_id, chat.title, copied, lambda: self.call(lifecycle.fork_session, chat, fork, key)
        )

    @rule(chat=picks, roles=batches, size=picks)
    def append(self, chat, roles, size):
        batch = fresh(roles)
        if size == 37:  # From here on, this session's pages are read by the slower path.
            batch[0] = (batch[0][0], "user", "x" * LONG_WORK_BYTES)
        chat = self.pick_chat(chat)
        self.send(chat, batch, expected_head_id=last_id(chat.branch))

    @rule(chat=picks, parent=picks, roles=batches)
    def edit(self, chat, parent, roles):
        chat = self.pick_chat(chat)
        parent = choose([*chat.tree, None], parent)
        chat.head = parent
        self.send(chat, fresh(roles), parent_id=parent.id if parent else None)

    @rule(chat=picks, tip=picks, roles=st.just([]) | batches, from_root=st.booleans())
    def resend_a_branch(self, chat, tip, roles, from_root):
        chat = self.pick_chat(chat)
        if tip := choose(chat.tree, tip):
            if from_root and roles:
                chat.head = tip
            known = [(each.id, each.role, each.text) for each in path_to(tip)]
            self.send(chat, known + fresh(roles), **({"parent_id": None} if from_root else {}))

    def send(self, chat, batch, **fields):
        append, key = request(Append, messages=as_sent(batch), **fields), f"key-{next(serial)}"
        for message in batch:
            if message[0] not in chat.messages:
                chat.add(*message)
        stored = [chat.messages[message[0]] for message in batch]

        def attempt():
            if chat.is_deleted or any(each.is_deleted for each in stored):
                with pytest.raises(Gone):
                    self.call(appending.append_messages, chat, append, key)
            else:
                assert parse(b",".join(self.call(appending.append_messages, chat, append, key))) == as_read(stored)
                with pytest.raises(IdempotencyConflict):
                    self.call(appending.append_messages, chat, request(Append, messages=as_sent(fresh(["user"]))), key)

        attempt()
        self.retries.append(attempt)
        self.compare(chat)

    @rule(retry=picks)
    def retry(self, retry):
        choose(self.retries, retry)()

    @rule(chat=picks, message=picks)
    def refused_appends_store_nothing(self, chat, message):
        chat, new = self.pick_chat(chat), fresh(["user"])
        with pytest.raises(StaleHead):
            self.call(appending.append_messages, chat, request(Append, messages=as_sent(new), expected_head_id="no"))
        if taken := choose(list(chat.messages.values()), message):
            clash = request(Append, messages=as_sent([*new, (taken.id, "user", "other")]), parent_id=None)
            with pytest.raises(Gone if taken.is_deleted else Conflict):
                self.call(appending.append_messages, chat, clash)
        self.compare(chat)

    @rule(chat=picks, head=picks)
    def move_head(self, chat, head):
        chat = self.pick_chat(chat)
        chat.head = choose([*chat.tree, None], head)
        self.call(lifecycle.update_session, chat, SessionChanges(head_id=last_id(chat.branch)))
        self.compare(chat)

    @rule(chat=picks, message=picks)
    def delete_message(self, chat, message):
        chat = self.pick_chat(chat)
        if message := choose(list(chat.messages.values()), message):
            self.remove(chat, message)

    @precondition(lambda self: self.pagers)
    @rule(pager=picks, is_tip=st.booleans())
    def delete_what_a_cursor_points_at(self, pager, is_tip):
        pager = choose(self.pagers, pager)
        message = pager.tip if is_tip else list(pager.chat.messages.values())[pager.next_seq - 1]
        if message and not pager.chat.is_deleted:
            self.remove(pager.chat, message)

    def remove(self, chat, message):
        if message.is_deleted:
            with pytest.raises(NotFound):
                self.call(deletion.delete_message, chat, message.id)
        else:
            self.call(deletion.delete_message, chat, message.id)
        message.is_deleted = True
        chat.metrics = [metric for metric in chat.metrics if metric[1] != message.id]
        self.compare(chat)

    @rule(chat=picks)
    def rename(self, chat):
        chat = self.pick_chat(chat)
        chat.title = f"title {next(serial)}"
        self.call(lifecycle.update_session, chat, SessionChanges(title=chat.title))
        self.compare(chat)

    @precondition(lambda self: len(self.chats) > 1)
    @rule(chat=picks)
    def delete_session(self, chat):
        chat = self.chats.pop(-1 - chat % len(self.chats))
        self.call(deletion.delete_session, chat)
        chat.is_deleted = True
        with pytest.raises(SessionNotFound):
            self.call(appending.append_messages, chat, request(Append, messages=as_sent(fresh(["user"]))))

    @rule(chat=picks, message=picks)
    def add_metric_twice_under_one_key(self, chat, message):
        chat, key = self.pick_chat(chat), f"key-{next(serial)}"
        message_id = choose([None, *(each.id for each in chat.tree)], message)
        new = request(NewMetric, type="score", data={"value": 1}, message_id=message_id)
        metric = self.call(metrics.add_metric, chat, new, key)
        assert self.call(metrics.add_metric, chat, new, key) == metric
        chat.metrics.append((metric.id, message_id))

    @rule(chat=picks, size=st.integers(1, 3), is_backward=st.booleans(), branches=st.sampled_from(["current", "all"]))
    def start_paging(self, chat, size, is_backward, branches):
        chat = self.pick_chat(chat)
        pager = Pager(chat, size, is_backward, branches == "all", chat.head)
        self.turn(pager, EntryQuery(**{"latest" if is_backward else "limit": size}, branches=branches))

    @precondition(lambda self: self.pagers)
    @rule()
    def turn_every_page(self):
        pagers, self.pagers = self.pagers, []
        for pager in pagers:
            if not pager.chat.is_deleted:
                self.turn(pager, EntryQuery(cursor=pager.cursor))

    def turn(self, pager, query):
        _, page = self.call(reading.read_entries, pager.chat, query)
        expected, has_more = pager.turn_page()
        assert (parse(page.joined), page.next_cursor is not None) == (as_read(expected), has_more)
        if has_more:
            pager.cursor = page.next_cursor
            self.pagers.append(pager)

    def teardown(self):
        while self.pagers:
            self.turn_every_page()
        for owner in self.owners:
            listed = self.run(listing.list_sessions(self.db, owner, SessionQuery(order="created"))).data
            assert {each.number for each in listed} == {chat.number for chat in self.chats if chat.owner == owner}
        for chat in self.chats:
            self.compare(chat)
            _, page = self.call(reading.read_entries, chat, EntryQuery(limit=1000, branches="all"))
            assert parse(page.joined) == as_read(chat.tree)
            listed = self.call(metrics.list_metrics, chat, PageQuery()).data
            assert [(metric.id, metric.message_id) for metric in listed] == chat.metrics


def test_random_operations_agree_with_the_model(store):
    assert run_machine(History, store) == []
