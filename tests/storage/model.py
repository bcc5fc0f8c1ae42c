"""What a session should be, in the simplest terms: a dictionary of messages with parents, and a head."""

import asyncio
import itertools
import os
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test

from chatkeep.storage import open_database
from tests.support.stores import problems

EXAMPLES = int(os.environ.get("CHATKEEP_TEST_MODEL_EXAMPLES", "40"))

picks = st.integers(0, 59)  # An index into whatever there is at the time.
serial = itertools.count()


def choose(items, pick):
    return items[pick % len(items)] if items else None


def run_machine(machine, store):
    """Return the problems that `check` finds afterwards."""
    with asyncio.Runner() as runner:
        run = runner.get_loop().run_until_complete
        db = run(open_database(store, create=True))
        try:
            run_state_machine_as_test(
                lambda: machine(run, db), settings=settings(max_examples=EXAMPLES, stateful_step_count=50)
            )
            return run(problems(db))
        finally:
            run(db.close())


@dataclass
class Message:
    id: str
    seq: int
    parent: "Message | None"
    role: str
    text: str
    is_deleted: bool = False


def path_to(message):
    """The messages that are left from the root to this one."""
    path = []
    while message:
        if not message.is_deleted:
            path.insert(0, message)
        message = message.parent
    return path


def last_id(messages):
    return messages[-1].id if messages else None


def as_read(messages):
    return [(each.id, each.seq, last_id(path_to(each.parent)), each.role, each.text) for each in messages]


@dataclass
class Chat:
    owner: object
    id: str
    number: int
    title: str
    messages: dict = field(default_factory=dict)
    head: Message | None = None
    metrics: list = field(default_factory=list)  # Each is its id, and its message's id.
    is_deleted: bool = False

    @property
    def branch(self):
        return path_to(self.head)

    @property
    def tree(self):
        return [message for message in self.messages.values() if not message.is_deleted]

    def add(self, message_id, role, text):
        self.head = self.messages[message_id] = Message(message_id, len(self.messages) + 1, self.head, role, text)


@dataclass
class Pager:
    """A reader stays on the branch that it began on, and follows that branch while it is current."""

    chat: Chat
    size: int
    is_backward: bool
    is_whole_tree: bool
    tip: Message | None
    next_seq: int | None = None
    cursor: str | None = None

    def turn_page(self):
        """Return the page, and whether there is more."""
        branch = path_to(self.tip)
        if not self.is_backward and self._unread(branch) and branch == self.chat.branch[: len(branch)]:
            self.tip, branch = self.chat.head, self.chat.branch
        unread = self._unread(self.chat.tree if self.is_whole_tree else branch)
        page, rest = unread[: self.size], unread[self.size :]
        if rest:
            self.next_seq = rest[0].seq
        return sorted(page, key=lambda message: message.seq), bool(rest)

    def _unread(self, messages):
        if self.is_backward:
            return [each for each in reversed(messages) if self.next_seq is None or each.seq <= self.next_seq]
        return [each for each in messages if each.seq >= (self.next_seq or 0)]
