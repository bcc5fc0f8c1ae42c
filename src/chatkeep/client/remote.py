"""The transport for a Chatkeep server."""

from collections.abc import Iterator
from urllib.parse import quote

import httpx
import msgspec

from chatkeep.api.inputs import parse_query
from chatkeep.api.native import NativeError
from chatkeep.client.requests import Request, Unreachable
from chatkeep.model.errors import ChatkeepError, ConfigurationError, LimitExceeded, Unavailable


def _with_subclasses(kind: type[ChatkeepError]) -> Iterator[type[ChatkeepError]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


_ERRORS = {kind.code: kind for kind in _with_subclasses(ChatkeepError) if "code" in vars(kind)}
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
    reads_on_any_loop = False
    can_lose_answers = True

    def __init__(self, url: str, key: str, timeout_seconds: float) -> None:
        self._name = _checked_url(url)
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"authorization": f"Bearer {key}"},
            timeout=httpx.Timeout(timeout_seconds, connect=min(timeout_seconds, _CONNECT_SECONDS)),
        )

    async def send(self, request: Request) -> bytes:
        if request.query:
            parse_query(request.query, request.endpoint.query_type)  # A value far past its limit fits in no URL.
        headers = {"x-app-id": request.app, "x-on-behalf-of": request.user, "idempotency-key": request.idempotency_key}
        if request.body is not None:
            headers["content-type"] = "application/json"
        try:
            sending = self._http.stream(
                request.endpoint.method,
                request.endpoint.path.format_map({name: quote(value, safe="") for name, value in request.path.items()}),
                params=tuple(request.query),
                content=request.body,
                headers=[(name.encode(), value.encode()) for name, value in headers.items() if value is not None],
            )
            async with sending as response:
                if request.file is not None and response.is_success and "content-disposition" in response.headers:
                    return await request.save(response.aiter_bytes())
                await response.aread()
        except httpx.InvalidURL:
            raise LimitExceeded("The filters are too long for a URL. Use fewer or shorter ones.") from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(f"Cannot connect to {self._name}: {str(error) or 'no answer'}.", None, 0) from error
        except httpx.RequestError as error:
            raise Unavailable(f"{self._name} did not answer ({type(error).__name__}).", None, 0) from error
        is_json = response.headers.get("content-type", "").startswith("application/json")
        if response.is_success and is_json and request.file is None:
            return response.content
        raise self._to_error(response)

    async def close(self) -> None:
        await self._http.aclose()

    def _to_error(self, response: httpx.Response) -> ChatkeepError:
        try:
            detail = msgspec.json.decode(response.content, type=NativeError).error
            error = _ERRORS.get(detail.code, ChatkeepError)(detail.message, detail.param)
        except msgspec.DecodeError:
            if response.status_code not in _PROXY_TROUBLE:
                return ConfigurationError(f"{self._name} answered {response.status_code}, and not as Chatkeep does.")
            error = Unavailable(f"{self._name} answered {response.status_code}.", None, 0)
        if isinstance(error, Unavailable) and (seconds := response.headers.get("retry-after", "")).isdecimal():
            error.retry_after_seconds = int(seconds)
        return error
