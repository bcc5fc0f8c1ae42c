"""Whether long work holds up other callers."""

import contextlib
import http.client
import itertools
import os
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from urllib.parse import quote

from benchmarks.http.client import HOST
from benchmarks.in_process.measuring import require
from benchmarks.messages import real_text
from benchmarks.reporting import verdict
from benchmarks.scale.growth import load
from benchmarks.scale.stores import LONG_ID, USER

_SMALL_WORK = {f"{kind}, {count} at once": (kind, count) for kind in ("Reads", "Appends") for count in (1, 32)}
HEADER = ["Database", "Beside", *_SMALL_WORK]
_MOST_TIMES = 5
_CONNECTING_SECONDS = 0.1  # wrk opens its connections first, as it does for the quiet figure.
_QUIET = "Nothing"
_LONG_WORK = {
    "A search for 1,000 hits": "/v1/search?q=the&limit=1000",
    "A search for a rare phrase of common words": "/v1/search?q=" + quote('"you the to"'),
    "An export": "/v1/export",
    "An export as Markdown": "/v1/export?format=markdown",
    "A read of the long session": f"/chat-history/sessions/{LONG_ID}",
}


@contextlib.contextmanager
def _repeating(store, path):
    """At the end it hangs up, in mid-answer or not."""
    stop = threading.Event()

    def repeat():
        if hasattr(os, "SCHED_IDLE"):  # A real caller would not take a core from wrk or the server.
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        stop.wait(_CONNECTING_SECONDS)
        with contextlib.closing(http.client.HTTPConnection(HOST, store.port, timeout=600)) as connection:
            while not stop.is_set():
                connection.request("GET", path, headers=store.api.headers(USER))
                with connection.getresponse() as response:
                    require(response.status == 200, f"{path} answered {response.status}")
                    while response.read(2**20) and not stop.is_set():
                        pass

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


def compare(label, store, seconds, rounds):
    sessions = store.spread(5000)
    requests = {
        "Reads": [store.api.newest(session, 20) for session in sessions],
        "Appends": [store.api.append(session, real_text(at)) for at, session in enumerate(sessions)],
    }
    p99 = defaultdict(list)
    with store.awake():
        for (column, (kind, connections)), _ in itertools.product(_SMALL_WORK.items(), range(rounds)):
            for row, path in {_QUIET: None, **_LONG_WORK}.items():
                store.settle()
                with _repeating(store, path) if path else contextlib.nullcontext():
                    p99[row, column].append(load(store, requests[kind], connections, seconds).p99_ms)

    def cell(row, column):
        times = median(p99[row, column]) / median(p99[_QUIET, column])
        judged = "" if row == _QUIET else f", {times:.1f}x {verdict(times <= _MOST_TIMES)}"
        return f"{median(p99[row, column]):.1f} ms{judged}"

    return [[label, row, *(cell(row, column) for column in _SMALL_WORK)] for row in (_QUIET, *_LONG_WORK)]
