"""Guards on each connection that uvicorn lacks: on the size of a request's head, and on stalled clients."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from chatkeep.model import limits

_HEAD_BYTES = 64 * limits.KIB


class GuardedProtocol(HttpToolsProtocol):
    def __init__(self, *args: Any, patience_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._patience_seconds = patience_seconds
        self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        head_in_progress = self.scope if self._is_reading_head() else None
        super().data_received(data)
        if head_in_progress is not self.scope or not self._is_reading_head():
            self._head_bytes = 0
            return
        self._head_bytes += len(data)
        if self._head_bytes > _HEAD_BYTES:
            self.send_400_response(
                f"The request's headers are too large; the limit is {_HEAD_BYTES // limits.KIB} KiB."
            )

    def _is_reading_head(self) -> bool:
        return self.scope is not None and (self.cycle is None or self.cycle.scope is not self.scope)

    def _watch(self, earlier: object) -> None:
        """Drop a client that has kept us waiting for the same thing since the last look. Requests pay nothing."""
        unsent_bytes = self.transport.get_write_buffer_size()
        is_waiting = unsent_bytes > 0 or self.cycle is None or self.cycle.response_complete
        state = (self.cycle, unsent_bytes) if is_waiting else None
        if is_waiting and state == earlier:
            self.transport.abort()
        else:
            self._watchdog = self.loop.call_later(self._patience_seconds, self._watch, state)
