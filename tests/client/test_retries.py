import json
import socket

import pytest

from chatkeep import Chatkeep, errors
from tests.support.api import named, texts, user


@pytest.fixture
def alice(proxied, user_name):
    return proxied.user(user_name)


def refusal(status, code, retry_after="0"):
    body = {"error": {"code": code, "message": "Not now.", "param": None}}
    return status, {"retry-after": retry_after}, json.dumps(body).encode()


@pytest.mark.parametrize("fault", ["drop", 503, refusal(503, "overloaded")], ids=["lost", "lost-as-503", "refused"])
def test_every_write_takes_effect_once(proxy, alice, fault):
    def faulty(call, *args):
        proxy.faults.append(fault)
        before = len(proxy.requests)
        result = call(*args)
        assert len(proxy.requests) == before + 2
        return result

    chat = faulty(alice.create_session)
    entries = faulty(chat.append, user("a"), user("b"))
    metric = faulty(chat.add_metric, "score", {})
    fork = faulty(chat.fork)
    assert (faulty(chat.messages), chat.metrics(), len(alice.sessions())) == (entries, [metric], 2)
    faulty(chat.delete_message, entries[0]["id"])
    faulty(fork.delete)
    assert (texts(chat.messages()), len(alice.sessions())) == (["b"], 1)
    assert faulty(alice.erase)["status"] == "erased"


def test_a_delete_that_was_only_refused_still_reports_a_missing_message(proxy, chat):
    proxy.faults.append(refusal(429, "rate_limited"))
    with pytest.raises(errors.NotFound):
        chat.delete_message("none")


def test_a_retry_is_not_stale_because_of_its_own_first_attempt(proxy, chat):
    proxy.faults.append("drop")
    assert chat.append(named("a"), expected_head_id=None) == chat.messages()


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (refusal(507, "disk_full"), errors.DiskFull),
        (refusal(429, "rate_limited", "3600"), errors.RateLimited),
        ((200, {"content-type": "text/html"}, b"Sign in"), errors.ConfigurationError),
    ],
)
def test_what_waiting_would_not_cure_is_raised_at_once(proxy, alice, fault, kind):
    proxy.faults.append(fault)
    with pytest.raises(kind):
        alice.create_session()
    assert len(proxy.requests) == 1


def test_a_silent_server_is_tried_as_often_as_asked(proxy):
    proxy.faults.extend(["hold"] * 3)
    with (
        Chatkeep(proxy.url, key="k", timeout=0.3, retries=1) as keep,
        pytest.raises(errors.Unavailable, match="timed out"),
    ):
        keep.users()
    assert len(proxy.faults) == 1


def test_a_server_that_is_down_is_named_in_the_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with Chatkeep(url, key="k", retries=1) as keep, pytest.raises(errors.Unavailable, match=f"connect to {url}"):
            keep.users()
