"""A PostgreSQL URL, as libpq, Prisma and SQLAlchemy spell its options, in the terms of our driver.

asyncpg sends an option that it does not know to the server as a setting, and the server refuses it by name.
"""

import logging
import os
import socket
import ssl
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

from chatkeep.model.errors import ConfigurationError

_log = logging.getLogger("chatkeep")

_DEFAULT_POOL_SIZE = 10
_CONNECT_SECONDS = 5
_LONGEST_NAME_BYTES = 63
_TRUE = ("1", "true", "yes", "on")
# libpq takes these from the environment too, and asyncpg does not or does so too late.
_VARIABLES = {
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrldir": "PGSSLCRLDIR",
    "connect_timeout": "PGCONNECT_TIMEOUT",
}
# Security that asyncpg cannot give, each with the values that ask for none of it.
_UNSUPPORTED: dict[str, tuple[str, ...]] = {
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
    "sslidentity": (),
}
# They tune another client's pool, or label the URL for its host.
_IGNORED = (
    *("pool_timeout", "socket_timeout", "max_connection_lifetime", "max_idle_connection_lifetime"),
    *("fallback_application_name", "load_balance_hosts", "sslcompression", "supa", "workaround"),
)
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}


@dataclass(frozen=True, kw_only=True)
class Target:
    url: str = field(repr=False)  # For the driver.
    name: str  # Without secrets.
    pool_size: int
    connect_seconds: float | None
    schema: str | None  # Quoted for SQL.
    is_pooled: bool  # The URL says so. A pooler is also noticed without that.
    tls: ssl.SSLContext | None  # None: the driver makes it from `url`.
    socket_options: list[tuple[int, int, int]]


def invalid_url() -> ConfigurationError:
    return ConfigurationError(
        "The PostgreSQL URL is not valid. Its form is postgresql://user:password@host:5432/database, "
        "with special characters percent-encoded and an optional ?pool_size=N."
    )


def parse_url(url: str) -> Target:
    try:
        return _parse(url)
    except ValueError:  # Its text may quote a password.
        raise invalid_url() from None


def _parse(url: str) -> Target:
    address, _, query = url.partition("://")[2].partition("?")
    parts = urlsplit(f"postgresql://{address}")
    hosts = parts.netloc.rpartition("@")[2]
    # A stray "@" or "=" means a misplaced password, and errors would quote part of it.
    if url.count("@") > ("@" in parts.netloc) or "=" in hosts + parts.path:
        raise ValueError
    given = dict(parse_qsl(query))
    _translate_tls_options(given)
    options = {name: os.environ[variable] for name, variable in _VARIABLES.items() if os.environ.get(variable)} | given
    for name in _IGNORED:
        options.pop(name, None)
    if "," in hosts + options.get("host", "") and "PGTARGETSESSIONATTRS" not in os.environ:
        options.setdefault("target_session_attrs", "read-write")
    pool_size = int(options.pop("pool_size", options.pop("connection_limit", _DEFAULT_POOL_SIZE)))
    connect_seconds = int(options.pop("connect_timeout", _CONNECT_SECONDS))
    schema = options.pop("schema", None)
    if pool_size < 1 or (schema and ("\0" in schema or len(schema.encode()) > _LONGEST_NAME_BYTES)):
        raise ValueError
    cache_sizes = [options.pop(name, None) for name in ("statement_cache_size", "prepared_statement_cache_size")]
    is_pooled = options.pop("pgbouncer", "").lower() in _TRUE or "0" in cache_sizes
    tls, socket_options = _take_security(options), _take_socket_options(options)
    return Target(
        url=f"postgresql://{address}?{urlencode(options)}",
        name=f"postgresql://{hosts}{parts.path}" + (f"?schema={schema}" if schema else ""),
        pool_size=pool_size,
        connect_seconds=connect_seconds if connect_seconds > 0 else None,
        schema=schema and quoted(schema),
        is_pooled=is_pooled,
        tls=tls,
        socket_options=socket_options,
    )


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _translate_tls_options(options: dict[str, str]) -> None:
    """From other clients' spellings to libpq's."""
    if mode := options.pop("ssl", None):
        options.setdefault("sslmode", {"true": "verify-full", "false": "disable"}.get(mode.lower(), mode))
        if mode.lower() == "true" and options["sslmode"] == "verify-full":
            options.setdefault("sslrootcert", "system")
    if options.pop("requiressl", "0") != "0":
        options.setdefault("sslmode", "require")
    if (accepts := options.pop("sslaccept", None)) is not None:
        if "sslcert" in options and "sslkey" not in options:  # To Prisma it is the server's.
            options.setdefault("sslrootcert", options.pop("sslcert"))
        if accepts != "accept_invalid_certs":
            options["sslmode"] = "verify-full"
            options.setdefault("sslrootcert", "system")


def _take_security(options: dict[str, str]) -> ssl.SSLContext | None:
    for name, harmless in _UNSUPPORTED.items():
        if options.pop(name, None) not in (None, *harmless):
            raise ConfigurationError(
                f"The PostgreSQL option {name} asks for a protection that Chatkeep's driver lacks, so it has not "
                "connected. Remove it from the URL or the environment. sslmode=verify-full authenticates the server."
            )
    if options.pop("channel_binding", "prefer") not in ("prefer", "disable"):
        # asyncpg has no channel binding. A verified certificate keeps out the same man in the middle.
        if options.get("sslmode") == "disable":
            raise ConfigurationError("channel_binding=require needs TLS. Remove sslmode=disable.")
        _log.info("channel_binding=require is met with sslmode=verify-full")
        options["sslmode"] = "verify-full"
        options.setdefault("sslrootcert", "system")
    if options.get("sslrootcert") != "system":
        return None
    if options.setdefault("sslmode", "verify-full") != "verify-full":
        raise ConfigurationError("sslrootcert=system needs sslmode=verify-full, since anyone can get a certificate.")
    return _trusting_system(options)


def _trusting_system(options: dict[str, str]) -> ssl.SSLContext:
    """Given a context, asyncpg applies none of the URL's TLS options."""

    def option(name: str) -> str | None:
        return options.get(name) or os.environ.get("PG" + name.replace("_", "").upper())

    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])
    try:
        if certificate := option("sslcert"):
            context.load_cert_chain(certificate, option("sslkey"), options.get("sslpassword", ""))
        if revoked := option("sslcrl"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    except OSError as error:
        raise ConfigurationError(f"Cannot read the URL's sslcert, sslkey or sslcrl: {error.strerror}.") from error
    if option("ssl_min_protocol_version") == "TLSv1.3":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    return context


def _take_socket_options(options: dict[str, str]) -> list[tuple[int, int, int]]:
    """As in libpq, keepalives are on by default, 0 is the system's value, and what the system lacks has no effect."""
    taken = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(options.pop("keepalives", 1)))]
    for name, constant in _TCP_OPTIONS.items():
        if (value := int(options.pop(name, 0))) and hasattr(socket, constant):
            taken.append((socket.IPPROTO_TCP, getattr(socket, constant), value))
    return taken
