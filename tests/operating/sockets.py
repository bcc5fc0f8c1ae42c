"""Requests written by hand, for what an HTTP client will not do."""

import http.client
import socket
import time

PATIENCE_SECONDS = 30


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE_SECONDS)


def head(server, request_line, *headers, user="raw"):
    lines = [f"{request_line} HTTP/1.1", f"Authorization: Bearer {server.service_key}", f"X-On-Behalf-Of: {user}"]
    return "\r\n".join([*lines, "Host: 127.0.0.1", *headers, "", ""]).encode()


def begin_post(server, content):
    """Return a connection whose request the server has admitted, and whose body it is waiting for."""
    request = head(server, "POST /v1/sessions", f"Content-Length: {len(content)}", "Expect: 100-continue")
    connection = connect(server)
    connection.sendall(request)
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    return connection


def read_answer(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
