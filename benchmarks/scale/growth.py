"""Whether small requests slow as the store and the session grow."""

import sys
from statistics import median

from benchmarks.http.apis import Session
from benchmarks.http.load import apply_load
from benchmarks.in_process.measuring import require
from benchmarks.messages import real_text
from benchmarks.reporting import verdict
from benchmarks.scale.stores import LONG_ID, USER

HEADER = [
    "Database",
    "Operation",
    "Small, a second",
    "Large, a second",
    "Slower by",
    "At most 1.5x",
    "The floor is slower by",
]
_MOST_SLOWDOWN = 1.5
_SESSIONS = 20_000


def long_session():
    return Session(USER, 0, id=LONG_ID)


def _appends(store, sessions):
    return [store.api.append(session, real_text(at)) for at, session in enumerate(sessions)]


READS = {
    "Newest 20, across the store": lambda store: [store.api.newest(one, 20) for one in store.spread(_SESSIONS)],
    "List 50, across the store": lambda store: [store.api.list(one.user, 50) for one in store.spread(_SESSIONS)],
    "Newest 20 of the long session": lambda store: [store.api.newest(long_session(), 20)],
}
APPENDS = {
    "Append, across the store": lambda store: _appends(store, store.spread(_SESSIONS)),
    "Append to the long session": lambda store: _appends(store, [long_session()] * 1000),
}


def load(store, requests, connections, seconds):
    turn = apply_load(store.port, requests, connections=connections, seconds=seconds, most=sys.maxsize)
    require(not turn.failure, turn.failure)
    return turn


def median_rates(stores, title, seconds, rounds):
    rates = {store: [] for store in stores}
    for turn in range(rounds):
        for store in stores:
            requests = (READS | APPENDS)[title](store)
            start = turn * len(requests) // rounds  # So that a round does not find the last one's pages cached.
            with store.awake():
                require(store.client.send(requests[0])["data"], f"{title}: an answer is empty")
                store.settle()
                rates[store].append(load(store, requests[start:] + requests[:start], 32, seconds).rate)
    return [median(rates[store]) for store in stores]


def compare(label, stores, operations, seconds, rounds):
    for title in operations:
        small, large = median_rates(stores, title, seconds, rounds)
        slowdown = small / large
        judged = [f"{slowdown:.2f}x", verdict(slowdown <= _MOST_SLOWDOWN)]
        yield [label, title, f"{small:,.0f}", f"{large:,.0f}", *judged, ""]


def add_floor(rows, floors, seconds, rounds):
    for row in rows:
        small, large = median_rates(floors, row[1], seconds, rounds)
        row[-1] = f"{small / large:.2f}x"
