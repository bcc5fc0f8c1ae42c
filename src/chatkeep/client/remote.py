"""The transport for a Chatkeep server."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from urllib.parse import quote

import httpx
import msgspec

from chatkeep.api.events import HEARTBEAT_SECONDS
from chatkeep.api.inputs import parse_query
from chatkeep.api.native import NativeError
from chatkeep.client.requests import Request, Unreachable, error_from
from chatkeep.formats import sse
from chatkeep.model.errors import ChatkeepError, ConfigurationError, LimitExceeded, Unavailable

_PROXY_TROUBLE = (429, 502, 503, 504)
_CONNECT_SECONDS = 5


def _checked_url(url: str) -> str:
    """Errors quote the URL, so it may hold nothing that could be a secret."""
    try:
        parts = httpx.URL(url)
        if parts.host and (parts.port or 0) < 2**16 and not set(url) & set("@?#"):
            return url
    except httpx.InvalidURL:
        pass
    raise ConfigurationError("A server's URL has the form http(s)://host:port/optional/path. Pass the key as key=...")


class RemoteTransport:
    works_on_any_loop = False
    can_lose_answers = True

    def __init__(self, url: str, key: str, timeout_seconds: float) -> None:
        self._name = _checked_url(url)
        self._streams: httpx.AsyncClient | None = None
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"authorization": f"Bearer {key}"},
            timeout=httpx.Timeout(timeout_seconds, connect=min(timeout_seconds, _CONNECT_SECONDS)),
        )

    async def send(self, request: Request) -> bytes:
        with self._explaining():
            async with contextlib.aclosing(await self._http.send(self._build(request), stream=True)) as response:
                if request.file is not None and response.is_success and "content-disposition" in response.headers:
                    return await request.save(response.aiter_bytes())
                await response.aread()
        is_json = response.headers.get("content-type", "").startswith("application/json")
        if response.is_success and is_json and request.file is None:
            return response.content
        raise self._to_error(response)

    async def stream(self, request: Request) -> AsyncGenerator[bytes]:
        # A pool of their own, so that open streams cannot starve the other requests.
        self._streams = self._streams or httpx.AsyncClient(limits=httpx.Limits(max_connections=None))
        with self._explaining():
            built = self._build(request)
            built.extensions["timeout"]["read"] += HEARTBEAT_SECONDS
            async with contextlib.aclosing(await self._streams.send(built, stream=True)) as response:
                if not response.headers.get("content-type", "").startswith(sse.MEDIA_TYPE):
                    await response.aread()
                    raise self._to_error(response)
                async for received in response.aiter_bytes():
                    yield received

    async def close(self) -> None:
        await self._http.aclose()
        if self._streams is not None:
            await self._streams.aclose()

    def _build(self, request: Request) -> httpx.Request:
        if request.query:
            parse_query(request.query, request.endpoint.query_type)  # A value far past its limit fits in no URL.
        headers = {"x-app-id": request.app, "x-on-behalf-of": request.user, "idempotency-key": request.idempotency_key}
        if request.body is not None:
            headers["content-type"] = "application/json"
        return self._http.build_request(
            request.endpoint.method,
            request.endpoint.path.format_map({name: quote(value, safe="") for name, value in request.path.items()}),
            params=tuple(request.query),
            content=request.body,
            headers=[(name.encode(), value.encode()) for name, value in headers.items() if value is not None],
        )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except httpx.InvalidURL:
            raise LimitExceeded("The filters are too long for a URL. Use fewer or shorter ones.") from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(f"Cannot connect to {self._name}: {str(error) or 'no answer'}.", None, 0) from error
        except httpx.RequestError as error:
            raise Unavailable(f"{self._name} did not answer ({type(error).__name__}).", None, 0) from error

    def _to_error(self, response: httpx.Response) -> ChatkeepError:
        try:
            error = error_from(msgspec.json.decode(response.content, type=NativeError))
        except msgspec.DecodeError:
            if response.status_code not in _PROXY_TROUBLE:
                return ConfigurationError(f"{self._name} answered {response.status_code}, and not as Chatkeep does.")
            error = Unavailable(f"{self._name} answered {response.status_code}.", None, 0)
        if isinstance(error, Unavailable) and (seconds := response.headers.get("retry-after", "")).isdecimal():
            error.retry_after_seconds = int(seconds)
        return error
