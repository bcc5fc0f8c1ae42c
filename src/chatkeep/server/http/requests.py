"""Reading a request's headers, path and body."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from typing import IO
from urllib.parse import unquote

from starlette.types import Receive, Scope

from chatkeep.api.inputs import check_body_size
from chatkeep.model import limits
from chatkeep.model.errors import BadRequest, InvalidRequest, Overloaded, RequestTimeout

LARGE_BODY_BYTES = 256 * limits.KIB
_SLOWEST_BYTES_A_SECOND = 16 * limits.KIB


class Headers:
    """Values are read as UTF-8, so that a user's name is the same in a header as on the command line."""

    def __init__(self, scope: Scope) -> None:
        self._values: dict[bytes, list[bytes]] = {}
        for name, value in scope["headers"]:
            self._values.setdefault(name, []).append(value)

    def all(self, name: str) -> list[str]:
        values = self._values.get(name.encode())
        # Bytes that are not UTF-8 become lone surrogates, which no name or id may hold.
        return [value.decode("utf-8", "surrogateescape") for value in values] if values else []

    def first(self, name: str) -> str | None:
        values = self._values.get(name.encode())
        return values[0].decode(errors="surrogateescape") if values else None


def decode_path_value(encoded: str, name: str) -> str:
    try:
        return unquote(encoded, errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequest(f"{name} must be percent-encoded UTF-8.", name) from None


class Body:
    """A request's body as it arrives, which must be at a fair pace."""

    def __init__(self, receive: Receive, timeout_seconds: float) -> None:
        self.received = 0
        self.is_whole = False
        self._receive, self._timeout_seconds = receive, timeout_seconds
        self._started = asyncio.get_running_loop().time()

    async def next_chunk(self) -> bytes:
        earned = self._started + self.received / _SLOWEST_BYTES_A_SECOND
        try:
            async with asyncio.timeout_at(min(earned, asyncio.get_running_loop().time()) + self._timeout_seconds):
                message = await self._receive()
        except TimeoutError:
            raise RequestTimeout("The request body arrived too slowly.") from None
        if message["type"] == "http.disconnect":
            raise BadRequest("The connection closed before the body was whole.")
        chunk: bytes = message.get("body", b"")
        self.received += len(chunk)
        self.is_whole = not message.get("more_body")
        return chunk


async def read_body(
    headers: Headers, receive: Receive, timeout_seconds: float, hold: Callable[[int], Awaitable[None]]
) -> bytes:
    """Within the limit on size. `hold` is given a large body's bytes so far, and may refuse them."""
    declared = headers.first("content-length")
    check_body_size(int(declared or 0))
    if int(declared or 0) > LARGE_BODY_BYTES:
        await hold(0)
    # A chunked body shows that it is too large only by arriving, so it waits on disk until it is whole.
    spool_after = limits.MIB if declared is None else limits.BODY_BYTES
    body = Body(receive, timeout_seconds)
    spool: IO[bytes] | None = None
    try:
        while True:
            chunk = await body.next_chunk()
            check_body_size(body.received)
            if body.received > LARGE_BODY_BYTES:
                await hold(body.received)
            if body.is_whole and spool is None:
                return chunk
            spool = spool or tempfile.SpooledTemporaryFile(spool_after)  # noqa: SIM115
            spool.write(chunk)
            if body.is_whole:
                spool.seek(0)
                return spool.read()
    except OSError as error:
        raise Overloaded("There is no room for a chunked body. Send it with Content-Length.") from error
    finally:
        if spool is not None:
            spool.close()
