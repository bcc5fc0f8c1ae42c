"""The transport for a Chatkeep server."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from urllib.parse import quote, urlencode

import msgspec
from aiohttp import ClientResponse, FormData
from yarl import URL

from chatkeep import sse
from chatkeep.api.events import HEARTBEAT_SECONDS
from chatkeep.api.inputs import parse_query
from chatkeep.api.native import NativeError
from chatkeep.client.requests import Request, Unreachable, error_from
from chatkeep.model import limits
from chatkeep.model.errors import ChatkeepError, ConfigurationError, LimitExceeded, Unavailable
from chatkeep.model.files import NewUpload
from chatkeep.outbound import BrokenExchange, Host, NotConnected

_PROXY_TROUBLE = (429, 502, 503, 504)
_CONNECT_SECONDS = 5
_IDLE_SECONDS = 15
_POOL_SIZE = 100
_LONGEST_TARGET = 2**16 - 1  # What the server's parser takes.


def _checked_url(url: str) -> str:
    """Errors quote the URL, so it may hold nothing that could be a secret."""
    with contextlib.suppress(ValueError):
        if URL(url).host and url.isprintable() and not set(url) & set("@?#"):
            return url
    raise ConfigurationError("A server's URL has the form http(s)://host:port/optional/path. Pass the key as key=...")


class RemoteTransport:
    works_on_any_loop = False
    can_lose_answers = True

    def __init__(self, url: str, key: str, timeout_seconds: float) -> None:
        self._name = _checked_url(url)
        self._timeout_seconds = timeout_seconds
        # Streams have a pool of their own, so that they cannot starve the other requests.
        self._calls, self._streams = (
            Host(
                url,
                {"authorization": f"Bearer {key}"},
                connect_seconds=min(timeout_seconds, _CONNECT_SECONDS),
                idle_seconds=_IDLE_SECONDS,
                pool_size=size,
            )
            for size in (_POOL_SIZE, 0)
        )

    async def send(self, request: Request) -> bytes:
        async with self._exchange(self._calls, request, self._timeout_seconds) as response:
            if 200 <= response.status < 300:
                if request.file is not None and "content-disposition" in response.headers:
                    return await request.save(response.content.iter_any())
                if request.file is None and response.headers.get("content-type", "").startswith("application/json"):
                    return await response.read()
            raise await self._to_error(response)

    async def stream(self, request: Request) -> AsyncGenerator[bytes]:
        async with self._exchange(self._streams, request, self._timeout_seconds + HEARTBEAT_SECONDS) as response:
            if not response.headers.get("content-type", "").startswith(sse.MEDIA_TYPE):
                raise await self._to_error(response)
            async for received in response.content.iter_any():
                yield received

    async def close(self) -> None:
        await self._calls.close()
        await self._streams.close()

    @contextlib.asynccontextmanager
    async def _exchange(self, host: Host, request: Request, silence_seconds: float) -> AsyncIterator[ClientResponse]:
        method, target, headers = request.endpoint.method, _target_of(request), _headers_of(request)
        body = _form_of(request.upload) if request.upload else request.body
        try:
            async with host.request(method, target, headers, body, silence_seconds) as response:
                yield response
        except NotConnected as error:
            raise Unreachable(f"Cannot connect to {self._name}: {error}.", None, 0) from error
        except BrokenExchange as error:
            raise Unavailable(f"{self._name} did not answer ({error}).", None, 0) from error

    async def _to_error(self, response: ClientResponse) -> ChatkeepError:
        try:
            error = error_from(msgspec.json.decode(await response.read(), type=NativeError))
        except msgspec.DecodeError:
            if response.status not in _PROXY_TROUBLE:
                return ConfigurationError(f"{self._name} answered {response.status}, and not as Chatkeep does.")
            error = Unavailable(f"{self._name} answered {response.status}.", None, 0)
        if isinstance(error, Unavailable) and (seconds := response.headers.get("retry-after", "")).isdecimal():
            error.retry_after_seconds = int(seconds)
        return error


def _target_of(request: Request) -> str:
    target = request.endpoint.path.format_map({name: quote(value, safe="") for name, value in request.path.items()})
    if request.query:
        parse_query(request.query, request.endpoint.query_type)  # A value far past its limit fits in no URL.
        target += f"?{urlencode(request.query)}"
    if len(target) > _LONGEST_TARGET:
        raise LimitExceeded("The filters are too long for a URL. Use fewer or shorter ones.")
    return target


def _form_of(upload: NewUpload) -> FormData:
    async def chunks() -> AsyncIterator[bytes]:
        upload.file.seek(0)  # Given the file itself, aiohttp would close it, and a retry needs it.
        while chunk := await asyncio.to_thread(upload.file.read, limits.MIB):
            yield chunk

    form = FormData({"purpose": upload.purpose}, quote_fields=False)
    form.add_field("file", chunks(), filename=upload.filename)
    return form


def _headers_of(request: Request) -> dict[str, str]:
    headers = {"x-app-id": request.app, "x-on-behalf-of": request.user, "idempotency-key": request.idempotency_key}
    if request.body is not None:
        headers["content-type"] = "application/json"
    return {name: value for name, value in headers.items() if value is not None}
