"""What lies between the client and its server: TLS, proxies, redirects and stalls."""

import datetime
import gc
import ipaddress
import socket
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from chatkeep import Chatkeep, errors
from tests.client.proxy import Proxy
from tests.client.test_programs import finish, start
from tests.support.api import texts, user


def write_certificate(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "loopback")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)


def test_a_certificate_has_to_be_trusted(http_server, user_name, tmp_path):
    write_certificate(certificate := tmp_path / "server.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    front = Proxy(http_server.port)
    front.socket = context.wrap_socket(front.socket, server_side=True)
    options = {"location": front.url.replace("http", "https"), "key": http_server.service_key, "retries": 0}
    with front:
        with Chatkeep(**options) as keep, pytest.raises(errors.Unavailable, match="certificate is not trusted"):
            keep.users()
        assert front.requests == []
        trusting = start("print(say('Hi')[0]['seq'])", options, user_name, SSL_CERT_FILE=str(certificate))
        assert finish(trusting) == "1\n"


@pytest.mark.parametrize(("exempt", "is_used"), [("", True), ("127.0.0.1", False)])
def test_the_environment_chooses_a_proxy(http_server, proxy, monkeypatch, user_name, exempt, is_used):
    monkeypatch.setenv("http_proxy", proxy.url.removeprefix("http://"))
    monkeypatch.setenv("no_proxy", exempt)
    with Chatkeep(http_server.url, key=http_server.service_key) as keep:
        assert keep.user(user_name).sessions() == []
    assert [path.startswith(http_server.url) for _, path in proxy.requests] == [True] * is_used


def test_a_redirect_is_not_followed(proxy, proxied):
    proxy.faults.append((307, {"location": "/v1/users"}, b""))
    with pytest.raises(errors.ConfigurationError, match="answered 307"):
        proxied.users()
    assert len(proxy.requests) == 1


def test_an_answer_that_is_cut_short_is_asked_for_again(proxy, proxied, user_name):
    chat = proxied.user(user_name).session("trip")
    chat.append(user("Hi"))
    proxy.faults.append("cut")
    assert (texts(chat.messages()), len(proxy.faults)) == (["Hi"], 0)


def test_a_server_that_stops_reading_a_body_times_out(monkeypatch):
    monkeypatch.setattr("chatkeep.outbound._SLOWEST_UPLOAD_BYTES_A_SECOND", 10**9)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with Chatkeep(url, key="k", timeout=0.3, retries=0) as keep, pytest.raises(errors.Unavailable, match="timed"):
            keep.user("ada").create_session(messages=[user("x" * 15_000_000)])
    gc.collect()  # A socket that was left open warns here.
