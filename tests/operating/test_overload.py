import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatkeep.model.callers import Owner
from chatkeep.model.errors import RateLimited
from chatkeep.server.auth import rate_limit
from tests.operating.sockets import begin_post, read_answer, wait_until
from tests.support.api import body, error
from tests.support.servers import Server, make_key


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small") / "db", "--max-requests", 1, "--rate-limit", 2) as server:
        yield server


def test_a_full_server_answers_503_and_recovers(small):
    client = small.as_user()
    with begin_post(small, b"{}") as held:
        response = client.get("/v1/sessions")
        assert error(response, 503)["code"] == "overloaded" and response.headers["retry-after"] == "1"
        assert body(client.get("/api/chat-sessions"), 503)["success"] is False
        assert client.get("/health").is_success
        held.sendall(b"{}")
        assert read_answer(held)[0] == 201
    assert client.get("/v1/sessions").is_success


def test_a_client_that_leaves_gives_up_its_place(small):
    begin_post(small, b"{}").close()
    wait_until(lambda: small.as_user().get("/v1/sessions").is_success)


def test_the_rate_limit_counts_each_user_across_their_credentials(small):
    own_key, through_service = small.client(make_key(small.store, "--user", "ann")), small.as_user("ann")
    assert own_key.get("/v1/me").is_success and through_service.get("/v1/me").is_success
    response = own_key.post("/v1/sessions")
    assert error(response, 429)["code"] == "rate_limited" and 1 <= int(response.headers["retry-after"]) <= 30
    assert small.as_user("bob").get("/v1/me").is_success


@given(st.integers(1, 50), st.lists(st.floats(0, 90), max_size=20))
def test_waiting_for_retry_after_is_always_enough_and_bursts_are_bounded(limit, pauses):
    now, limiter, owner = 1000.0, rate_limit.RateLimit(limit), Owner("default", "ann")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rate_limit, "time", type("Clock", (), {"monotonic": lambda: now}))
        for pause in pauses:
            now += pause
            with pytest.raises(RateLimited) as refusal:
                for _ in range(limit + 1):
                    limiter.admit(owner)
            now += refusal.value.retry_after_seconds + 0.001
            limiter.admit(owner)
