import asyncio
import json
import socket

import pytest

from chatkeep import Chatkeep, errors
from chatkeep.langgraph import ChatkeepSaver
from tests.checkpointer.graphs import chain, on, talk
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


MEANWHILE = {
    "delete": (lambda alice, chat: chat.delete(), lambda alice, chat: alice.session(chat.id).append(user("new"))),
    "clear": (lambda alice, chat: chat.clear(), lambda alice, chat: chat.append(user("new"))),
    "erase": (lambda alice, chat: alice.erase(), lambda alice, chat: alice.session(chat.id).append(user("new"))),
    "replace": (lambda alice, chat: chat.extend([], replace=True), lambda alice, chat: chat.append(user("new"))),
    "rename": (lambda alice, chat: chat.update(title="old"), lambda alice, chat: chat.update(title="new")),
    "diagram": (lambda alice, chat: chat.set_diagram("a", "old"), lambda alice, chat: chat.set_diagram("a", "new")),
    "summary": (
        lambda alice, chat: chat.set_summary("old", through_id="a"),
        lambda alice, chat: chat.set_summary("new", through_id="a"),
    ),
    "delete summary": (
        lambda alice, chat: chat.delete_summary(),
        lambda alice, chat: chat.set_summary("new", through_id="a"),
    ),
    "prune": (
        lambda alice, chat: ChatkeepSaver(alice, alice.info()["user"]).prune([chat.id], strategy="delete"),
        lambda alice, chat: talk(chain(ChatkeepSaver(alice, alice.info()["user"])), "new", config=on(chat.id)),
    ),
}


@pytest.mark.parametrize("keep_options", ["postgres", "http"], indirect=True, scope="session")
@pytest.mark.parametrize("case", MEANWHILE)
def test_a_repeat_leaves_alone_what_was_written_since_the_first_attempt(keep, user_name, monkeypatch, tmp_path, case):
    def exported():
        alice.export(tmp_path / "export")
        return (tmp_path / "export").read_text()

    async def lose_first_answer(transport, request):
        answer = await send(transport, request)
        if request.endpoint.method != "GET" and not expected:
            expected.append(None)
            await asyncio.to_thread(meanwhile, alice, chat)
            expected[0] = await asyncio.to_thread(exported)
            raise errors.Unavailable("lost", None, 0)
        return answer

    repeated, meanwhile = MEANWHILE[case]
    alice, expected = keep.user(user_name), []
    chat = alice.create_session(messages=named("a"))
    kind = type(keep.connection.wait_for(keep.connection.transport()))
    send = kind.send
    monkeypatch.setattr(kind, "send", lose_first_answer)
    repeated(alice, chat)
    assert "new" in expected[0] and exported() == expected[0]
