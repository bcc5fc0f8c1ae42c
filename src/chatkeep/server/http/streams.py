"""Sending an answer that is written over time."""

import asyncio
import contextlib

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from chatkeep.api.endpoints import Stream


class StreamResponse(Response):
    """Unlike Starlette's, it notices a client that leaves while nothing is being sent, and closes its source."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.status_code = 200
        self.media_type = stream.media_type
        self.init_headers({"x-accel-buffering": "no"})  # Otherwise nginx holds the chunks back.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._stream.rest):
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            if scope["method"] != "HEAD":
                await self._send_until_disconnect(receive, send)
            await send({"type": "http.response.body", "body": b""})

    async def _send_until_disconnect(self, receive: Receive, send: Send) -> None:
        async def listen() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            connected.reschedule(0)

        with contextlib.suppress(TimeoutError, OSError):  # A server may report a lost client as an OSError.
            async with asyncio.timeout(None) as connected:
                listening = asyncio.create_task(listen())
                try:
                    await send({"type": "http.response.body", "body": self._stream.first, "more_body": True})
                    async for chunk in self._stream.rest:
                        await send({"type": "http.response.body", "body": chunk, "more_body": True})
                        del chunk  # The wait for the next one can be long.
                finally:
                    listening.cancel()
