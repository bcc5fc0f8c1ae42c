"""Writing JSON answers."""

from collections.abc import AsyncIterator, Sequence

import msgspec
from starlette.responses import Response, StreamingResponse

from chatkeep.model import limits
from chatkeep.model.transfer import Download
from chatkeep.sharing import take_lane

JSON = "application/json"
# Put in an envelope where `list_response` should write the items. Encoded JSON never holds a bare NUL.
ITEMS = msgspec.Raw(b"\0")

encode = msgspec.json.Encoder().encode


def json_response(content: object, status: int = 200) -> Response:
    return Response(content if isinstance(content, bytes) else encode(content), status, media_type=JSON)


def download_response(download: Download, status: int = 200) -> Response:
    """An error part-way drops the connection, so a cut file is never taken for a whole one."""
    named = {"content-disposition": f'attachment; filename="{download.file_name}"'} if download.file_name else {}
    return StreamingResponse(
        download.chunks, download.status or status, {**named, **download.headers}, download.media_type
    )


async def list_response(envelope: object, batches: AsyncIterator[Sequence[object]]) -> bytes | Download:
    """Answer with a list of any length: a short one at once, and a long one as it is read.

    An error part-way through a long one drops the connection, so a cut list is never taken for a whole one.
    """
    opening, closing = encode(envelope).split(bytes(ITEMS))
    chunks = _join(batches)
    ready = [opening, b"["]
    async for chunk in chunks:
        ready.append(chunk)
        if sum(map(len, ready)) > limits.MIB:
            await take_lane()  # There is one only while the user has room for another download.
            return Download(JSON, None, _continue(ready, chunks, b"]" + closing))
    return b"".join([*ready, b"]", closing])


async def _join(batches: AsyncIterator[Sequence[object]]) -> AsyncIterator[bytes]:
    separator = b""
    async for batch in batches:
        if batch:
            yield b"".join((separator, memoryview(encode(batch))[1:-1]))
            separator = b","


async def _continue(ready: list[bytes], chunks: AsyncIterator[bytes], closing: bytes) -> AsyncIterator[bytes]:
    yield b"".join(ready)
    ready.clear()
    async for chunk in chunks:
        yield chunk
    yield closing
