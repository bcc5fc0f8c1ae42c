"""Bad input raises the same class with the same `param`, embedded on both databases and over HTTP."""

import functools
import traceback
from datetime import datetime

import pytest

from chatkeep import Chatkeep
from chatkeep import errors as e
from tests.support.api import entry, named, user

NAIVE = datetime(2026, 5, 6)  # noqa: DTZ001
CYCLE = {}
CYCLE["self"] = CYCLE


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), [])


def holding(value):
    return {**user("Hi"), "extra": value}


CHAT_CALLS = [
    (lambda c: c.append(holding(float("nan"))), e.MalformedJSON, None),
    (lambda c: c.append(holding(CYCLE)), e.MalformedJSON, None),
    (lambda c: c.append(holding(b"bytes")), e.WrongType, None),
    (lambda c: c.append(holding(nested(200))), e.LimitExceeded, None),
    (lambda c: c.append(holding(nested(20_000))), e.LimitExceeded, None),
    (lambda c: c.append("Hi"), e.WrongType, "messages[0]"),
    (lambda c: c.append(None), e.WrongType, "messages[0]"),
    (lambda c: c.append(), e.InvalidRequest, "messages"),
    (lambda c: c.append(user("Hi"), {"content": "Hi"}), e.MissingField, "messages[1].role"),
    (lambda c: c.append([user("Hi")] * 1001), e.LimitExceeded, "messages"),
    (lambda c: c.append(user("x" * 2**24)), e.TooLarge, "messages[0]"),
    (lambda c: c.append(user("x" * 40 * 2**20)), e.TooLarge, None),
    (lambda c: c.append(entry(user("Hi"), created_at=NAIVE)), e.InvalidRequest, "messages[0].created_at"),
    (lambda c: c.append(user("Hi"), expected_head_id=None), e.StaleHead, "expected_head_id"),
    (lambda c: c.append(user("Hi"), parent_id="none"), e.NotFound, "parent_id"),
    (lambda c: c.append(user("Hi"), idempotency_key="used"), e.IdempotencyConflict, "Idempotency-Key"),
    (lambda c: c.append(user("Hi"), idempotency_key=5), e.WrongType, "Idempotency-Key"),
    (lambda c: c.append(user("Hi"), idempotency_key="a\nb"), e.InvalidRequest, "Idempotency-Key"),
    (lambda c: c.messages(limit=-1), e.InvalidRequest, "limit"),
    (lambda c: c.messages(latest=-1), e.InvalidRequest, "latest"),
    (lambda c: c.messages(limit="5"), e.WrongType, "limit"),
    (lambda c: c.messages(latest=2.5), e.WrongType, "latest"),
    (lambda c: c.messages(limit=1, latest=1), e.InvalidRequest, "limit"),
    (lambda c: c.messages(branches="some"), e.InvalidRequest, "branches"),
    (lambda c: c.delete_message("none"), e.NotFound, "message_id"),
    (lambda c: c.delete_message(".."), e.InvalidRequest, "message_id"),
    (lambda c: c.update(title=" "), e.BadRequest, "title"),
    (lambda c: c.update(pinned="yes"), e.WrongType, "pinned"),
    (lambda c: c.update(metadata={"a": "\0"}), e.InvalidRequest, "metadata"),
    (lambda c: c.fork(id="trip"), e.Conflict, "id"),
    (lambda c: c.add_metric("score", [1]), e.WrongType, "data"),
    (lambda c: c.set_diagram("", "x"), e.InvalidRequest, "format"),
    (lambda c: c.diagram(), e.NotFound, None),
]
USER_CALLS = [
    (lambda u: u.session("none", create=False), e.SessionNotFound, "session_id"),
    (lambda u: u.session(""), e.InvalidRequest, "session_id"),
    (lambda u: u.session("\ud83d"), e.InvalidRequest, "session_id"),
    (lambda u: u.session(7), e.WrongType, "session_id"),
    (lambda u: u.session("x" * 257), e.LimitExceeded, "session_id"),
    (lambda u: u.create_session("trip"), e.Conflict, "id"),
    (lambda u: u.create_session(created_at=NAIVE), e.InvalidRequest, "created_at"),
    (lambda u: u.sessions(created_after=NAIVE), e.InvalidRequest, "created_after"),
    (lambda u: u.sessions(project=["a"]), e.WrongType, "project"),
    (lambda u: u.sessions(project="x" * 100_000), e.LimitExceeded, "project"),
    (lambda u: u.sessions(metadata={"a": None}), e.WrongType, "metadata"),
    (lambda u: u.token(expires_in=-1), e.InvalidRequest, "expires_in"),
]
KEEP_CALLS = [
    (lambda k: k.user().sessions(), e.BadRequest, "X-On-Behalf-Of"),
    (lambda k: k.user(""), e.InvalidRequest, "user"),
    (lambda k: k.user(" a"), e.InvalidRequest, "user"),
    (lambda k: k.user(7), e.WrongType, "user"),
    (lambda k: k.users(app=""), e.InvalidRequest, "app"),
]


def test_bad_calls_are_refused_alike_and_store_nothing(keep, alice, chat):
    chat.append(named("a"), idempotency_key="used")
    before = alice.sessions(), chat.messages(branches="all"), chat.metrics()
    for subject, calls in ((chat, CHAT_CALLS), (alice, USER_CALLS), (keep, KEEP_CALLS)):
        for call, kind, param in calls:
            with pytest.raises(e.ChatkeepError) as refused:
                call(subject)
            assert (type(refused.value), refused.value.param) == (kind, param), f"line {call.__code__.co_firstlineno}"
    assert (alice.sessions(), chat.messages(branches="all"), chat.metrics()) == before


def test_a_deleted_session_is_not_brought_back(chat):
    chat.delete()
    for call in (lambda: chat.append(user("late")), chat.messages, chat.info, chat.fork, chat.delete, chat.metrics):
        with pytest.raises(e.SessionNotFound):
            call()


SECRET = "hunter2"


@pytest.mark.parametrize(
    ("location", "key", "kind"),
    [
        ("{url}", SECRET, e.Unauthenticated),
        ("{url}", f"{SECRET}\n{SECRET}", e.ConfigurationError),
        ("{url}", "", e.ConfigurationError),
        (f"{{url}}/?key={SECRET}", SECRET, e.ConfigurationError),
        (f"http://me:{SECRET}@127.0.0.1:{{port}}", SECRET, e.ConfigurationError),
        (f"http://127.0.0.1:{SECRET}", SECRET, e.ConfigurationError),
        ("http://", SECRET, e.ConfigurationError),
        ("{file}", SECRET, e.ConfigurationError),
        (f"postgresql://me:{SECRET}@127.0.0.1:{SECRET}/db", None, e.ConfigurationError),
    ],
)
def test_a_bad_location_or_key_is_refused_without_showing_secrets(
    http_server, sqlite_store, monkeypatch, location, key, kind
):
    monkeypatch.setenv("CHATKEEP_KEY", http_server.service_key)
    location = location.format(url=http_server.url, port=http_server.port, file=sqlite_store)
    with pytest.raises(kind) as refused, Chatkeep(location, key=key) as keep:
        keep.user("alice").sessions()
    assert SECRET not in "".join(traceback.format_exception(refused.value))


def test_no_repr_shows_the_key_or_the_location(keep_options, keep, alice, chat):
    shown = repr([keep, alice, chat, vars(keep), vars(keep.connection)])
    assert not any(value in shown for value in keep_options.values())
