"""The peers: how each is installed, started, filled and asked."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlencode

from benchmarks import environments
from benchmarks.http.apis import Api, reply_to
from benchmarks.http.client import HOST, Request
from benchmarks.http.servers import Server

_APPS = Path(__file__).with_name("apps")
_SPEED_UPS = ("uvloop==0.24.0", "httptools==0.9.0")  # uvicorn picks them up by itself.


class Peer(Server, Api):
    """A server with one API."""

    writes_to_disk = True

    def __init__(self, parent_folder, python):
        super().__init__(parent_folder)
        self.apis = {self.name: self}
        self.programs = environments.install(self.key, (self.requirement, *_SPEED_UPS), python)

    def _uvicorn(self, app):
        options = ["--host", HOST, "--port", self.port, "--no-access-log", "--log-level", "warning"]
        return [self.programs / "uvicorn", app, *options]


class Threads(Peer):
    """LangGraph's threads API, over a graph with one node."""

    def prepare(self):
        shutil.copy(_APPS / "graph.py", self.folder)
        config = {"dependencies": ["."], "graphs": {"g": "./graph.py:graph"}}
        (self.folder / "langgraph.json").write_text(json.dumps(config))

    def seed(self, sessions):
        bodies = [{"thread_id": one.id, "metadata": {"graph_id": "g", "title": one.title}} for one in sessions]
        self.client.send_all([Request("POST", "/threads", body) for body in bodies])
        self.client.send_all([self._add(session, session.messages) for session in sessions if session.length])

    def _add(self, session, messages):
        return Request("POST", f"/threads/{session.id}/state", {"values": {"messages": messages}, "as_node": "chat"})

    def get(self, session):
        return Request("GET", f"/threads/{session.id}")

    def append(self, session, text):
        return self._add(session, [{"role": "user", "content": text}])

    def rename(self, session, title):
        return Request("PATCH", f"/threads/{session.id}", {"metadata": {"title": title}})

    def delete(self, session):
        return Request("DELETE", f"/threads/{session.id}")

    def texts(self, answer):
        return [message["content"] for message in (answer["values"] or {}).get("messages", [])]

    def title(self, answer):
        return answer["metadata"]["title"]

    def titles(self, answer):
        return [self.title(thread) for thread in answer]


class LangGraphDev(Threads):
    key, name, requirement = "langgraph", "langgraph dev", "langgraph-cli[inmem]==0.4.40"
    note = "In memory, with a dump to a file every 10 seconds. Lists leave out the threads' messages."
    writes_to_disk = False
    health_path = "/ok"

    def command(self):
        options = ["--no-browser", "--no-reload", "--allow-blocking", "--host", HOST, "--port", self.port]
        return [self.programs / "langgraph", "dev", *options]

    def environment(self):
        return {"LOG_LEVEL": "WARNING"}

    def read(self, session):
        return self.get(session)

    def list(self, user, count):
        fields = ["thread_id", "metadata", "created_at", "updated_at"]
        return Request("POST", "/threads/search", {"limit": count, "select": fields})


class Aegra(Threads):
    key, name, requirement = "aegra", "Aegra", "aegra-api==0.11.0"
    note = "On PostgreSQL."
    uses_postgres = True

    def command(self):
        return self._uvicorn("aegra_api.main:app")

    def environment(self):
        return {
            "DATABASE_URL": self.postgres_url,
            "AEGRA_CONFIG": "langgraph.json",
            "CRON_ENABLED": "false",
            "LOG_LEVEL": "WARNING",
            "ENV_MODE": "PRODUCTION",
        }

    def read(self, session):
        return Request("GET", f"/threads/{session.id}/state")

    def list(self, user, count):
        return Request("POST", "/threads/search", {"limit": count})


class Agno(Peer):
    key, name, requirement = "agno", "Agno", "agno[os,sqlite]==3.1.10"
    note = (
        "On SQLite. It appends only by running an agent, here with a stub model, which stores two messages a request."
    )
    seeding_connections = 1

    def prepare(self):
        shutil.copy(_APPS / "agno_app.py", self.folder)

    def command(self):
        return self._uvicorn("agno_app:app")

    def seed(self, sessions):
        bodies = [{"id": one.id, "user": one.user, "title": one.title, "texts": one.texts} for one in sessions]
        self.client.send_all([Request("POST", "/seed", body) for body in bodies])

    def get(self, session):
        return Request("GET", f"/sessions/{session.id}?type=agent")

    read = get

    def append(self, session, text):
        form = {"message": text, "stream": "false", "session_id": session.id, "user_id": session.user}
        return Request("POST", "/agents/chat/runs", urlencode(form))

    def stored_by_append(self, text):
        return [text, reply_to(text)]

    def list(self, user, count):
        return Request("GET", f"/sessions?type=agent&limit={count}")

    def rename(self, session, title):
        return Request("POST", f"/sessions/{session.id}/rename?type=agent", {"session_name": title})

    def delete(self, session):
        return Request("DELETE", f"/sessions/{session.id}")

    def texts(self, answer):
        return [message["content"] for message in answer.get("chat_history") or []]

    def title(self, answer):
        return answer["session_name"]

    def titles(self, answer):
        return [self.title(session) for session in answer["data"]]


class Ogx(Peer):
    key, name, requirement = "ogx", "OGX", "ogx==1.5.0"
    note = "On SQLite. It cannot list conversations."
    health_path = "/v1/health"
    seeding_connections = 1
    _ITEMS_A_REQUEST = 20

    def prepare(self):
        backends = {
            "kv_default": {"type": "kv_sqlite", "db_path": str(self.folder / "kv.db")},
            "sql_default": {"type": "sql_sqlite", "db_path": str(self.folder / "sql.db")},
        }
        config = {
            "distro_name": "benchmark",
            "apis": ["conversations"],
            "providers": {},
            "storage": {"backends": backends},
            "server": {"host": HOST, "port": self.port, "insecure": True},
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))
        shutil.copy(_APPS / "ogx_app.py", self.folder)

    def command(self):
        return [*self._uvicorn("ogx_app:create_app"), "--factory"]

    def environment(self):
        return {"OGX_CONFIG": str(self.folder / "config.yaml")}

    def seed(self, sessions):
        for session in sessions:
            created = self.client.send(Request("POST", "/v1/conversations", {"metadata": {"title": session.title}}))
            session.id, messages, size = created["id"], session.messages, self._ITEMS_A_REQUEST
            batches = [messages[start : start + size] for start in range(0, len(messages), size)]
            self.client.send_in_order([self._add(session, batch) for batch in batches])

    def _add(self, session, messages):
        items = [{"type": "message", **message} for message in messages]
        return Request("POST", f"/v1/conversations/{session.id}/items", {"items": items})

    def get(self, session):
        return Request("GET", f"/v1/conversations/{session.id}")

    def append(self, session, text):
        return self._add(session, [{"role": "user", "content": text}])

    def read(self, session):
        return Request("GET", f"/v1/conversations/{session.id}/items?order=asc&limit=1000")

    def newest(self, session, count):
        return Request("GET", f"/v1/conversations/{session.id}/items?order=desc&limit={count}")

    def rename(self, session, title):
        return Request("POST", f"/v1/conversations/{session.id}", {"metadata": {"title": title}})

    def delete(self, session):
        return Request("DELETE", f"/v1/conversations/{session.id}")

    def texts(self, answer):
        return [item["content"] for item in answer["data"]]

    def newest_texts(self, answer):
        return self.texts(answer)[::-1]

    def title(self, answer):
        return answer["metadata"]["title"]


class Adk(Peer):
    key, name, requirement = "adk", "ADK", "google-adk==2.17.1"
    note = (
        "On SQLite. It appends only by running an agent, here one that says nothing. A title is a key of the "
        "session's state. Its list takes no limit, and is left out."
    )
    seeding_connections = 1

    def prepare(self):
        (self.folder / "agents" / "chat").mkdir(parents=True)
        shutil.copy(_APPS / "adk_agent.py", self.folder / "agents" / "chat" / "agent.py")
        shutil.copy(_APPS / "adk_app.py", self.folder)

    def command(self):
        return self._uvicorn("adk_app:app")

    def seed(self, sessions):
        self.client.send_all([self._create(session) for session in sessions])

    def _create(self, session):
        speakers = {"user": ("user", "user"), "assistant": ("chat", "model")}
        events = [
            {"author": author, "content": {"role": role, "parts": [{"text": message["content"]}]}}
            for message in session.messages
            for author, role in [speakers[message["role"]]]
        ]
        body = {"session_id": session.id, "state": {"title": session.title}, "events": events}
        return Request("POST", f"/apps/chat/users/{session.user}/sessions", body)

    def _path(self, session):
        return f"/apps/chat/users/{session.user}/sessions/{session.id}"

    def get(self, session):
        return Request("GET", self._path(session))

    read = get

    def append(self, session, text):
        message = {"role": "user", "parts": [{"text": text}]}
        body = {"app_name": "chat", "user_id": session.user, "session_id": session.id, "new_message": message}
        return Request("POST", "/run", body)

    def rename(self, session, title):
        return Request("PATCH", self._path(session), {"state_delta": {"title": title}})

    def delete(self, session):
        return Request("DELETE", self._path(session))

    def texts(self, answer):
        return [event["content"]["parts"][0]["text"] for event in answer["events"]]

    def title(self, answer):
        return answer["state"]["title"]


PEERS = {peer.key: peer for peer in (LangGraphDev, Agno, Aegra, Ogx, Adk)}
