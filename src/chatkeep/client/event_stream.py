"""Reading a session's event stream, and resuming it when it breaks."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Self, cast

import msgspec

from chatkeep.api.native import NativeError
from chatkeep.client.connection import Connection, retry_pause
from chatkeep.client.requests import Request, decode_answer, error_from
from chatkeep.client.types import Event
from chatkeep.model import limits
from chatkeep.model.errors import Unavailable
from chatkeep.sse import EventParser


class AsyncEvents:
    """A session's events. The first is `open`, and whatever is written after that one arrives is seen."""

    def __init__(self, connection: Connection, request: Request, is_endless: bool) -> None:
        self._loop_thread = connection.loop_thread
        self._events = _follow(connection, request, is_endless)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if (event := await self.next()) is None:
            raise StopAsyncIteration
        return event

    async def next(self) -> Event | None:
        """The next event, or None once the stream or its `Chatkeep` has been closed."""

        async def step() -> Event | None:
            return await anext(self._events, None)

        return (
            None
            if self._loop_thread.is_closing
            else await self._loop_thread.finish(self._loop_thread.unless_closing(step))
        )

    async def aclose(self) -> None:
        async def close() -> None:
            await self._events.aclose()

        if not self._loop_thread.is_closing:
            await self._loop_thread.finish(close())

    @property
    def is_closed(self) -> bool:
        return self._loop_thread.is_closing


async def _follow(connection: Connection, request: Request, is_endless: bool) -> AsyncGenerator[Event]:
    attempt, is_open = 0, False
    while True:
        parser = EventParser(2 * limits.BODY_BYTES)
        try:
            async with contextlib.aclosing((await connection.transport()).stream(request)) as stream:
                async for received in stream:
                    for name, data, event_id in parser.feed(received):
                        if name == "error":
                            raise error_from(msgspec.json.decode(data, type=NativeError))
                        request.query = [pair for pair in request.query if pair[0] != "last_event_id"]
                        request.query.append(("last_event_id", event_id))
                        if name != "open" or not is_open:
                            yield cast(Event, {"id": event_id, "event": name, "data": decode_answer(data)})
                        attempt, is_open = 0, True
            if not is_endless:
                return
            raise Unavailable("The event stream ended.", None, 0)
        except Unavailable as error:
            await asyncio.sleep(retry_pause(error, attempt, connection.retries))
            attempt += 1
