"""Our own HTTP requests, to a Chatkeep server or a model: no redirects, no cookies and no silent second attempts."""

import asyncio
import contextlib
import io
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import ClientResponse
from aiohttp.connector import Connection
from yarl import URL

from chatkeep.model import limits

_SLOWEST_UPLOAD_BYTES_A_SECOND = 100 * limits.KIB
_CAUSES: dict[type[Exception], str] = {
    TimeoutError: "timed out",
    aiohttp.ClientConnectorCertificateError: "its certificate is not trusted, or is for another name",
    aiohttp.ClientSSLError: "the TLS handshake failed",
    aiohttp.ClientConnectorDNSError: "its name was not found",
    aiohttp.ClientProxyConnectionError: "the proxy cannot be reached",
    aiohttp.ClientHttpProxyError: "the proxy refused",
    aiohttp.ClientResponseError: "its answer is not HTTP",
    aiohttp.ClientPayloadError: "its answer was cut short",
}


class BrokenExchange(Exception):
    """Its text is the cause. That names no address, so it can be shown to anyone."""


class NotConnected(BrokenExchange):
    """The request was never sent."""


class Host:
    """A pool of connections to one base URL. It belongs to the event loop that made it."""

    def __init__(
        self, base_url: str, headers: Mapping[str, str], *, connect_seconds: float, idle_seconds: float, pool_size: int
    ) -> None:
        """A `pool_size` of 0 sets no limit."""
        url = URL(base_url.rstrip("/"))
        self._base_url = str(url)
        self._connect_seconds = connect_seconds
        self._http = aiohttp.ClientSession(
            connector=_Connector(limit=pool_size, keepalive_timeout=idle_seconds),
            headers={"user-agent": "chatkeep", **headers},
            proxy=_proxy_for(url),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[_attempt_once],
        )

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | aiohttp.FormData | None,
        silence_seconds: float | None,
    ) -> AsyncIterator[ClientResponse]:
        """`target` is a path and query, already percent-encoded."""
        # aiohttp times a silence only once the body has been sent.
        upload_seconds = (
            limits.FILE_BYTES if isinstance(body, aiohttp.FormData) else len(body or b"")
        ) / _SLOWEST_UPLOAD_BYTES_A_SECOND
        with _explaining():
            async with asyncio.timeout(silence_seconds and silence_seconds + upload_seconds):
                response = await self._http.request(
                    method,
                    URL(self._base_url + target, encoded=True),
                    headers=headers,
                    data=io.BytesIO(body) if isinstance(body, bytes) and len(body) > limits.MIB else body,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(sock_connect=self._connect_seconds, sock_read=silence_seconds),
                )
            async with response:
                yield response

    async def close(self) -> None:
        await self._http.close()


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **options: Any) -> Connection:
        """A socket that is given up with part of its request unsent would stay open until the other end read that."""
        connection = await super().connect(*args, **options)
        if transport := connection.transport:
            connection.add_callback(lambda: transport.abort() if transport.get_write_buffer_size() else None)
        return connection


def _proxy_for(url: URL) -> str | None:
    """Looked up once, where aiohttp's `trust_env` would go to a thread for each request."""
    proxy = None if proxy_bypass(f"{url.host_subcomponent}:{url.port}") else getproxies().get(url.scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


async def _attempt_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> ClientResponse:
    """On errors of its own types aiohttp repeats a DELETE unasked, and a caller has to know if the first one landed."""
    with _explaining():
        return await send(request)


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
        raise NotConnected(_cause_of(error)) from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise BrokenExchange(_cause_of(error)) from error


def _cause_of(error: Exception) -> str:
    if cause := next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), None):
        return cause
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "it hung up"
