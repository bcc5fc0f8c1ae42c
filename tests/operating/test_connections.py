import contextlib
import json
import socket
import time

import pytest

from tests.operating.sockets import PATIENCE_SECONDS, begin_post, connect, head, read_answer, wait_until
from tests.support.api import create, entries, texts, user
from tests.support.servers import Server

TIMEOUT = 1


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("timeouts") / "db", "--client-timeout", TIMEOUT) as server:
        assert server.service_key  # Made now, so that no connection waits for it.
        yield server


def is_dropped(connection, next_bytes):
    try:
        connection.sendall(next_bytes)
    except ConnectionError:
        return True
    return False


def test_a_silent_connection_is_dropped(impatient):
    with connect(impatient) as connection, contextlib.suppress(ConnectionResetError):
        assert connection.recv(1) == b""


def test_headers_that_never_end_are_dropped_however_steadily_they_come(impatient):
    with connect(impatient) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nX-Slow: ")
        wait_until(lambda: is_dropped(connection, b"a"))


def test_a_slow_body_is_408(impatient):
    with begin_post(impatient, b'{"id":"slow"}') as connection:
        connection.sendall(b'{"id"')
        status, content = read_answer(connection)
        assert (status, json.loads(content)["error"]["code"]) == (408, "request_timeout")
        assert connection.recv(1) == b""


def test_a_reader_that_stops_reading_is_dropped(impatient):
    size = 12 * 2**20  # More than the kernel buffers.
    create(impatient.as_user("raw"), "long", messages=[user("a" * size)])
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(("127.0.0.1", impatient.port))
        connection.sendall(head(impatient, "GET /v1/sessions/long/messages"))
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: is_dropped(connection, b"\r\n"))  # Empty lines between requests are legal.


def test_a_busy_connection_outlives_the_timeout(impatient):
    with connect(impatient) as connection:
        end = time.monotonic() + 2.5 * TIMEOUT
        while time.monotonic() < end:
            connection.sendall(head(impatient, "GET /v1/me"))
            assert read_answer(connection)[0] == 200
            time.sleep(0.02)


@pytest.mark.parametrize(("spare", "status"), [(0, 200), (-1, 400)])
def test_headers_may_fill_64_kib(server, spare, status):
    padding = 64 * 1024 - len(head(server, "GET /v1/me", "X-Pad: ")) - spare
    with connect(server) as connection:
        connection.sendall(head(server, "GET /v1/me", "X-Pad: " + "a" * padding))
        found, content = read_answer(connection)
    assert found == status and (b"64 KiB" in content) == (status == 400)


def test_trailers_have_the_same_limit(server):
    with connect(server) as connection:
        connection.sendall(b"POST /v1/sessions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n")
        assert read_answer(connection)[0] == 401
        connection.sendall(b"X-Pad: " + b"a" * 64 * 1024)
        assert b"64 KiB" in read_answer(connection)[1]


@pytest.mark.parametrize("options", ["Upgrade, HTTP2-Settings", "Upgrade, close"])
def test_an_offer_to_upgrade_is_ignored_and_the_body_is_kept(server, options):
    """Java's HttpClient and `curl --http2` make this offer with an ordinary request."""
    content = json.dumps({"id": options, "messages": [user("Hi")]}).encode()
    offer = (f"Connection: {options}", "Upgrade: h2c", f"Content-Length: {len(content)}")
    with connect(server) as connection:
        connection.sendall(head(server, "POST /v1/sessions", *offer) + content)
        assert read_answer(connection)[0] == 201
    assert texts(entries(server.as_user("raw"), options)) == ["Hi"]


@pytest.mark.parametrize("request_bytes", [b"\x16\x03\x01 not HTTP", b"CONNECT / HTTP/1.1\r\n\r\n"])
def test_what_is_no_request_for_us_is_400(server, request_bytes):
    with connect(server) as connection:
        connection.sendall(request_bytes)
        assert read_answer(connection)[0] == 400
