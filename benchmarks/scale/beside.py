"""Whether long work holds up other callers."""

import contextlib
import http.client
import threading
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from urllib.parse import quote

from benchmarks.http.client import HOST
from benchmarks.in_process.measuring import require
from benchmarks.messages import real_text
from benchmarks.reporting import verdict
from benchmarks.scale.growth import load
from benchmarks.scale.stores import LONG_ID, USER

HEADER = ["Database", "Beside", "Connections", "Quiet p99, ms", "p99, ms", "Times", "At most 5x"]
_MOST_TIMES = 5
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
    requests = [
        request
        for at, session in enumerate(store.spread(5000))
        for request in (store.api.newest(session, 20), store.api.append(session, real_text(at)))
    ]
    with store.awake():
        for title, path in _LONG_WORK.items():
            for connections in (1, 32):
                quiet, beside = [], []
                for _ in range(rounds):
                    store.settle()
                    quiet.append(load(store, requests, connections, seconds).p99_ms)
                    with _repeating(store, path):
                        beside.append(load(store, requests, connections, seconds).p99_ms)
                times = median(beside) / median(quiet)
                figures = [f"{median(quiet):.1f}", f"{median(beside):.1f}", f"{times:.1f}x"]
                yield [label, title, connections, *figures, verdict(times <= _MOST_TIMES)]
