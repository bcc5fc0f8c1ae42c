"""An OpenAI-compatible model on loopback that says what a test tells it to."""

import contextlib
import json
import select
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

KEY = "sk-scripted-0123456789abcdef"
GREETING = "Hello"
USAGE = {"prompt_tokens": 11, "completion_tokens": 2, "total_tokens": 13}
# Last steps: close the connection in the middle of the body, or end the body with no finish_reason.
DROP, STOP = object(), object()


class Refusal(NamedTuple):
    status: int
    body: bytes
    headers: tuple = ()


def busy(status, retry_after="0"):
    return Refusal(status, b"Busy", [("retry-after", retry_after)])


class Stall:
    """A step that waits until the test lets it go on, or the caller hangs up."""

    def __init__(self):
        self.reached, self.released, self.abandoned = threading.Event(), threading.Event(), threading.Event()


def event(content):
    return b"data: %b\n\n" % json.dumps(content, ensure_ascii=False).encode()


def chunk(delta, finish_reason=None):
    return event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        model = self.server
        model.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        model.headers = self.headers
        if fault := model.find_fault(model.requests[-1], self.headers):
            steps = [Refusal(400, json.dumps({"error": {"message": fault}}).encode())]
        else:
            steps = model.scripts.popleft() if model.scripts else [GREETING[:3], GREETING[3:]]
        is_refused = bool(steps) and isinstance(steps[0], Refusal)
        status, body, headers = steps[0] if is_refused else (200, b"", [("content-type", "text/event-stream")])
        self.send_response(status if self.path == model.target else 404)
        for header in [*headers, ("transfer-encoding", "chunked"), ("set-cookie", "visit=1")]:
            self.send_header(*header)
        self.end_headers()
        if is_refused:
            self._write(body)
        else:
            self._play(steps)
        self.wfile.write(b"0\r\n\r\n")

    def _play(self, steps):
        for step in steps:
            if step is DROP:
                raise ConnectionError
            if step is STOP:
                return
            if isinstance(step, Stall):
                self._stall(step)
            elif isinstance(step, bytes):
                self._write(step)
            else:
                self._write(chunk({"content": step} if isinstance(step, str) else step))
        reason = "tool_calls" if any(isinstance(step, dict) and "tool_calls" in step for step in steps) else "stop"
        self._write(chunk({}, reason) + event({"choices": [], "usage": USAGE}) + b"data: [DONE]\n\n")

    def _stall(self, stall):
        stall.reached.set()
        while not stall.released.wait(0.01):
            if select.select([self.connection], [], [], 0)[0]:
                stall.abandoned.set()
                raise ConnectionError

    def _write(self, data):
        if data:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


class ScriptedModel(ThreadingHTTPServer):
    """Each call plays the next script, or else greets. A step is text, a delta, raw bytes or one of the above."""

    request_queue_size = 128

    def __init__(self, find_fault=lambda request, headers: None, target="/v1/chat/completions"):
        """A request in which `find_fault` finds something is refused with that."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.find_fault, self.target = find_fault, target
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.environment = {"CHATKEEP_MODEL_URL": self.url, "CHATKEEP_MODEL": "small", "CHATKEEP_MODEL_KEY": KEY}
        self.scripts, self.requests = deque(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def will(self, *steps):
        self.scripts.append(steps)
