"""Opening one connection, and learning what is at its other end."""

import socket
import ssl
from typing import Any, NamedTuple

import asyncpg

from chatkeep.model.errors import StoreError
from chatkeep.storage.postgres.url import Target, invalid_url

DRIVER_FAULTS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

_OLDEST_VERSION = 15


class Server(NamedTuple):
    is_pooled: bool
    synchronous_commit: str


def settings_for(target: Target) -> dict[str, str]:
    # The planner takes a session's range for 0.5% of all messages, and an owner for an average one. So it would read
    # and sort a whole session for one page of it, and in a large store it would compile that plan for each request.
    return {"enable_bitmapscan": "off", "jit": "off"} | ({"search_path": target.schema} if target.schema else {})


async def open_connection(target: Target, is_pooled: bool) -> Any:
    """Behind a pooler each transaction gets another backend, without the settings and statements of the last."""
    connection = await asyncpg.connect(
        target.url,
        ssl=target.tls,
        timeout=target.connect_seconds,
        statement_cache_size=0 if is_pooled else 256,
        server_settings=None if is_pooled else settings_for(target),
    )
    try:
        channel = connection._transport.get_extra_info("socket")  # asyncpg has no option for keepalives.
        if channel.family in (socket.AF_INET, socket.AF_INET6):
            for option in target.socket_options:
                channel.setsockopt(*option)
        if not is_pooled:  # Have the backend free one large block, for the reason that `open_database` gives.
            await connection.execute("SELECT octet_length(repeat(repeat('x', 4096), 1024))")
    except BaseException:
        connection.terminate()
        raise
    return connection


async def inspect_server(target: Target) -> Server:
    try:
        connection = await open_connection(target, is_pooled=True)  # That is safe whichever it turns out to be.
        try:
            async with connection.transaction():
                backend, version, encoding, synchronous_commit = await connection.fetchrow(
                    "SELECT pg_backend_pid(), current_setting('server_version_num')::int, "
                    "current_setting('server_encoding'), current_setting('synchronous_commit')"
                )
            # A pooler greets its clients with a process id of its own making.
            is_pooled = target.is_pooled or backend != connection.get_server_pid()
        finally:
            await connection.close()
    except ssl.SSLCertVerificationError as error:
        raise StoreError(
            f"Cannot trust {target.name}: {error.verify_message.rstrip('.')}. sslmode=verify-full and "
            "channel_binding=require both need its certificate. Name its authority's file in sslrootcert."
        ) from error
    except DRIVER_FAULTS as error:
        raise StoreError(f"Cannot connect to {target.name}: {str(error) or 'no answer'}.") from error
    except (ValueError, OverflowError):  # A bad port, which the driver quotes and which may be a password.
        raise invalid_url() from None
    if version < _OLDEST_VERSION * 10_000:
        needed = f"Chatkeep needs {_OLDEST_VERSION} or later"
        raise StoreError(f"{target.name} runs PostgreSQL {version // 10_000}; {needed}.")
    if encoding != "UTF8":
        raise StoreError(f"{target.name} has the encoding {encoding}. Create the database with ENCODING 'UTF8'.")
    return Server(is_pooled, synchronous_commit)
