"""Chatkeep and its four APIs."""

import sys
from pathlib import Path

from benchmarks.http.apis import Api
from benchmarks.http.client import HOST, Request
from benchmarks.http.servers import Server
from tests.support.servers import COMMAND, make_key

DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


class ChatkeepApi(Api):
    def __init__(self, server):
        self._server = server

    def headers(self, user):
        return {"Authorization": f"Bearer {self._server.key}", "X-On-Behalf-Of": user}

    def _as(self, user, method, path, body=None):
        return Request(method, path, body, self.headers(user))


class Native(ChatkeepApi):
    api_name = "native"

    def create(self, session):
        body = {"id": session.id, "title": session.title} | ({"messages": session.messages} if session.length else {})
        return self._as(session.user, "POST", "/v1/sessions", body)

    def get(self, session):
        return self._as(session.user, "GET", f"/v1/sessions/{session.id}")

    def append(self, session, text):
        body = {"messages": [{"role": "user", "content": text}]}
        return self._as(session.user, "POST", f"/v1/sessions/{session.id}/messages", body)

    def read(self, session):
        return self._as(session.user, "GET", f"/v1/sessions/{session.id}/messages?limit=1000")

    def newest(self, session, count):
        return self._as(session.user, "GET", f"/v1/sessions/{session.id}/messages?latest={count}")

    def list(self, user, count):
        return self._as(user, "GET", f"/v1/sessions?limit={count}")

    def rename(self, session, title):
        return self._as(session.user, "PATCH", f"/v1/sessions/{session.id}", {"title": title})

    def delete(self, session):
        return self._as(session.user, "DELETE", f"/v1/sessions/{session.id}")

    def texts(self, answer):
        return [entry["message"]["content"] for entry in answer["data"]]

    def title(self, answer):
        return answer["title"]

    def titles(self, answer):
        return [session["title"] for session in answer["data"]]


class ChatHistory(ChatkeepApi):
    api_name = "chat-history"

    def read(self, session):
        return self._as(session.user, "GET", f"/chat-history/sessions/{session.id}")

    def list(self, user, count):
        return self._as(user, "GET", f"/chat-history/sessions?limit={count}")

    def rename(self, session, title):
        return self._as(session.user, "PATCH", f"/chat-history/sessions/{session.id}", {"title": title})

    def delete(self, session):
        return self._as(session.user, "DELETE", f"/chat-history/sessions/{session.id}")

    def texts(self, answer):
        return [message["content"] for message in answer["data"]["messages"]]

    def titles(self, answer):
        return [session["title"] for session in answer["data"]]


class ThreadHistory(ChatkeepApi):
    api_name = "thread-history"

    def read(self, session):
        return self._as(session.user, "POST", "/history", {"thread_id": session.id})

    def texts(self, answer):
        return [message["content"] for message in answer["messages"]]


class ChatSessions(ChatkeepApi):
    api_name = "chat-sessions"

    def read(self, session):
        return self._as(session.user, "GET", f"/api/chat/messages/{session.number}")

    def newest(self, session, count):
        return self._as(session.user, "GET", f"/api/chat/messages/{session.number}?limit={count}&latest=true")

    def list(self, user, count):
        return self._as(user, "GET", f"/api/chat-sessions?limit={count}")

    def rename(self, session, title):
        return self._as(session.user, "PUT", f"/api/chat/{session.number}/rename", {"title": title})

    def delete(self, session):
        return self._as(session.user, "DELETE", f"/api/chat/{session.number}")

    def texts(self, answer):
        return [message["content"] for message in answer["messages"]]

    def titles(self, answer):
        return [session["title"] for session in answer["sessions"]]


DIALECTS = {dialect.api_name: dialect for dialect in (ChatHistory, ThreadHistory, ChatSessions)}


def contender_name(database, api_name=Native.api_name):
    return f"Chatkeep on {DATABASES[database]}" + ("" if api_name == Native.api_name else f", {api_name}")


def floor_name(database):
    return f"Floor on {DATABASES[database]}"


class Chatkeep(Server):
    name_on = staticmethod(contender_name)

    def __init__(self, parent_folder, database, dialects, users):
        self.name = self.name_on(database)
        self.uses_postgres = database == "postgres"
        self.users = users
        super().__init__(parent_folder)
        self.apis = {self.name: Native(self)} | {
            contender_name(database, name): DIALECTS[name](self) for name in dialects
        }

    def prepare(self):
        self.store = self.postgres_url if self.uses_postgres else self.folder / "chatkeep.db"
        self.key = make_key(self.store, "--service")

    def command(self):
        return [*COMMAND, "serve", "--db", self.store, "--host", HOST, "--port", self.port]

    def seed(self, sessions):
        answers = self.client.send_all([self.api.create(session) for session in sessions])
        for session, answer in zip(sessions, answers, strict=True):
            session.number = answer["number"]


class Floor(Chatkeep):
    name_on = staticmethod(floor_name)

    def command(self):
        options = ["--host", HOST, "--port", self.port, "--no-access-log", "--no-server-header", "--no-proxy-headers"]
        return [sys.executable, "-m", "uvicorn", "benchmarks.floor:app", "--lifespan", "off", *options]

    def environment(self):
        return {"CHATKEEP_DB": str(self.store), "PYTHONPATH": str(Path(__file__).resolve().parents[2])}
