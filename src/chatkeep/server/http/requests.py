"""Reading a request's headers, path and body."""

import asyncio
import tempfile
from typing import IO
from urllib.parse import unquote

from starlette.types import Receive, Scope

from chatkeep.api.inputs import LONG_PARSE_BYTES, check_body_size
from chatkeep.model import limits
from chatkeep.model.errors import BadRequest, InvalidRequest, Overloaded, RequestTimeout

_SLOWEST_BYTES_A_SECOND = 16 * limits.KIB
_BODY_BYTES_AT_ONCE = 8 * limits.BODY_BYTES


class Headers:
    """Values are read as UTF-8, so that a user's name is the same in a header as on the command line."""

    def __init__(self, scope: Scope) -> None:
        self._values: dict[bytes, list[bytes]] = {}
        for name, value in scope["headers"]:
            self._values.setdefault(name, []).append(value)

    def all(self, name: str) -> list[str]:
        values = self._values.get(name.encode())
        # Bytes that are not UTF-8 become lone surrogates, which no name or id may hold.
        return [value.decode(errors="surrogateescape") for value in values] if values else []

    def first(self, name: str) -> str | None:
        values = self._values.get(name.encode())
        return values[0].decode(errors="surrogateescape") if values else None


def decode_path_value(encoded: str, name: str) -> str:
    try:
        return unquote(encoded, errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequest(f"{name} must be percent-encoded UTF-8.", name) from None


class BodyReader:
    """Reads bodies within the limits on one body's size, on all bodies' memory, and on a sender's pace."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._held_bytes = 0

    async def read(self, headers: Headers, receive: Receive) -> bytes:
        """The caller passes the body to `release` when it is done with it."""
        declared = headers.first("content-length")
        check_body_size(int(declared or 0))
        # A chunked body shows that it is too large only by arriving, so it waits on disk until it is whole.
        spool_after = limits.MIB if declared is None else limits.BODY_BYTES
        started = asyncio.get_running_loop().time()
        received = 0
        spool: IO[bytes] | None = None
        try:
            async with asyncio.timeout_at(started + self._timeout_seconds) as deadline:
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise BadRequest("The connection closed before the body was whole.")
                    chunk: bytes = message.get("body", b"")
                    received += len(chunk)
                    self._held_bytes += len(chunk)
                    self._check_room(received)
                    is_last = not message.get("more_body")
                    if is_last and spool is None:
                        return chunk
                    spool = spool or tempfile.SpooledTemporaryFile(spool_after)  # noqa: SIM115
                    spool.write(chunk)
                    if is_last:
                        spool.seek(0)
                        return spool.read()
                    earned = started + received / _SLOWEST_BYTES_A_SECOND
                    deadline.reschedule(min(earned, asyncio.get_running_loop().time()) + self._timeout_seconds)
        except BaseException as error:
            self._held_bytes -= received
            if isinstance(error, TimeoutError):
                raise RequestTimeout("The request body arrived too slowly.") from None
            if isinstance(error, OSError):
                raise Overloaded("There is no room for a chunked body. Send it with Content-Length.") from error
            raise
        finally:
            if spool is not None:
                spool.close()

    def release(self, body: bytes) -> None:
        self._held_bytes -= len(body)

    def _check_room(self, received: int) -> None:
        check_body_size(received)
        if received > LONG_PARSE_BYTES and self._held_bytes > _BODY_BYTES_AT_ONCE:
            raise Overloaded("The server is busy with other large requests. Retry shortly.")
