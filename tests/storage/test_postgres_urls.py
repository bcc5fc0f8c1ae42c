"""URLs as hosts and other clients give them."""

import contextlib
import datetime
import ipaddress
import os
import socket
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from langgraph.checkpoint.postgres import PostgresSaver

from chatkeep.model.errors import ConfigurationError, StoreError
from tests.support.postgres import run_sql, unprivileged
from tests.support.stores import ALICE, add_full_session, all_rows, on_store, problems, wait_until

NEON = "sslmode=require&channel_binding=require"


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.new_database()


def write_certificate(certificate_path, key_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Test")
    today, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate_path.write_bytes(certificate.public_bytes(pem))
    key_path.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    key_path.chmod(0o600)
    if account := unprivileged():
        os.chown(key_path, account["user"], account["group"])


@pytest.fixture(scope="module")
def tls(new_cluster):
    """A server's URL, and the file of its self-signed certificate."""
    with new_cluster() as cluster:
        write_certificate(certificate := cluster.folder / "data/server.crt", cluster.folder / "data/server.key")
        run_sql(cluster.url, "ALTER SYSTEM SET ssl = on")
        run_sql(cluster.url, "SELECT pg_reload_conf()")
        wait_until(lambda: run_sql(cluster.url, "SHOW ssl") == [("on",)])
        yield cluster.url, certificate


async def is_encrypted(db):
    return (await db.fetch("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))[0][0]


@pytest.mark.parametrize(
    "options",
    [
        "channel_binding=prefer&gssencmode=disable&connect_timeout=10&application_name=shop",
        "schema=public&connection_limit=2&pool_timeout=20&socket_timeout=5&pgbouncer=true",
        "sslmode=prefer&supa=base-pooler.x&connect_timeout=0",
        "ssl=disable&prepared_statement_cache_size=0&options=-c%20statement_timeout%3D9000",
    ],
)
@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg", "postgresql+psycopg"])
def test_other_clients_options_and_schemes_work(database, scheme, options):
    assert on_store(f"{urlsplit(database)._replace(scheme=scheme).geturl()}?{options}", problems) == []


def test_keepalives_reach_the_socket(database):
    async def keepalives(db):
        async with db.reading() as tx:
            channel = tx.connection._transport.get_extra_info("socket")
            return [
                channel.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE),
                channel.getsockopt(6, socket.TCP_KEEPINTVL),
            ]

    assert on_store(f"{database}?keepalives=1&keepalives_idle=30&keepalives_interval=7", keepalives) == [1, 7]
    assert on_store(f"{database}?keepalives=0", keepalives)[0] == 0


def test_connect_timeout_ends_a_wait_for_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StoreError, match="no answer"):
        on_store(f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/chat?connect_timeout=1", problems)


@pytest.mark.parametrize(
    "option", ["gssencmode=require", "require_auth=scram-sha-256", "sslcertmode=require", "sslidentity=me.p12"]
)
def test_security_that_the_driver_lacks_is_refused_by_name(database, option):
    with pytest.raises(ConfigurationError, match=option.partition("=")[0]):
        on_store(f"{database}?{option}", problems)


def test_the_environment_counts_as_the_url_does(database, tls, monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(StoreError, match="Cannot trust"):
        on_store(tls[0], problems)
    monkeypatch.setenv("PGGSSENCMODE", "require")
    with pytest.raises(ConfigurationError, match="gssencmode"):
        on_store(database, problems)


@pytest.mark.parametrize("options", [NEON, "sslrootcert=system", "sslmode=require&sslaccept=strict", "ssl=true"])
def test_these_need_a_certificate_that_the_system_trusts_for_that_host(tls, database, monkeypatch, options):
    url, certificate = tls
    with pytest.raises(StoreError, match="Cannot trust"):
        on_store(f"{url}?{options}", is_encrypted)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert on_store(f"{url}?{options}", is_encrypted)
    with pytest.raises(StoreError, match="Cannot trust"):
        on_store(f"{url.replace('127.0.0.1', 'localhost')}?{options}", is_encrypted)
    with pytest.raises(StoreError):  # That server has no such certificate.
        on_store(f"{database}?{options}", is_encrypted)


def test_channel_binding_takes_a_private_authority_and_never_plain_text(tls):
    url, certificate = tls
    assert on_store(f"{url}?{NEON}&sslrootcert={certificate}", is_encrypted)
    for options in ("channel_binding=require&sslmode=disable", "sslrootcert=system&sslmode=require"):
        with pytest.raises(ConfigurationError, match="sslmode"):
            on_store(f"{url}?{options}", is_encrypted)


@pytest.mark.parametrize("is_pooled", [False, True])
def test_beside_postgres_savers_tables_the_error_gives_the_one_step(postgres, pooled, is_pooled):
    direct = postgres.new_database()
    with PostgresSaver.from_conn_string(direct) as theirs:
        theirs.setup()
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"
    before = run_sql(direct, tables)
    with pooled(direct, 2) if is_pooled else contextlib.nullcontext(direct) as url:
        with pytest.raises(StoreError, match=r"Add schema=chatkeep to the URL"):
            on_store(url, all_rows)
        for schema in ("chatkeep", "Odd%20%22name%22%3B"):
            on_store(f"{url}?schema={schema}", add_full_session, ALICE, "chat")
            assert on_store(f"{url}?schema={schema}", problems) == []
    assert run_sql(direct, tables) == before
    assert run_sql(direct, "SELECT count(*) FROM chatkeep.sessions") == [(1,)]


def test_a_hosts_role_for_visitors_cannot_read_the_tables(new_cluster):
    with new_cluster() as cluster:
        run_sql(cluster.url, "CREATE ROLE anon")
        run_sql(cluster.url, "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon")
        run_sql(cluster.url, "CREATE TABLE theirs ()")
        on_store(cluster.url, all_rows)
        readable = "SELECT DISTINCT table_name::text FROM information_schema.table_privileges WHERE grantee = 'anon'"
        assert run_sql(cluster.url, readable) == [("theirs",)]
