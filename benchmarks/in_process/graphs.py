"""One LangGraph conversation, two messages a turn, on each checkpointer."""

import asyncio
import contextlib
import functools
import sys
from typing import Annotated, TypedDict

import apsw
import msgspec
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer

from benchmarks.in_process.measuring import Comparison, require, take_turns, timed
from benchmarks.messages import message_text
from chatkeep import Chatkeep
from chatkeep.langgraph import ChatkeepSaver
from chatkeep.langgraph.messages import StoredPiece, from_piece
from chatkeep.storage import open_database
from tests.support.postgres import run_sql

THREAD = {"configurable": {"thread_id": "thread"}}
PEERS = {"sqlite": SqliteSaver, "postgres": PostgresSaver}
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


class Floor(Conversation):
    """The least that a durable checkpointer can add: one read of the messages' JSON, new objects, and three commits.

    LangGraph waits for each of a turn's three checkpoints before it sends the next.
    """

    def __init__(self, state, location, run):
        super().__init__(state, None)
        self.db, self._run = run(open_database(location, create=True)), run
        run(self.db.write(lambda tx: tx.execute("CREATE TABLE floor (message BYTEA)")))

    def turn(self):
        loading, self.messages = timed(self._run, self._load())
        spent = super().turn()
        return loading + spent + timed(self._run, self._save())[0]

    async def _load(self):
        [(joined,)] = await self.db.fetch("SELECT CAST(string_agg(message, ',') AS BYTEA) FROM floor")
        pieces = msgspec.json.decode(b"[%b]" % (joined or b""), type=list[StoredPiece])
        return [from_piece(piece, None) for piece in pieces]

    async def _save(self):
        new = [{"format": "langchain", "message": {"type": one.type, "data": vars(one)}} for one in self.messages[-2:]]
        for message in (None, *map(msgspec.json.encode, new)):
            await self.db.write(lambda tx, one=message: tx.execute("INSERT INTO floor VALUES ($1)", one))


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
            run = self.enter_context(contextlib.closing(asyncio.new_event_loop())).run_until_complete
            floor = Floor(STATES[state], location, run)
            self.callback(lambda: run(floor.db.close()))
            return floor
        saver = self.enter_context(PEERS[database].from_conn_string(location))
        saver.setup()
        return Conversation(STATES[state], saver, location)


def megabytes(location):
    """Tables and indexes: SQLite's pages, or PostgreSQL's relations after a plain VACUUM. No write-ahead log."""
    if location.startswith("postgres"):
        run_sql(location, "VACUUM")
        return int(run_sql(location, "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")[0][0]) / 1e6
    with contextlib.closing(apsw.Connection(location)) as connection:
        return connection.pragma("page_count") * connection.pragma("page_size") / 1e6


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
            yield Comparison(
                f"Store after {turns} turns, {place}, plain", ours, f"{peer}, {state}", theirs, target, "MB"
            )
