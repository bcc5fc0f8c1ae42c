"""The timed operations: the sessions that each needs, the requests that it sends, and how its results are checked."""

import itertools
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from benchmarks.http.apis import Session
from benchmarks.http.client import WrongAnswer
from benchmarks.messages import message_text, real_text

_LONGEST_READ = 1000


@dataclass(frozen=True)
class Operation:
    key: str
    title: str
    trial: type
    sessions: int  # For each user.
    length: int  # Messages in each session.
    count: int = 0  # Items in an answer.
    connections: int = 32
    text: Callable[[int], str] = message_text

    def new_sessions(self, users):
        return [
            Session(f"user-{user}", self.length, text=self.text) for _ in range(self.sessions) for user in range(users)
        ]


class Trial:
    """One contender at one operation. `needs` names the method that its API must have.

    `sessions` is the list of what the server holds, which all of its trials share.
    """

    most = sys.maxsize
    fewest_bytes = 0

    def __init__(self, operation, server, api, sessions):
        self.operation, self.server, self.api, self.sessions = operation, server, api, sessions
        self.client, self.own_api = server.client, server.api

    def check_before(self):
        """Raise WrongAnswer unless sample requests do what they should."""

    def requests(self):
        """What the next turn sends, in rotation."""

    def record(self, turn):
        """Take note of what a turn sent, even one that failed."""

    def check_turn(self, turn):
        """Raise WrongAnswer unless the turn did what its answers said."""

    def check_after(self):
        """The same, for checks that are too slow to follow every turn."""

    def _title(self, session):
        return self.own_api.title(self.client.send(self.own_api.get(session)))


def _ends(items):
    return [items[0], items[-1]]


def _expect(is_right, problem):
    if not is_right:
        raise WrongAnswer(problem)


class Read(Trial):
    needs = "read"

    @property
    def fewest_bytes(self):
        return min(sum(map(len, session.texts[-self.operation.count :])) for session in self.sessions)

    def check_before(self):
        for session, request in zip(_ends(self.sessions), _ends(self.requests()), strict=True):
            texts, wanted = self._texts(self.client.send(request)), session.texts[-self.operation.count :]
            _expect(texts == wanted, f"read {len(texts)} messages that are not the {len(wanted)} wanted")

    def requests(self):
        return [self.api.read(session) for session in self.sessions]

    def _texts(self, answer):
        return self.api.texts(answer)


class Newest(Read):
    needs = "newest"

    def requests(self):
        return [self.api.newest(session, self.operation.count) for session in self.sessions]

    def _texts(self, answer):
        return self.api.newest_texts(answer)


class List(Trial):
    needs = "list"

    @property
    def fewest_bytes(self):
        return self.operation.count * len('"Chat 0"')

    def check_before(self):
        for user, request in zip(self._users(), self.requests(), strict=True):
            titles = self.api.titles(self.client.send(request))
            known = {session.title for session in self.sessions if session.user == user}.intersection(titles)
            _expect(
                len(titles) == len(known) == self.operation.count,
                f"listed {len(titles)} sessions, {len(known)} of them the user's",
            )

    def requests(self):
        return [self.api.list(user, self.operation.count) for user in self._users()]

    def _users(self):
        return sorted({session.user for session in self.sessions})


class Rename(Trial):
    needs = "rename"
    _titles = (f"Renamed {number}" for number in itertools.count())

    def check_before(self):
        for session in _ends(self.sessions):
            title = next(self._titles)
            self.client.send(self.api.rename(session, title))
            _expect(self._title(session) == title, "a rename was not stored")

    def requests(self):
        # Two new titles by turns, so that no request is a change to nothing.
        self._new_titles = [next(self._titles), next(self._titles)]
        return [self.api.rename(session, title) for title in self._new_titles for session in self.sessions]

    def check_turn(self, turn):
        for session in _ends(self.sessions[: turn.sent]):
            _expect(self._title(session) in self._new_titles, "a rename was not stored")


class Delete(Trial):
    needs = "delete"

    @property
    def most(self):
        return len(self.sessions)

    def check_before(self):
        session = self.sessions.pop()
        texts = self.own_api.texts(self.client.send(self.own_api.read(session)))
        _expect(texts == session.texts, "a session to delete lacks its messages")
        self.client.send(self.api.delete(session))
        self._expect_gone(session)

    def requests(self):
        self._refill()
        return [self.api.delete(session) for session in self.sessions]

    def record(self, turn):
        self._deleted = self.sessions[: turn.sent]
        del self.sessions[: turn.sent]

    def check_turn(self, turn):
        for session in _ends(self._deleted):
            self._expect_gone(session)

    def _refill(self):
        added = self.operation.new_sessions(self.server.users)[len(self.sessions) :]
        self.server.seed(added)
        self.sessions += added

    def _expect_gone(self, session):
        status = self.client.status(self.own_api.get(session))
        _expect(status == 404, f"a deleted session answered {status}")


class Append(Trial):
    needs = "append"

    def __init__(self, *args):
        super().__init__(*args)
        # Far more sessions than connections, since some peers lose appends that meet in one session.
        self._rotation = [(session, self.operation.text(index)) for index, session in enumerate(self.sessions * 4)]
        self._acknowledged = 0

    @property
    def most(self):
        # Sessions stay short enough to read back in one request.
        room = len(self.sessions) * _LONGEST_READ // len(self.api.stored_by_append("")) - self._acknowledged
        _expect(room > 1, "the sessions are full; run fewer rounds")
        return room // 2

    def check_before(self):
        self.client.send(self.requests()[0])
        self._acknowledged += 1
        self._expect_stored(self.sessions[:1])

    def requests(self):
        start = self._acknowledged % len(self._rotation)
        return [self.api.append(*pair) for pair in self._rotation[start:] + self._rotation[:start]]

    def record(self, turn):
        self._acknowledged += turn.answered

    def check_after(self):
        self._expect_stored(self.sessions)

    def _expect_stored(self, sessions):
        appends = itertools.islice(itertools.cycle(self._rotation), self._acknowledged)
        wanted = Counter((session.id, text) for session, sent in appends for text in self.api.stored_by_append(sent))
        answers = self.client.send_all([self.own_api.read(session) for session in sessions])
        stored = Counter(
            (session.id, text)
            for session, answer in zip(sessions, answers, strict=True)
            for text in self.own_api.texts(answer)
        )
        _expect(
            stored == wanted,
            f"of {wanted.total()} acknowledged messages, {(wanted - stored).total()} are lost "
            f"and {(stored - wanted).total()} others are stored",
        )


OPERATIONS = {
    operation.key: operation
    for operation in (
        Operation("append", "Append one message", Append, sessions=128, length=0),
        Operation("append-alone", "Append, 1 connection", Append, sessions=128, length=0, connections=1),
        Operation("read-100", "Read 100 messages", Read, sessions=16, length=100, count=100),
        Operation("read-1000", "Read 1,000 messages", Read, sessions=4, length=1000, count=1000),
        Operation("newest", "Newest 20 of 1,000", Newest, sessions=4, length=1000, count=20),
        Operation("list", "List 50 of 500 sessions", List, sessions=500, length=2, count=50),
        Operation("rename", "Rename", Rename, sessions=128, length=2),
        Operation("delete", "Delete a 10-message session", Delete, sessions=96, length=10),
    )
}
OPERATIONS |= {
    f"{key}-real": replace(
        OPERATIONS[key], key=f"{key}-real", title=f"{OPERATIONS[key].title}, real text", text=real_text
    )
    for key in ("append", "read-100", "read-1000")
}
