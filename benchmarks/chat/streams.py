"""One worker's memory with many event streams open, each on a session of its own."""

import contextlib
import socket

import psutil

from benchmarks.messages import message_text
from benchmarks.reporting import table, verdict
from tests.support.api import append, create, user

_MOST_MB_PER_THOUSAND = 100


def measure(server, count):
    api, process = server.as_user("follower"), psutil.Process(server.process.pid)
    names = [f"followed-{number}" for number in range(count)]
    create(api, "warm-up")
    idle = process.memory_info().rss / 1e6
    for name in names:
        create(api, name)
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(_follow(server, name)) for name in names]
        for number, name in enumerate(names):
            append(api, name, user(message_text(number)))
        for number, reader in enumerate(readers):
            assert any(message_text(number).encode() in line for line in reader)
        busy = process.memory_info().rss / 1e6
    most = _MOST_MB_PER_THOUSAND * count / 1000
    result = f"{most:g} MB: {verdict(busy - idle <= most)}"
    return table(
        ["Streams", "Idle", "Open, each after an event", "Added", "Share of target", "Target"],
        [[count, f"{idle:.1f} MB", f"{busy:.1f} MB", f"{busy - idle:.1f} MB", f"{(busy - idle) / most:.2f}", result]],
    )


@contextlib.contextmanager
def _follow(server, name):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as client, client.makefile("rb") as reader:
        client.sendall(
            f"GET /v1/sessions/{name}/events HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            f"Authorization: Bearer {server.service_key}\r\nX-On-Behalf-Of: follower\r\n\r\n".encode()
        )
        assert b" 200 " in reader.readline() and b"event: open\n" in reader
        yield reader
