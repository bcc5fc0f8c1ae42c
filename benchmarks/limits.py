"""Input at each limit of size and nesting, in its most costly shapes, against a server with a cap on its memory.

Each case has a new server. It sends one request, and if that is stored, reads it back through every view.
"""

import argparse
import io
import json
import resource
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import httpx

from benchmarks.options import add_folder, positive, stores_folder
from benchmarks.reporting import hardware, table
from chatkeep.model.limits import (
    BODY_BYTES,
    CONVERSATION_BYTES,
    JSON_DEPTH,
    MESSAGE_BYTES,
    MESSAGE_PARTS,
    MESSAGE_VALUES,
    MESSAGES_PER_APPEND,
    METRIC_BYTES,
    MIB,
    QUERY_WORDS,
)
from tests.support.servers import COMMAND, Server
from tests.web.support import new_key, sign_in

_SESSION = "/v1/sessions/s"
_VIEWS = [
    f"{_SESSION}/messages",
    f"{_SESSION}/metrics",
    f"{_SESSION}/context?max_tokens=100000",
    *(f"{_SESSION}/export?format={name}" for name in ("chatkeep", "openai", "markdown")),
    "/chat-history/sessions/s",
    "/api/chat-sessions",
    "/api/chat/messages/1",
    "/v1/conversations/s/items",
    "/v1/search?q=" + "+".join(f"w{number}" for number in range(QUERY_WORDS)),
]


def _filled(shape, item, size=MESSAGE_BYTES):
    """`shape` with its %b replaced by as many of `item` as fit."""
    return shape % b",".join([item] * ((size - len(shape)) // (len(item) + 1)))


def _append(*messages):
    return "POST", f"{_SESSION}/messages", b'{"messages":[%b]}' % b",".join(messages)


def _said(text):
    return b'{"role":"user","content":"%b"}' % text


def _words():
    return b" ".join(b"w%d" % number for number in range(MESSAGE_BYTES // 8))[: MESSAGE_BYTES - 100]


def _most_parts():
    parts, calls = (b",".join([one] * MESSAGE_PARTS) for one in (b'{"type":"text","text":"x"}', _CALL))
    return b'{"role":"assistant","content":[%b],"tool_calls":[%b]}' % (parts, calls)


_DEEP = b"[" * (JSON_DEPTH - 4) + b"]" * (JSON_DEPTH - 4)
_CALL = b'{"id":"c","function":{"name":"f"}}'
_CHECKPOINT = {"checkpoint_id": "c", "writes": [["t", "", 0, "a", ["null", "", [[[], 0, [[1, 5_000_000]]]]]]]}
_REQUESTS = {
    "A message of distinct words": lambda: _append(_said(_words())),
    "A message of Markdown's marks": lambda: _append(_said(b"*[`<" * (MESSAGE_BYTES // 4 - 25))),
    "A message of half emoji": lambda: _append(_said(rb"\ud83d" * (MESSAGE_BYTES // 6 - 25))),
    "A message of empty parts": lambda: _append(_filled(b'{"role":"user","content":[%b]}', b"{}")),
    "A message of tool calls": lambda: _append(_filled(b'{"role":"assistant","tool_calls":[%b]}', _CALL)),
    "A message with the most parts": lambda: _append(_most_parts()),
    "A message with the most values": lambda: _append(
        _filled(b'{"role":"user","content":"","x":[%b]}', _DEEP, 199 * MESSAGE_VALUES // 100)
    ),
    "A message of nesting": lambda: _append(_filled(b'{"role":"user","content":"","x":[%b]}', _DEEP)),
    "A body of messages": lambda: _append(*[_said(b"x " * (BODY_BYTES // 2100))] * MESSAGES_PER_APPEND),
    "A body of empty objects": lambda: _append(_filled(b"%b", b"{}", BODY_BYTES - 100)),
    "A body of open brackets": lambda: _append(b"[" * (BODY_BYTES - 100)),
    "A body past the limit": lambda: _append(_said(b"x" * BODY_BYTES)),
    "A body of metadata": lambda: ("PATCH", _SESSION, _pairs(b'{"metadata":{%b}}')),
    "A body of sessions to import": lambda: ("POST", "/v1/import", _filled(b'{"sessions":[%b]}', b"{}", BODY_BYTES)),
    "A body of items": lambda: ("POST", "/v1/conversations/s/items", _filled(b'{"items":[%b]}', b"{}", BODY_BYTES)),
    "A metric of lists": lambda: (
        "POST",
        f"{_SESSION}/metrics",
        _filled(b'{"type":"t","data":{"x":[%b]}}', b"[]", METRIC_BYTES),
    ),
    "A checkpoint of references": lambda: ("PUT", f"{_SESSION}/checkpoints", json.dumps(_CHECKPOINT).encode()),
}


def _pairs(shape):
    return shape % b",".join(b'"%d":""' % number for number in range(BODY_BYTES // 14))


def _zip_of_spaces():
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", b"[" + b" " * (512 * MIB) + b"]")
    return packed.getvalue()


_FILES = {
    "A conversation of short messages": lambda: _filled(b'{"messages":[%b]}', _said(b"x"), CONVERSATION_BYTES),
    "A conversation with the most messages": lambda: _filled(
        b'{"messages":[%b]}', _said(b"x"), CONVERSATION_BYTES // 4
    ),
    "A conversation of empty objects": lambda: _filled(b'{"messages":[%b]}', b"{}", CONVERSATION_BYTES),
    "A conversation past the limit": lambda: b'{"messages":[%b]}' % _said(b"x" * CONVERSATION_BYTES),
    "A file of open brackets": lambda: b"[" * CONVERSATION_BYTES,
    "A zip of 512 MiB of spaces": _zip_of_spaces,
}


def _capped(options):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (options.memory * MIB,) * 2)}


def _timed_request(client, method, path, content, options):
    began = time.perf_counter()
    try:
        status = client.request(method, path, content=content, timeout=options.seconds).status_code
    except httpx.HTTPError as error:
        status = type(error).__name__
    return time.perf_counter() - began, status, path.partition("?")[0]


def try_request(name, store, options):
    with Server(store, **_capped(options)) as server:
        key = new_key(server)
        api, page = server.client(key), sign_in(server, key=key)[0]
        api.post("/v1/sessions", json={"id": "s"})
        tries = [_timed_request(api, *_REQUESTS[name](), options)]
        if tries[0][1] in (200, 201):
            tries += [_timed_request(api, "GET", path, None, options) for path in _VIEWS]
            tries.append(_timed_request(page, "GET", "/web/sessions/s", None, options))
        peak_kib = Path(f"/proc/{server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    faults = [f"{path}: {status}" for _, status, path in tries if not (isinstance(status, int) and status < 500)]
    slowest = max(tries[1:], default=None, key=lambda one: one[0])
    view = f"{slowest[0]:.1f} s, `{slowest[2]}`" if slowest else "-"
    return [
        name,
        tries[0][1],
        f"{tries[0][0]:.1f} s",
        view,
        f"{int(peak_kib) // 1024} MiB",
        "; ".join(faults) or "none",
    ]


def try_file(name, store, options):
    (path := store.with_suffix(".json")).write_bytes(_FILES[name]())
    measuring = "import resource, subprocess, sys; code = subprocess.call(sys.argv[2:], timeout=float(sys.argv[1]))\n"
    measuring += "print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    command = [sys.executable, "-c", measuring, str(options.seconds), *COMMAND, "import", path, "--db", store]
    began = time.perf_counter()
    done = subprocess.run([*command, "--user", "ada"], capture_output=True, text=True, **_capped(options))
    if done.returncode:
        return [name, "-", "-", "-", "-", "out of time"]
    code, peak = done.stdout.split()[-2:]
    fault = done.stderr.strip().splitlines()[-1][:60] if "Traceback" in done.stderr or int(code) < 0 else "none"
    return [name, f"exit {code}", f"{time.perf_counter() - began:.1f} s", "-", f"{peak} MiB", fault]


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench limits", description=__doc__)
    parser.add_argument("--memory", type=positive(int), default=1536, help="the cap, in MiB (default: 1536)")
    parser.add_argument("--seconds", type=positive(int), default=120, help="the cap on each step (default: 120)")
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    add_folder(parser)
    options = parser.parse_args()
    cases = [(name, attempt) for names, attempt in ((_REQUESTS, try_request), (_FILES, try_file)) for name in names]
    with stores_folder(options.folder) as folder:
        rows = [
            attempt(name, folder / f"{number}.db", options)
            for number, (name, attempt) in enumerate(cases)
            if options.only in name
        ]
    print(f"{hardware(options.folder)}.\n")
    print(table(["Input", "Answer", "Time", "Slowest view", "Peak memory", "Faults"], rows))
    if any(row[-1] != "none" for row in rows):
        sys.exit("Some input broke a cap, or got an answer that was no refusal.")


if __name__ == "__main__":
    main()
