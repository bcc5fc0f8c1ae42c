"""Requests as values, so that the ones that are checked are the ones that wrk sends."""

import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

HOST = "127.0.0.1"


class WrongAnswer(Exception):
    pass


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: object = None  # A string is a form, and anything else goes as JSON.
    headers: dict = field(default_factory=dict)

    def encode(self):
        headers, body = {"Host": HOST, **self.headers}, ""
        if self.body is not None:
            is_form = isinstance(self.body, str)
            body = self.body if is_form else json.dumps(self.body)
            headers["Content-Type"] = "application/x-www-form-urlencoded" if is_form else "application/json"
            headers["Content-Length"] = len(body)
        lines = [f"{self.method} {self.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", body]).encode("ascii")


class Client:
    def __init__(self, port, connections=1):
        self.port = port
        self._connections = connections

    def status(self, request):
        return self._exchange([request])[0][0]

    def send(self, request):
        return self.send_in_order([request])[0]

    def send_in_order(self, requests):
        """Return the decoded answers, which must all be 2xx."""
        answers = self._exchange(requests)
        for request, (status, body) in zip(requests, answers, strict=True):
            if not 200 <= status < 300:
                raise WrongAnswer(f"{request.method} {request.path} answered {status}: {body[:200]}")
        return [json.loads(body or "null") for _, body in answers]

    def send_all(self, requests):
        """The same, for requests that do not depend on each other."""
        size = len(requests) // self._connections + 1
        shares = [requests[start : start + size] for start in range(0, len(requests), size)]
        with ThreadPoolExecutor(self._connections) as pool:
            return [answer for answers in pool.map(self.send_in_order, shares) for answer in answers]

    def _exchange(self, requests):
        answers = []
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=120)) as connection:
            connection.connect()
            for request in requests:
                connection.sock.sendall(request.encode())
                with http.client.HTTPResponse(connection.sock) as response:
                    response.begin()
                    answers.append((response.status, response.read()))
                if response.status >= 500:  # The server may hang up after one.
                    raise WrongAnswer(f"{request.method} {request.path} answered {response.status}")
        return answers
