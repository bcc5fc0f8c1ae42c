"""One user sends a costly shape from many connections, while another reads and appends."""

import contextlib
import http.client
import itertools
import multiprocessing
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks.limits.alone import capped, peak_memory
from benchmarks.limits.shapes import REQUESTS, UNREAD, VIEWS, WORKLOADS
from chatkeep.model.limits import MIB
from tests.support.servers import Server

HEADER = ["Shape", "Store", "Its answers", "Read p99", "Append p99", "Longest wait", "Peak memory", "Faults"]
TARGET = 5

_QUIET_SECONDS = 2
_THINKING_SECONDS = 0.002
_READY_SECONDS = 0.1
_PROBES = {
    "read": ("GET", "/v1/sessions/s/messages?latest=20", None),
    "append": ("POST", "/v1/sessions/s/messages", b'{"messages":[{"role":"user","content":"Hello"}]}'),
}


class _Caller:
    def __init__(self, port, key, user):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self._headers = {"Authorization": f"Bearer {key}", "X-On-Behalf-Of": user}

    def ask(self, method, path, content, reads=True):
        try:
            self.connection.request(method, path, content, self._headers)
            response = self.connection.getresponse()
            while reads and response.read(MIB):
                pass
        except (OSError, http.client.HTTPException) as error:
            self.connection.close()
            return type(error).__name__
        return response.status


def _probe(port, key, seconds):
    """In a process of its own, so that the crowd's threads do not delay it."""
    bob, times, faults = _Caller(port, key, "bob"), {name: [] for name in _PROBES}, set()
    end, next_ready = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        for name, request in _PROBES.items():
            began = time.perf_counter()
            if (status := bob.ask(*request)) not in (200, 201):
                faults.add(f"the other user's {name}: {status}")
            times[name].append(time.perf_counter() - began)
            time.sleep(_THINKING_SECONDS)
        if time.monotonic() > next_ready:
            next_ready = time.monotonic() + _READY_SECONDS
            if (status := bob.ask("GET", "/health/ready", None)) != 200:
                faults.add(f"readiness: {status}")
    return times, faults


@contextlib.contextmanager
def _crowd(server, requests, connections, reads):
    """It does not wait for `Retry-After`. Yields the count of each answer."""
    answers, over, following = Counter(), threading.Event(), itertools.cycle(requests)

    def keep_asking():
        caller = _Caller(server.port, server.service_key, "ann")
        while not over.is_set():
            status = caller.ask(*next(following), reads)
            answers[status] += not over.is_set()
            over.wait(None if not reads else 0 if status in (200, 201) else 0.1)
        caller.connection.close()

    threads = [threading.Thread(target=keep_asking) for _ in range(connections)]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        over.set()
        server.kill()
        for thread in threads:
            thread.join()


def _requests_of(name, api):
    if name in WORKLOADS:
        return WORKLOADS[name](api)
    method, path, content = request = REQUESTS[name]()
    is_stored = api.request(method, path, content=content).is_success
    return [one for path in VIEWS for one in (request, ("GET", path, None))] if is_stored else [request]


def _p99(times):
    return statistics.quantiles(times * 2, n=100, method="inclusive")[-1]


def try_crowd(name, engine, store, options):
    prober = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with prober, Server(store, "--log-level", "error", upkeep=True, **capped(options)) as server:
        for user in ("ann", "bob"):
            server.as_user(user).post("/v1/sessions", json={"id": "s"}).raise_for_status()
        quiet, _ = prober.submit(_probe, server.port, server.service_key, _QUIET_SECONDS).result()
        requests = _requests_of(name, server.as_user("ann"))
        with _crowd(server, requests, options.connections, reads=name != UNREAD) as answers:
            busy, faults = prober.submit(_probe, server.port, server.service_key, options.duration).result()
            peak = peak_memory(server)
            if server.process.poll() is not None:
                faults.add("the server died")
    faults |= {f"its own answer: {status}" for status in +answers if status == 500}
    ratios = {probe: _p99(busy[probe]) / _p99(quiet[probe]) for probe in _PROBES}
    faults |= {f"{probe} p99 is over {TARGET}x" for probe, ratio in ratios.items() if ratio > TARGET}
    return [
        name,
        engine,
        ", ".join(f"{count} x {status}" for status, count in sorted((+answers).items(), key=str)) or "none yet",
        *(f"{_p99(busy[probe]) * 1000:.1f} ms, {ratio:.1f}x" for probe, ratio in ratios.items()),
        f"{max(map(max, busy.values())):.2f} s",
        peak,
        "; ".join(sorted(faults)) or "none",
    ]
