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


async def read_body(
    headers: Headers, receive: Receive, timeout_seconds: float, hold: Callable[[int], Awaitable[None]]
) -> bytes:
    """Within the limits on size and pace. `hold` is given a large body's bytes so far, and may refuse them."""
    declared = headers.first("content-length")
    check_body_size(int(declared or 0))
    if int(declared or 0) > LARGE_BODY_BYTES:
        await hold(0)
    # A chunked body shows that it is too large only by arriving, so it waits on disk until it is whole.
    spool_after = limits.MIB if declared is None else limits.BODY_BYTES
    started = asyncio.get_running_loop().time()
    received = 0
    spool: IO[bytes] | None = None
    try:
        async with asyncio.timeout_at(started + timeout_seconds) as deadline:
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise BadRequest("The connection closed before the body was whole.")
                chunk: bytes = message.get("body", b"")
                received += len(chunk)
                check_body_size(received)
                if received > LARGE_BODY_BYTES:
                    await hold(received)
                is_last = not message.get("more_body")
                if is_last and spool is None:
                    return chunk
                spool = spool or tempfile.SpooledTemporaryFile(spool_after)  # noqa: SIM115
                spool.write(chunk)
                if is_last:
                    spool.seek(0)
                    return spool.read()
                earned = started + received / _SLOWEST_BYTES_A_SECOND
                deadline.reschedule(min(earned, asyncio.get_running_loop().time()) + timeout_seconds)
    except TimeoutError:
        raise RequestTimeout("The request body arrived too slowly.") from None
    except OSError as error:
        raise Overloaded("There is no room for a chunked body. Send it with Content-Length.") from error
    finally:
        if spool is not None:
            spool.close()
