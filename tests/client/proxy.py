"""A loopback proxy that misbehaves on request."""

import contextlib
import http.client
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """Each request takes the next of `faults`, and with none left is passed on.

    "drop" passes it on and hangs up, and "cut" does so part-way through the answer; "hold" waits for `release` and
    then passes it on; a number passes it on and answers with that status; and a (status, headers, body) answers so
    without passing it on.
    """

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = upstream_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = deque()
        self.requests = []
        self.holding, self.release = threading.Event(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,)).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        proxy.requests.append((self.command, self.path))
        fault = proxy.faults.popleft() if proxy.faults else None
        if isinstance(fault, tuple):
            self.answer(*fault)
            return
        if fault == "hold":
            proxy.holding.set()
            proxy.release.wait()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
        if isinstance(fault, int):
            self.answer(fault, {}, b"<h1>Trouble</h1>")
        elif fault != "drop":
            headers = {"content-type": "application/json; charset=utf-8", "content-length": len(content)}
            self.answer(response.status, headers, content[:-5] if fault == "cut" else content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

    def answer(self, status, headers, content):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"content-length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass
