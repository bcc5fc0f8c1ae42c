"""The Agents SDK's session protocol."""

import asyncio
import contextlib
import functools
import json
import time

import msgspec
from agents import SQLiteSession

from benchmarks import floor
from benchmarks.in_process.measuring import Comparison, require, take_turns
from benchmarks.messages import message_text
from chatkeep import Chatkeep
from chatkeep.agents import ChatkeepSession
from chatkeep.history.messages.transcripts import open_transcript
from chatkeep.history.sessions.lifecycle import create_session
from chatkeep.model.callers import Owner
from chatkeep.model.sessions import NewSession
from chatkeep.storage import open_database

_PEER = "SQLiteSession"
_READS = {"Read 100": (100, None), "Read 1,000": (1000, None), "Newest 20 of 1,000": (1000, 20)}
_APPENDS = {"Append alone": (1, 1), "Append from 32 tasks, each to its session": (32, 5)}


class _FloorSession:
    """Chatkeep's SQL and commit for an append, with no client, no checks and no search index."""

    def __init__(self, db, session_id):
        self._place = (db, Owner("default", "ada"), session_id)

    async def create(self):
        await create_session(*self._place[:2], NewSession(self._place[2]))
        return self

    async def add_items(self, items):
        await floor.append(*self._place, msgspec.Raw(msgspec.json.encode(items[0])))

    async def get_items(self):
        transcript = await open_transcript(*self._place)
        pages = [json.loads(b"[%b]" % page.joined) async for page in transcript.stored_pages()]
        return [entry["message"] for page in pages for entry in page]


def _item(number):
    return {"role": "assistant" if number % 2 else "user", "content": message_text(number)}


async def _read(session, limit, expected, calls):
    spent = 0
    for _ in range(calls):
        start = time.perf_counter()
        found = await session.get_items(limit)
        spent += time.perf_counter() - start
        require(found == expected, f"{type(session).__name__} read other items than it was given")
    return spent * 1000 / calls


async def _append(sessions, calls):
    items = [_item(number) for number in range(calls)]

    async def append_all(session):
        for item in items:
            await session.add_items([item])

    before = [await session.get_items() for session in sessions]
    start = time.perf_counter()
    await asyncio.gather(*map(append_all, sessions))
    spent = time.perf_counter() - start
    for session, earlier in zip(sessions, before, strict=True):
        require(await session.get_items() == earlier + items, f"{type(session).__name__} lost an append")
    return spent * 1000 / (calls * len(sessions))


def compare(folder, rounds, calls):
    with contextlib.ExitStack() as stack:
        keep = stack.enter_context(Chatkeep(folder / "sessions.db"))
        run = stack.enter_context(asyncio.Runner()).run

        def open_sessions(session_id):
            theirs = stack.enter_context(contextlib.closing(SQLiteSession(session_id, folder / "peer-sessions.db")))
            return {"ours": ChatkeepSession(keep, "ada", session_id), _PEER: theirs}

        def measure(operation, target, work, subjects, *args):
            def once(subject):
                return run(work(subject, *args))

            contenders = {name: functools.partial(once, subject) for name, subject in subjects.items()}
            take_turns(contenders, 1)  # Warms up.
            times = take_turns(contenders, rounds)
            return Comparison(operation, times["ours"], _PEER, times[_PEER], target, floor=times.get("floor"))

        for operation, (length, limit) in _READS.items():
            sessions, items = open_sessions(operation), [_item(number) for number in range(length)]
            for session in sessions.values():
                run(session.add_items(items))
            yield measure(operation, 2, _read, sessions, limit, items[-(limit or length) :], calls)
        db = run(open_database(folder / "floor.db", create=True))
        stack.callback(lambda: run(db.close()))
        for operation, (tasks, target) in _APPENDS.items():
            pairs = [open_sessions(f"{tasks} {task}") for task in range(tasks)]
            groups = {name: [pair[name] for pair in pairs] for name in pairs[0]}
            groups["floor"] = [run(_FloorSession(db, f"{tasks} {task}").create()) for task in range(tasks)]
            yield measure(operation, target, _append, groups, calls if tasks == 1 else max(1, calls // 4))
