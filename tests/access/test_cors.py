import pytest

from tests.support.servers import Server

LISTED = "https://app.test"


@pytest.fixture(scope="module")
def open_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("cors") / "db", "--cors-origin", f"https://first.test, {LISTED}/") as server:
        yield server


def allowed_origins(server, origin):
    """What a preflight, an answer and an error each allow."""
    asks = {"access-control-request-method": "PATCH", "access-control-request-headers": "authorization"}
    responses = [
        server.client(origin=origin).options("/v1/sessions/x", headers=asks),
        server.as_user().get("/v1/sessions", headers={"origin": origin}),
        server.client(origin=origin).get("/v1/sessions"),
    ]
    assert not any("access-control-allow-credentials" in response.headers for response in responses)
    return {response.headers.get("access-control-allow-origin") for response in responses}


def test_no_origin_is_allowed_by_default(server):
    assert allowed_origins(server, LISTED) == {None}


def test_a_listed_origin_is_allowed(open_server):
    assert allowed_origins(open_server, LISTED) == {LISTED}


@pytest.mark.parametrize("origin", ["http://app.test", f"{LISTED}.other.test", f"{LISTED}:8443", "null"])
def test_any_other_origin_is_not(open_server, origin):
    assert allowed_origins(open_server, origin) == {None}
