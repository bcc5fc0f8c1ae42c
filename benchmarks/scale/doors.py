"""Each feature through each door. A door gives `{feature: call}`, and each call checks its answer."""

import asyncio
import contextlib
import functools
import http.client
import itertools
import json
import re
from typing import NamedTuple
from urllib.parse import urlencode

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.http.client import HOST
from benchmarks.in_process.measuring import require, take_turns, timed
from benchmarks.messages import real_text
from benchmarks.scale.stores import LONG_ID, SHORT, USER, messages
from chatkeep import AsyncChatkeep, Chatkeep
from chatkeep.agents import ChatkeepSession
from chatkeep.langgraph import ChatkeepSaver
from tests.support.servers import cli

FEATURES = ["Newest", "Read 10", "List", "Search", "Context", "Export 10", "Append", "Rename", "Fork 10", "Delete 10"]
HEADER = ["Database", "Door", *FEATURES]
_SHORT_ID, _WORD = "chat-0", "the"
_SLOW_DOORS_ROUNDS = 3
_titles = (f"Title {number}" for number in itertools.count())


class Prepared(NamedTuple):
    """A call whose argument is made first, outside the time."""

    prepare: object
    call: object


class Subject:
    """One store, with what the doors need of it."""

    def __init__(self, store, stack):
        self.store, self.stack = store, stack
        self.url = f"http://{HOST}:{store.port}"
        self.remote = stack.enter_context(Chatkeep(self.url, key=store.key)).user(USER)
        self.embedded = stack.enter_context(Chatkeep(store.store))
        self.run = stack.enter_context(asyncio.Runner()).run
        self._connection = stack.enter_context(contextlib.closing(http.client.HTTPConnection(HOST, store.port)))

    def number_of(self, session_id):
        return self.remote.session(session_id).info()["number"]

    def spare(self):
        return self.remote.create_session(messages=messages(0, SHORT)).id

    def exchange(self, method, path, body, headers):
        self._connection.request(method, path, body, headers)
        with self._connection.getresponse() as response:
            answer = response.read()
        require(response.status < 400, f"{method} {path} answered {response.status}")
        return response, answer

    def ask(self, method, path, body=None):
        headers = self.store.api.headers(USER) | {"Content-Type": "application/json"}
        return self.exchange(method, path, body and json.dumps(body).encode(), headers)[1]

    def reading(self, path, wanted, method="GET", body=None):
        return lambda: require(wanted.encode() in self.ask(method, path, body), f"{path} lacks {wanted}")

    def deleting(self, path, name_of=str):
        return Prepared(lambda: path.format(name_of(self.spare())), functools.partial(self.ask, "DELETE"))


def _opening(number):
    """The start of a message, as far as no format would escape it."""
    return re.search(r"[A-Za-z][A-Za-z ]+", real_text(number))[0]


def native(subject):
    long, short, ask = f"/v1/sessions/{LONG_ID}", f"/v1/sessions/{_SHORT_ID}", subject.ask
    return {
        "Newest": subject.reading(f"{long}/messages?latest={SHORT}", '"content"'),
        "Read 10": subject.reading(f"{short}/messages", _opening(9)),
        "List": subject.reading("/v1/sessions?limit=50", '"title"'),
        "Search": subject.reading(f"/v1/search?q={_WORD}", '"snippet"'),
        "Context": subject.reading(f"{long}/context?max_tokens=4000", '"content"'),
        "Export 10": subject.reading(f"{short}/export", _opening(9)),
        "Append": lambda: ask("POST", f"{long}/messages", {"messages": messages(0, 1)}),
        "Rename": lambda: ask("PATCH", long, {"title": next(_titles)}),
        "Fork 10": subject.reading(f"{short}/fork", f'"message_count":{SHORT}', "POST"),
        "Delete 10": subject.deleting("/v1/sessions/{}"),
    }


def chat_history(subject):
    sessions = "/chat-history/sessions"
    return {
        "Read 10": subject.reading(f"{sessions}/{_SHORT_ID}", _opening(9)),
        "List": subject.reading(f"{sessions}?limit=50", '"title"'),
        "Rename": lambda: subject.ask("PATCH", f"{sessions}/{LONG_ID}", {"title": next(_titles)}),
        "Delete 10": subject.deleting(sessions + "/{}"),
    }


def thread_history(subject):
    return {"Read 10": subject.reading("/history", _opening(9), "POST", {"thread_id": _SHORT_ID})}


def chat_sessions(subject):
    long, short = subject.number_of(LONG_ID), subject.number_of(_SHORT_ID)
    return {
        "Newest": subject.reading(f"/api/chat/messages/{long}?limit={SHORT}&latest=true", '"content"'),
        "Read 10": subject.reading(f"/api/chat/messages/{short}", _opening(9)),
        "List": subject.reading("/api/chat-sessions?limit=50", '"title"'),
        "Rename": lambda: subject.ask("PUT", f"/api/chat/{long}/rename", {"title": next(_titles)}),
        "Export 10": subject.reading(f"/api/chat/{short}/copy", _opening(9)),
        "Delete 10": subject.deleting("/api/chat/{}", subject.number_of),
    }


def conversations(subject):
    long = f"/v1/conversations/{LONG_ID}"
    return {
        "Newest": subject.reading(f"{long}/items?limit={SHORT}", '"content"'),
        "Read 10": subject.reading(f"/v1/conversations/{_SHORT_ID}/items?order=asc", _opening(9)),
        "List": subject.reading("/v1/conversations?limit=50", '"metadata"'),
        "Append": lambda: subject.ask("POST", f"{long}/items", {"items": messages(0, 1)}),
        "Rename": lambda: subject.ask("POST", long, {"metadata": {"title": next(_titles)}}),
        "Delete 10": subject.deleting("/v1/conversations/{}"),
    }


def _python(subject, user, wait):
    """`wait` turns what a method returns into its result."""
    long, short = wait(user.session(LONG_ID)), wait(user.session(_SHORT_ID))
    exported = subject.store.folder / "export.jsonl"
    return {
        "Newest": lambda: require(len(wait(long.messages(latest=SHORT))) == SHORT, "too few of the newest"),
        "Read 10": lambda: require([one["message"] for one in wait(short.messages())] == messages(0, SHORT), "read"),
        "List": lambda: require(len(wait(user.sessions(limit=50))) == 50, "a short list"),
        "Search": lambda: require(wait(user.search(_WORD)), "no hits"),
        "Context": lambda: require(wait(long.context(4000))["messages"], "an empty context"),
        "Export 10": lambda: wait(short.export(exported)),
        "Append": lambda: wait(long.append(messages(0, 1))),
        "Rename": lambda: wait(long.update(title=next(_titles))),
        "Fork 10": lambda: wait(short.fork()),
        "Delete 10": Prepared(lambda: wait(user.session(subject.spare())), lambda chat: wait(chat.delete())),
    }


def python_sync(subject):
    return _python(subject, subject.embedded.user(USER), lambda result: result)


def python_async(subject):
    keep = AsyncChatkeep(subject.store.store)
    subject.stack.callback(lambda: subject.run(keep.close()))
    return _python(subject, keep.user(USER), subject.run)


def python_over_http(subject):
    return _python(subject, subject.remote, lambda result: result)


def agents(subject):
    session, run = functools.partial(ChatkeepSession, subject.embedded, USER), subject.run
    long, short = session(LONG_ID), session(_SHORT_ID)
    return {
        "Newest": lambda: require(run(long.get_items(SHORT)), "no items"),
        "Read 10": lambda: require(len(run(short.get_items())) == SHORT, "too few items"),
        "Append": lambda: run(long.add_items(messages(0, 1))),
        "Delete 10": Prepared(lambda: session(subject.spare()), lambda spare: run(spare.clear_session())),
    }


def langgraph(subject):
    """An append is a whole turn of a graph, on a thread of 10 messages."""
    saver = ChatkeepSaver(subject.embedded, USER)
    builder = StateGraph(MessagesState).add_node("answer", lambda _: {"messages": AIMessage(real_text(1))})
    graph = builder.add_edge(START, "answer").compile(saver)

    def turn(thread_id, count=1):
        return graph.invoke({"messages": messages(0, count)}, {"configurable": {"thread_id": thread_id}})["messages"]

    def new_thread():
        turn(thread_id := next(_titles), SHORT - 1)
        return thread_id

    read = {"configurable": {"thread_id": new_thread()}}
    return {
        "Read 10": lambda: require(len(graph.get_state(read).values["messages"]) == SHORT, "another state"),
        "Append": Prepared(new_thread, lambda thread_id: require(len(turn(thread_id)) == SHORT + 2, "another state")),
        "Fork 10": lambda: saver.copy_thread(read["configurable"]["thread_id"], next(_titles)),
        "Delete 10": Prepared(new_thread, saver.delete_thread),
    }


def command_line(subject):
    def printing(wanted, *args):
        return lambda: require(wanted in cli(*args, "--db", subject.store.store, "--user", USER).stdout, args[0])

    return {
        "Read 10": printing(_opening(9), "show", _SHORT_ID, "--json"),
        "List": printing('"title"', "sessions", "--limit", 50, "--json"),
        "Search": printing('"snippet"', "search", _WORD, "--json"),
        "Export 10": printing(_opening(9), "export", "--session", _SHORT_ID),
    }


def page(subject):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}

    def visit(method, path, **form):
        response, answer = subject.exchange(method, path, urlencode(form).encode() or None, headers)
        if cookies := response.headers.get_all("set-cookie"):
            headers["Cookie"] = "; ".join(cookie.partition(";")[0] for cookie in cookies)
        return answer.decode()

    def token_in(html):
        return re.search(r'name="csrf" value="([^"]+)"', html)[1]

    key = cli("keys", "create", "--db", subject.store.store, "--user", USER).stdout.strip()
    visit("POST", "/web/sign-in", key=key, csrf=token_in(visit("GET", "/web/sign-in")))
    csrf = token_in(visit("GET", "/web/"))

    def showing(path, wanted):
        return lambda: require(wanted in visit("GET", path), f"{path} lacks {wanted}")

    return {
        "Newest": showing(f"/web/sessions/{LONG_ID}", "<article"),
        "Read 10": showing(f"/web/sessions/{_SHORT_ID}", _opening(9)),
        "List": showing("/web/", "/web/sessions/"),
        "Search": showing(f"/web/search?q={_WORD}", "<mark>"),
        "Export 10": showing(f"/web/sessions/{_SHORT_ID}/export", _opening(9)),
        "Fork 10": lambda: visit("POST", f"/web/sessions/{_SHORT_ID}/fork", csrf=csrf),
        "Rename": lambda: visit("POST", f"/web/sessions/{LONG_ID}/change", title=next(_titles), csrf=csrf),
        "Delete 10": Prepared(subject.spare, lambda spare: visit("POST", f"/web/sessions/{spare}/delete", csrf=csrf)),
    }


_DOORS = {
    "Native": native,
    "chat-history": chat_history,
    "thread-history": thread_history,
    "chat-sessions": chat_sessions,
    "Conversations": conversations,
    "Python, sync": python_sync,
    "Python, async": python_async,
    "Python, over HTTP": python_over_http,
    "ChatkeepSession": agents,
    "ChatkeepSaver": langgraph,
    "Command line": command_line,
    "Page": page,
}


def _milliseconds(call):
    return timed(call.call, call.prepare())[0] if isinstance(call, Prepared) else timed(call)[0]


def compare(label, stores, rounds):
    """Both servers run meanwhile. Each feature is timed through all doors before the next one changes the store."""
    with contextlib.ExitStack() as stack:
        subjects = [Subject(stack.enter_context(store.awake()), stack) for store in stores]
        calls = {door: [features(subject) for subject in subjects] for door, features in _DOORS.items()}
        cells = {}
        for feature, (door, on_each) in itertools.product(FEATURES, calls.items()):
            if feature in on_each[0]:
                contenders = {at: functools.partial(_milliseconds, one[feature]) for at, one in enumerate(on_each)}
                take_turns(contenders, 1)
                times = take_turns(contenders, _SLOW_DOORS_ROUNDS if door == "Command line" else rounds)
                cells[door, feature] = " / ".join(
                    f"{ms:.{0 if ms > 10 else 1 if ms > 1 else 2}f}" for ms in times.values()
                )
    return [[label, door, *(cells.get((door, feature), "-") for feature in FEATURES)] for door in _DOORS]
