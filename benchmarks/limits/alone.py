"""One request or file to a new server. What is stored is read back through every view."""

import resource
import subprocess
import sys
import time
from pathlib import Path

import httpx

from benchmarks.limits.shapes import FILES, REQUESTS, VIEWS
from chatkeep.model.limits import (
    MIB,
)
from tests.support.servers import COMMAND, Server
from tests.web.support import new_key, sign_in

HEADER = ["Input", "Answer", "Time", "Slowest view", "Peak memory", "Faults"]


def capped(options):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (options.memory * MIB,) * 2)}


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return f"{int(status.partition('VmHWM:')[2].split()[0]) // 1024} MiB" if "VmHWM" in status else "-"


def _timed_request(client, method, path, content, options):
    began = time.perf_counter()
    try:
        status = client.request(method, path, content=content, timeout=options.seconds).status_code
    except httpx.HTTPError as error:
        status = type(error).__name__
    return time.perf_counter() - began, status, path.partition("?")[0]


def try_request(name, store, options):
    with Server(store, **capped(options)) as server:
        key = new_key(server)
        api, page = server.client(key), sign_in(server, key=key)[0]
        api.post("/v1/sessions", json={"id": "s"})
        tries = [_timed_request(api, *REQUESTS[name](), options)]
        if tries[0][1] in (200, 201):
            tries += [_timed_request(api, "GET", path, None, options) for path in VIEWS]
            tries.append(_timed_request(page, "GET", "/web/sessions/s", None, options))
        peak = peak_memory(server)
    faults = [f"{path}: {status}" for _, status, path in tries if not (isinstance(status, int) and status < 500)]
    slowest = max(tries[1:], default=None, key=lambda one: one[0])
    view = f"{slowest[0]:.1f} s, `{slowest[2]}`" if slowest else "-"
    return [
        name,
        tries[0][1],
        f"{tries[0][0]:.1f} s",
        view,
        peak,
        "; ".join(faults) or "none",
    ]


def try_file(name, store, options):
    (path := store.with_suffix(".json")).write_bytes(FILES[name]())
    measuring = "import resource, subprocess, sys; code = subprocess.call(sys.argv[2:], timeout=float(sys.argv[1]))\n"
    measuring += "print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    command = [sys.executable, "-c", measuring, str(options.seconds), *COMMAND, "import", path, "--db", store]
    began = time.perf_counter()
    done = subprocess.run([*command, "--user", "ada"], capture_output=True, text=True, **capped(options))
    if done.returncode:
        return [name, "-", "-", "-", "-", "out of time"]
    code, peak = done.stdout.split()[-2:]
    fault = done.stderr.strip().splitlines()[-1][:60] if "Traceback" in done.stderr or int(code) < 0 else "none"
    return [name, f"exit {code}", f"{time.perf_counter() - began:.1f} s", "-", f"{peak} MiB", fault]
