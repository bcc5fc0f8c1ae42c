"""Clients that keep appending through failures, and the proof that what they were told is what is stored."""

import http.client
import itertools
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from chatkeep.model import times
from tests.support.api import create, entries, session_path, texts, user
from tests.support.files import inline, pdf
from tests.support.stores import wait_until

BATCH = 3
NO_ANSWER = "no answer"


class Writers:
    """Each repeats a batch under one Idempotency-Key until it is acknowledged. The messages bring no ids."""

    def __init__(self, servers, key, count, sessions=1, with_files=False):
        self._api = servers[0].client(key)
        self._key, self._with_files = key, with_files
        self._ports = [server.port for server in itertools.islice(itertools.cycle(servers), count)]
        self._stopping, self._giving_up = threading.Event(), threading.Event()
        self._outcomes = []
        self.sessions = [create(self._api)["id"] for _ in range(sessions)]
        self._acknowledged = {session: [] for session in self.sessions}
        self.replayed = []  # The batches that an earlier attempt had stored, without the client hearing of it.

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._ports))
        self._running = [self._pool.submit(self._write, *writer) for writer in enumerate(self._ports)]
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        try:
            if failure is None:
                for writer in self._running:
                    writer.result(60)
        finally:
            self._giving_up.set()
            self._pool.shutdown()

    @property
    def outcomes(self):
        """How often each status came back."""
        return Counter(list(self._outcomes))

    def wait_for(self, more, status=201):
        goal = self.outcomes[status] + more
        wait_until(lambda: self.outcomes[status] >= goal or any(writer.done() for writer in self._running))

    def verify(self):
        """Assert that nothing is lost, doubled, torn or out of order. Return how many messages there are."""
        for session, batches in self._acknowledged.items():
            stored = entries(self._api, session, limit=1000)
            assert stored == [entry for batch in sorted(batches, key=lambda batch: batch[0]["seq"]) for entry in batch]
            assert [entry["seq"] for entry in stored] == list(range(1, len(stored) + 1))
            assert [entry["parent_id"] for entry in stored[1:]] == [entry["id"] for entry in stored[:-1]]
        return BATCH * self.outcomes[201]

    def _write(self, number, port):
        session = self.sessions[number % len(self.sessions)]
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            for turn in itertools.takewhile(lambda _: not self._stopping.is_set(), itertools.count()):
                name = f"{session} {number} {turn}"
                sent = [f"{name} {part}" for part in range(BATCH)]
                if self._with_files:  # One of its own, and one that other writers send too.
                    sent[1:] = [inline(pdf(name, 5000))], [inline(pdf(f"{turn}"))]
                while (answer := self._attempt(connection, session, name, sent)) is None:
                    if self._giving_up.is_set():
                        return
                    time.sleep(0.02)
                assert texts(answer) == sent
                self._acknowledged[session].append(answer)
        finally:
            connection.close()

    def _attempt(self, connection, session, idempotency_key, sent):
        headers = {"Authorization": f"Bearer {self._key}", "Idempotency-Key": idempotency_key}
        sent_at = times.now()
        try:
            content = json.dumps({"messages": [user(text) for text in sent]}).encode()
            connection.request("POST", session_path(session, "/messages"), content, headers)
            response = connection.getresponse()
            answer = response.read()
        except (OSError, http.client.HTTPException):
            connection.close()
            self._outcomes.append(NO_ANSWER)
            return None
        self._outcomes.append(response.status)
        if response.status == 201:
            stored = json.loads(answer)["data"]
            if stored[0]["created_at"] < sent_at:
                self.replayed.append(stored)
            return stored
        assert response.status == 503 and response.getheader("Retry-After"), answer
        return None
