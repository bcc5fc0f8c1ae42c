import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from hypothesis import given, settings
from hypothesis import strategies as st
from jwt.utils import base64url_encode

from chatkeep import create_app
from chatkeep.model.errors import ConfigurationError
from chatkeep.server.auth import jwts
from chatkeep.server.settings import JwtSettings
from tests.support.api import body, create, error
from tests.support.servers import Server

SECRET = "s" * 64
ISSUER = "https://issuer.test"
OPTIONS = ("--jwt-issuer", ISSUER, "--jwt-audience", "chatkeep")
KEYS = {
    "rsa": ("RS256", rsa.generate_private_key(65537, 2048)),
    "ec": ("ES256", ec.generate_private_key(ec.SECP256R1())),
    "next": ("ES256", ec.generate_private_key(ec.SECP256R1())),
}


def token(key=SECRET, algorithm="HS256", headers=None, **changes):
    claims = {"iss": ISSUER, "aud": "chatkeep", "sub": "ann", "exp": time.time() + 3600} | changes
    payload = json.dumps({name: value for name, value in claims.items() if value is not None})
    return jwt.api_jws.encode(payload.encode(), key, algorithm, headers)


def provider_token(name, kid=None, **changes):
    algorithm, key = KEYS[name]
    return token(key, algorithm, {"kid": kid or name}, **changes)


def with_header(header):
    return base64url_encode(header.encode()).decode() + "." + provider_token("rsa").partition(".")[2]


class Provider(HTTPServer):
    """An identity provider's JWKS endpoint."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _JwksHandler)
        self.url, self.fetches = f"http://127.0.0.1:{self.server_port}/jwks", 0
        self.publish("rsa", "ec")

    def publish(self, *names):
        keys = [
            jwt.get_algorithm_by_name(KEYS[name][0]).to_jwk(KEYS[name][1].public_key(), as_dict=True) | {"kid": name}
            for name in names
        ]
        self.answer = (200, json.dumps({"keys": keys}).encode())


class _JwksHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.server.user_agent = self.headers["user-agent"]
        self.send_response(self.server.answer[0])
        self.end_headers()
        self.wfile.write(self.server.answer[1])

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def running_provider():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.05,)).start()
        yield provider
        provider.shutdown()


@pytest.fixture
def provider(running_provider):
    yield running_provider
    running_provider.publish("rsa", "ec")


@pytest.fixture(scope="module")
def by_secret(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("jwt") / "db", *OPTIONS, env={"CHATKEEP_JWT_SECRET": SECRET}) as server:
        yield server


@pytest.fixture(scope="module")
def by_jwks(tmp_path_factory, running_provider):
    with Server(tmp_path_factory.mktemp("jwt") / "db", *OPTIONS, "--jwt-jwks-url", running_provider.url) as server:
        yield server


@pytest.fixture
async def new_app(tmp_path):
    """Call with JWT settings, for a function that signs in to an app that has fetched no keys yet."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**fields):
            app = create_app(tmp_path / "db", jwt=JwtSettings(**{"issuer": ISSUER, "audience": "chatkeep"} | fields))
            await stack.enter_async_context(app.lifespan())
            client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
            await stack.enter_async_context(client)
            return lambda token, **more: client.get("/v1/me", headers={"authorization": f"Bearer {token}", **more})

        yield start


def me(server, credential, **headers):
    return server.client(**headers).get("/v1/me", headers={"authorization": b"Bearer " + credential.encode("latin-1")})


def test_a_jwt_is_the_same_user_that_a_service_key_names(by_secret):
    create(by_secret.as_user("ann"), "hers")
    assert by_secret.client(token()).get("/v1/sessions/hers").is_success
    error(by_secret.client(token(sub="bob")).get("/v1/sessions/hers"), 404)
    error(me(by_secret, token(sub="bob"), x_on_behalf_of="ann"), 403)
    error(me(by_secret, token(), x_app_id="shop"), 403)
    error(by_secret.client(token()).post("/v1/tokens"), 403)


def test_a_server_without_jwt_settings_accepts_none(server):
    error(me(server, token()), 401)


@pytest.mark.parametrize(
    "changes",
    [
        *({claim: None} for claim in ("iss", "aud", "exp", "sub")),
        {"iss": ISSUER[:-1]},
        {"iss": [ISSUER]},
        {"aud": "another"},
        {"aud": []},
        {"aud": "another", "azp": "chatkeep"},
        {"aud": None, "azp": "another", "client_id": "chatkeep"},
        {"aud": None, "client_id": "another"},
        {"aud": None, "azp": {}},
        *({"exp": value} for value in (1, "soon", float("nan"), float("inf"), [], 10**400)),
        {"nbf": 2**40},
        *({"sub": value} for value in ("", " ann", "a\0b", "\ud800", "a" * 257, True, ["ann"], {})),
        {"key": "t" * 64},
        {"algorithm": "HS512"},
        {"algorithm": "none", "key": None},
    ],
    ids=lambda changes: ascii(changes)[:30],
)
def test_a_token_that_breaks_a_rule_is_401(by_secret, changes):
    assert "refused" in error(me(by_secret, token(**changes)), 401)["message"]


@pytest.mark.anyio
async def test_without_aud_the_party_that_the_token_was_issued_to_is_checked(new_app):
    sign_in = await new_app(secret=SECRET, audience=["https://shop.test", "3n4b5urk"])
    for claims in ({"azp": "https://shop.test"}, {"client_id": "3n4b5urk", "token_use": "access"}):
        assert body(await sign_in(token(aud=None, **claims)))["user"] == "ann"
    assert '"azp"' in error(await sign_in(token(aud=None, azp="https://other.test")), 401)["message"]


@pytest.mark.anyio
async def test_the_provider_is_told_who_asks_and_its_refusal_is_logged(new_app, provider, caplog):
    provider.answer = (403, b"")
    sign_in = await new_app(jwks_url=provider.url)
    error(await sign_in(provider_token("rsa")), 503)
    assert provider.user_agent.startswith("chatkeep/")
    assert [record.fields["status"] for record in caplog.records if "JWKS" in record.message] == [403]


def test_clock_skew_is_allowed_at_the_start_of_a_token_and_not_at_its_end(by_secret):
    assert me(by_secret, token(iat=time.time() + 10, nbf=time.time() + 10, aud=["x", "chatkeep"])).is_success
    assert "expired" in error(me(by_secret, token(exp=time.time() - 1)), 401)["message"]


@pytest.mark.parametrize(
    ("claims", "scopes"),
    [
        ({}, "read chat rename delete feedback"),
        ({"scope": "openid append erase"}, "read chat rename delete feedback"),
        ({"scope": "openid chatkeep:read chatkeep:append"}, "read append"),
        ({"scp": ["chatkeep:read", 7, "chatkeep:erase"]}, "read erase"),
        ({"scope": "chatkeep:read chatkeep:unknown"}, "read"),
        ({"scope": "openid https://api.example/chatkeep:read"}, "read"),
        ({"scope": "chatkeep/read https://api.example/chatkeep/private"}, "read private"),
        ({"scope": "openid", "scp": "api://1234/Chatkeep.Read"}, "read"),
        ({"scope": "notchatkeep:append"}, "read chat rename delete feedback"),
    ],
)
def test_only_scopes_with_our_prefix_count(by_secret, claims, scopes):
    assert body(me(by_secret, token(**claims)))["scopes"] == scopes.split()


@pytest.mark.anyio
async def test_the_claims_for_user_and_app_can_be_chosen(new_app):
    sign_in = await new_app(secret=SECRET, user_claim="uid", app_claim="tenant")
    found = body(await sign_in(token(uid=42, tenant="shop")))
    assert (found["user"], found["app"], found["credential"]) == ("42", "shop", "jwt")
    assert body(await sign_in(token(uid=42, tenant=["shop", "help"]), **{"x-app-id": "help"}))["app"] == "help"
    assert body(await sign_in(token(uid=42, tenant=["shop", "shop"])))["app"] == "shop"
    for claims in ({"uid": 42}, {"uid": 42, "tenant": []}, {"tenant": "shop"}):
        error(await sign_in(token(**claims)), 401)


@pytest.mark.parametrize("name", ["rsa", "ec"])
def test_a_key_of_the_provider_signs_in(by_jwks, name):
    assert body(me(by_jwks, provider_token(name)))["user"] == "ann"


ODD_TOKENS = {
    "another's signature": lambda: provider_token("next", "ec"),
    "an EC signature for an RSA key": lambda: provider_token("ec", "rsa"),
    "an RSA signature for an EC key": lambda: provider_token("rsa", "ec"),
    "an algorithm that is not pinned": lambda: token(KEYS["rsa"][1], "PS256", {"kid": "rsa"}),
    "a shared secret": lambda: token(headers={"kid": "rsa"}),
    "no key id": lambda: with_header('{"alg":"RS256"}'),
    "a list as key id": lambda: with_header('{"alg":"RS256","kid":[]}'),
    "half a character as key id": lambda: with_header(r'{"alg":"RS256","kid":"\ud800"}'),
    "half a character as extension": lambda: with_header(r'{"alg":"RS256","kid":"rsa","crit":["\ud800"]}'),
    "an object as algorithm": lambda: with_header('{"alg":{},"kid":"rsa"}'),
    "a deep header": lambda: with_header("[" * 20_000),
    "a huge number": lambda: with_header('{"alg":%s}' % ("9" * 5000)),
    "bytes that are not UTF-8": lambda: "\xff.\xfe.\xfd",
}


@pytest.mark.parametrize("case", ODD_TOKENS)
def test_an_odd_token_is_401(by_jwks, case):
    error(me(by_jwks, ODD_TOKENS[case]()), 401)


_VALUES = st.recursive(st.none() | st.booleans() | st.floats() | st.text(st.characters(), max_size=4), st.lists)


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64", "typ"]), _VALUES))
def test_any_changed_header_is_401(by_jwks, changes):
    error(me(by_jwks, with_header(json.dumps({"alg": "RS256", "kid": "rsa"} | changes))), 401)


@pytest.mark.anyio
async def test_a_rotated_key_is_fetched_and_the_old_one_dropped(new_app, provider, monkeypatch):
    monkeypatch.setattr(jwts, "_REFETCH_SECONDS", 0)
    sign_in = await new_app(jwks_url=provider.url)
    body(await sign_in(provider_token("ec")))
    provider.publish("next")
    body(await sign_in(provider_token("next")))
    error(await sign_in(provider_token("ec")), 401)


@pytest.mark.anyio
async def test_unknown_key_ids_do_not_each_reach_the_provider(new_app, provider, monkeypatch):
    monkeypatch.setattr(jwts, "_REFETCH_SECONDS", 600)
    sign_in, before = await new_app(jwks_url=provider.url), provider.fetches
    for number in range(5):
        error(await sign_in(provider_token("ec", f"unknown-{number}")), 401)
    assert provider.fetches == before + 1


OUTAGES = pytest.mark.parametrize("answer", [(500, b""), (200, b"<html>"), (200, b'{"keys":[]}'), (200, b"[]")])


@OUTAGES
@pytest.mark.anyio
async def test_a_provider_that_is_down_gives_503_until_it_is_back(new_app, provider, answer, monkeypatch):
    monkeypatch.setattr(jwts, "_REFETCH_SECONDS", 0)
    provider.answer = answer
    sign_in = await new_app(jwks_url=provider.url)
    response = await sign_in(provider_token("ec"))
    assert error(response, 503)["code"] == "unavailable" and "retry-after" in response.headers
    provider.publish("ec")
    body(await sign_in(provider_token("ec")))


@OUTAGES
@pytest.mark.anyio
async def test_in_an_outage_known_keys_work_and_new_ones_wait(new_app, provider, answer, monkeypatch):
    monkeypatch.setattr(jwts, "_REFETCH_SECONDS", 0)
    sign_in = await new_app(jwks_url=provider.url)
    body(await sign_in(provider_token("ec")))
    monkeypatch.setattr(jwts, "_REFETCH_SECONDS", 600)
    provider.answer, before = answer, provider.fetches
    for _ in range(3):
        error(await sign_in(provider_token("next")), 503)
        body(await sign_in(provider_token("rsa")))
    assert provider.fetches == before + 1


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"secret": None}, "--jwt-secret"),
        ({"jwks_url": "http://127.0.0.1/"}, "not both"),
        ({"issuer": ""}, "--jwt-issuer"),
        ({"audience": ""}, "--jwt-audience"),
        ({"secret": "short"}, "32 bytes"),
        ({"secret": "s" * 40, "algorithms": ["HS512"]}, "64 bytes"),
        ({"algorithms": ["none"]}, "--jwt-algorithm"),
        ({"algorithms": ["RS256"]}, "--jwt-algorithm"),
        ({"secret": None, "jwks_url": "http://127.0.0.1/", "algorithms": ["HS256"]}, "--jwt-algorithm"),
        *(({"secret": None, "jwks_url": url}, "--jwt-jwks-url") for url in ("keys.json", "https://", "http://[")),
        ({"app": " shop"}, "--jwt-app"),
    ],
)
def test_bad_settings_are_refused(changes, named):
    with pytest.raises(ConfigurationError, match=named):
        JwtSettings(**{"issuer": ISSUER, "audience": "chatkeep", "secret": SECRET} | changes)
