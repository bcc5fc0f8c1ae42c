"""Streaming a reply into a session."""

import asyncio
import contextlib
import weakref
from typing import Any, Self

from chatkeep.api import replies
from chatkeep.client.caller import Caller
from chatkeep.client.requests import encode_body
from chatkeep.client.types import Message
from chatkeep.model.errors import ChatkeepError, InvalidRequest, Unavailable


class AsyncReply:
    """A reply being written. Leaving the block finishes it: as `complete`, or after an exception as `incomplete`."""

    id: str

    def __init__(self, caller: Caller, session_id: str, fields: dict[str, Any]) -> None:
        self._caller = caller
        self._path = {"session_id": session_id}
        self._fields = fields
        self._offset = 0
        self._sending = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self._caller.connection.loop_thread.finish(self._start())
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # After a failure the caller's own exception matters more, and the lease ends the reply anyway.
        with contextlib.suppress(*([ChatkeepError] if failure else [])):
            await self._caller.connection.loop_thread.finish(self._finish("incomplete" if failure else "complete"))

    async def write(self, *deltas: str | Message) -> None:
        """Store text, or Chat Completions deltas. It raises `ReplyEnded` once the reply has been cancelled."""
        if "reply_id" not in self._path:
            raise InvalidRequest("Write to a reply inside its `with` block.")
        await self._caller.connection.loop_thread.finish(
            self._send([{"content": delta} if isinstance(delta, str) else delta for delta in deltas])
        )

    async def _start(self) -> None:
        self.id = (await self._caller.ask(replies.start_reply, self._path, body=encode_body(self._fields)))["id"]
        self._path["reply_id"] = self.id
        loop_thread = self._caller.connection.loop_thread
        renewing = _renew(weakref.ref(self), self._fields["lease_seconds"] / 3)
        self._renewing = loop_thread.run_until_closing(renewing)

    async def _send(self, deltas: list[Message]) -> None:
        async with self._sending:
            body = encode_body({"offset": self._offset, "deltas": deltas})
            await self._caller.send(replies.add_chunks, self._path, body=body, is_repeatable=True)
            self._offset += len(deltas)

    async def _finish(self, status: str) -> None:
        self._renewing.cancel()
        await asyncio.wait([self._renewing])
        await self._caller.send(
            replies.finish_reply, self._path, body=encode_body({"status": status}), is_repeatable=True
        )


async def _renew(reply: "weakref.ref[AsyncReply]", pause_seconds: float) -> None:
    """The reference is weak, so a reply that its writer has dropped runs out."""
    with contextlib.suppress(ChatkeepError):  # The next write reports it.
        while True:
            await asyncio.sleep(pause_seconds)
            if (alive := reply()) is None:
                return
            with contextlib.suppress(Unavailable):
                await alive.write()
            del alive
