"""What uvicorn lacks on each connection: a limit on headers, an end to stalls, and a safe no to upgrades."""

import asyncio
import re
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from chatkeep.model import limits

_HEAD_BYTES = 64 * limits.KIB
_FREE_DISCARD_BYTES = 4 * limits.KIB
_DISCARD_BYTES_A_SECOND = 32 * limits.MIB
_EVENT_STREAM = re.compile(rb"/v1/sessions/[^/]+/events")


class GuardedProtocol(HttpToolsProtocol):
    _discarded_until = 0.0  # Shared by all connections.

    def __init__(self, *args: Any, patience_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._patience_seconds = patience_seconds
        self._head_bytes = 0  # Bytes since the last body data, so that trailers count too.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """uvicorn tells the app of a shutdown only after every answer has ended, and an event stream never does."""
        self.app.begin_shutdown()
        if (
            self.cycle
            and self.transport.get_write_buffer_size()
            and _EVENT_STREAM.fullmatch(self.cycle.scope["raw_path"])
        ):
            self.transport.abort()  # Its reader is behind, and will resume elsewhere.
        else:
            super().shutdown()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data and not self.transport.is_closing():
            segment = data[: _HEAD_BYTES - self._head_bytes]
            self._head_bytes += len(segment)
            try:
                self.parser.feed_data(segment)
                data = data[len(segment) :]
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self.send_400_response("This is not a valid HTTP request.")
                return
            if self._head_bytes >= _HEAD_BYTES:
                self.send_400_response(
                    f"The request's headers are too large; the limit is {_HEAD_BYTES // limits.KIB} KiB."
                )

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
        elif self.parser.get_method() == b"CONNECT":
            raise httptools.HttpParserError("This server is no proxy.")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)
        if self.cycle.response_complete and len(body) > _FREE_DISCARD_BYTES and not self.flow.read_paused:
            self._discard_slowly(len(body))

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _discard_slowly(self, size: int) -> None:
        """Many clients send all of a refused body before they read the refusal, and that must not fill the loop."""
        now = self.loop.time()
        GuardedProtocol._discarded_until = max(self._discarded_until, now) + size / _DISCARD_BYTES_A_SECOND
        self.flow.pause_reading()
        self.loop.call_at(self._discarded_until, self._read_on)

    def _read_on(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _decline_upgrade(self) -> bytes:
        """The parser skips the body of a request that offers an upgrade. Give it the head again, without the offer."""
        start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = [b"%b:%b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([start, *headers, b"", b""])

    def _watch(self, earlier: object) -> None:
        """Drop a client that has kept us waiting for the same thing since the last look. Requests pay nothing."""
        unsent_bytes = self.transport.get_write_buffer_size()
        is_waiting = unsent_bytes > 0 or self.cycle is None or self.cycle.response_complete
        state = (self.cycle, unsent_bytes) if is_waiting else None
        if is_waiting and state == earlier:
            self.transport.abort()
        else:
            self._watchdog = self.loop.call_later(self._patience_seconds, self._watch, state)
