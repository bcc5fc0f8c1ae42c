"""One LangGraph conversation, two messages a turn, on each checkpointer."""

import contextlib
import functools
import sys
from typing import Annotated, TypedDict

import apsw
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer

from benchmarks.in_process.floor_saver import FloorSaver
from benchmarks.in_process.measuring import Comparison, require, take_turns, timed
from benchmarks.messages import message_text
from chatkeep import Chatkeep
from chatkeep.langgraph import ChatkeepSaver
from tests.support.postgres import run_sql

THREAD = {"configurable": {"thread_id": "thread"}}
PEERS = {"sqlite": SqliteSaver, "postgres": PostgresSaver}
_NOT_OF_CHECKPOINTS = "relname NOT IN ('pieces', 'checkpoints', 'checkpoint_writes')"
_DATABASE_NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


STATES = {"plain": MessagesState, "DeltaChannel": DeltaState}


def _answer(state):
    return {"messages": [AIMessage(message_text(len(state["messages"])))]}


class Conversation:
    """Without a checkpointer, each turn is given the history that the last one returned."""

    def __init__(self, state, saver, location=None):
        self.graph = StateGraph(state).add_node("answer", _answer).add_edge(START, "answer").compile(saver)
        self.location = location
        self.messages = []

    def turn(self):
        count = len(self.messages)
        given = [*([] if self.graph.checkpointer else self.messages), HumanMessage(message_text(count))]
        spent, state = timed(self.graph.invoke, {"messages": given}, THREAD)
        self.messages = state["messages"]
        is_right = [one.content for one in self.messages] == [message_text(number) for number in range(count + 2)]
        require(is_right, f"{type(self.graph.checkpointer).__name__} gave the graph another history")
        return spent

    def advance_to(self, turns):
        while len(self.messages) < 2 * turns:
            self.turn()


class Conversations(contextlib.ExitStack):
    """Each in a store of its own, and made once, since the parts share them and they are slow to fill."""

    def __init__(self, folder, postgres):
        super().__init__()
        self._folder, self._postgres = folder, postgres
        self._made = {}

    def get(self, who, database, state, turns):
        """`who` is "ours", "peer", "floor" or "none"."""
        key = (who, database, state)
        if key not in self._made:
            print(f"Running {turns} turns: {' '.join(filter(None, key))} ...", file=sys.stderr)
            self._made[key] = self._open(*key)
        self._made[key].advance_to(turns)
        return self._made[key]

    def _open(self, who, database, state):
        if who == "none":
            return Conversation(STATES[state], None)
        location = self._postgres.new_database() if database == "postgres" else str(self._folder / f"{who}-{state}.db")
        if who == "ours":
            return Conversation(STATES[state], ChatkeepSaver(self.enter_context(Chatkeep(location)), "ada"), location)
        if who == "floor":
            return Conversation(STATES[state], self.enter_context(contextlib.closing(FloorSaver(location))))
        saver = self.enter_context(PEERS[database].from_conn_string(location))
        saver.setup()
        return Conversation(STATES[state], saver, location)


def megabytes(location):
    """Tables and indexes: SQLite's pages, or PostgreSQL's relations after a plain VACUUM. No write-ahead log."""
    if location.startswith("postgres"):
        return _relation_megabytes(location, "TRUE")
    with contextlib.closing(apsw.Connection(location)) as connection:
        return connection.pragma("page_count") * connection.pragma("page_size") / 1e6


def _relation_megabytes(url, condition):
    run_sql(url, "VACUUM")
    sql = f"SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE {condition}"
    return int(run_sql(url, sql)[0][0]) / 1e6


def compare(conversations, databases, turns, timed_turns):
    """The timed turns are the last ones, so that the sizes are those after `turns`."""
    keys = [(who, database, state) for state in STATES for database in databases for who in ("ours", "peer", "floor")]
    keys += [("none", "", state) for state in STATES]
    everyone = {key: conversations.get(*key, turns - timed_turns) for key in keys}
    times = take_turns({key: one.turn for key, one in everyone.items()}, timed_turns)
    size = functools.cache(lambda *key: megabytes(everyone[key].location))
    for database in databases:
        place, peer = _DATABASE_NAMES[database], PEERS[database].__name__
        for state in STATES:
            ours, theirs = times["ours", database, state], times["peer", database, state]
            bare = times["none", "", state]
            title, floor = f"Turn {turns}, {place}, {state}, above {bare:.1f} ms", times["floor", database, state]
            yield Comparison(title, ours - bare, peer, theirs - bare, 2, floor=floor - bare)
        for state, target in (("plain", None), ("DeltaChannel", 2)):
            ours, theirs = size("ours", database, "plain"), size("peer", database, state)
            floor = None
            if target and database == "postgres":  # The same store with no checkpoints at all.
                floor = _relation_megabytes(everyone["ours", database, "plain"].location, _NOT_OF_CHECKPOINTS)
            title = f"Store after {turns} turns, {place}, plain"
            yield Comparison(title, ours, f"{peer}, {state}", theirs, target, "MB", floor)
