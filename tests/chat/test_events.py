"""Following a session over SSE."""

import contextlib
import random

import pytest

from chatkeep.api import events as events_api
from chatkeep.api.endpoints import RequestContext
from chatkeep.chat.live import Live
from chatkeep.chat.settings import ChatSettings
from chatkeep.model.callers import ALL_SCOPES, Grant, Owner
from chatkeep.model.replies import EventQuery
from tests.chat.support import Reply, ask, call_delta, caught_up, following
from tests.support.api import append, body, create, entries, error, named, session, user
from tests.support.model import Stall
from tests.support.servers import cli, make_key
from tests.support.stores import opened

EVENTS = "/v1/sessions/s/events"


@pytest.fixture(autouse=True)
def _session(api):
    create(api, "s", messages=named("a"))


def digest(events):
    """What a reader ends up with: the entries that it saw start and end, and the texts that it joined."""
    seen, texts = [], {}
    for _, name, data in events:
        if name != "chunk":
            seen.append((name, data["id"]))
            continue
        pieces = [("content", data["delta"].get("content", ""))]
        for call in data["delta"].get("tool_calls", ()):
            pieces += [((call["index"], key), text) for key, text in call.get("function", {}).items()]
            pieces.append(((call["index"], "id"), call.get("id", "")))
        for key, text in pieces:
            texts[key] = texts.get(key, "") + text
    return seen, texts


def test_a_reader_on_another_node_sees_a_turn_live_but_not_its_reasoning(api, elsewhere, model):
    model.will({"reasoning": "zq"}, "Hel", stall := Stall(), "lo")
    with following(elsewhere) as events:
        assert next(events).name == "open"
        with api.stream("POST", "/agent/p/chat", json={"message": "Hi", "session_id": "s"}):
            question, reply, first = next(events), next(events), next(events)
        stall.released.set()
        second, end = next(events), next(events)
    assert (question.data["message"], reply.data["status"]) == (user("Hi"), "streaming")
    assert [first.data["delta"], second.data["delta"]] == [{"content": "Hel"}, {"content": "lo"}]
    assert (end.name, end.data) == ("end", entries(api, "s")[-1])


@pytest.mark.parametrize("seed", range(3))
def test_resuming_from_any_event_misses_and_repeats_nothing_before_or_after_the_end(api, seed):
    rng, reply = random.Random(seed), Reply(api)
    reply.write(call_delta(0, "", "c0", "f"), call_delta(1, "", "c1", "g"))
    for step in range(6):
        reply.write(*(rng.choice(["é", "😀\u2028", call_delta(0, "x"), call_delta(1, "y", "c1")]) for _ in range(3)))
        if step == 3:
            append(api, "s", *named("b"))
    early = caught_up(api, after=0)

    def every_resumption_gives(expected):
        for at, event in enumerate(early):
            assert digest(early[: at + 1] + caught_up(api, event.id)) == expected

    every_resumption_gives(digest(early))
    reply.write("!", call_delta(2, "z", "c2", "h"))
    body(reply.finish())
    message = entries(api, "s")[1]["message"]
    texts = {"content": message["content"]}
    for index, call in enumerate(message["tool_calls"]):
        texts |= {(index, key): text for key, text in (call["function"] | {"id": call["id"]}).items()}
    assert digest(early)[0] == [("message", "a"), ("message", reply.id), ("message", "b")]
    del early[0]  # A reader who comes this late gets the reply as one finished message.
    for at, event in enumerate(early):
        seen, joined = digest(early[: at + 1] + caught_up(api, event.id))
        assert (sorted(seen), joined) == (sorted([("message", reply.id), ("message", "b"), ("end", reply.id)]), texts)


def test_a_long_backlog_arrives_whole_and_without_deleted_messages(api):
    names = [str(number) for number in range(250)]
    append(api, "s", *named(*names))
    body(api.delete("/v1/sessions/s/messages/249"))
    assert [event.data["id"] for event in caught_up(api, after=1)] == names[:-1]
    reply = Reply(api)
    for letter in "xyz":
        reply.write(letter * 40_000)
    assert digest(caught_up(api))[1] == {"content": "x" * 40_000 + "y" * 40_000 + "z" * 40_000}


def test_a_reader_is_told_when_the_reply_it_follows_is_deleted(api):
    reply = Reply(api).write("Hel")
    last = caught_up(api)[-1]
    body(api.delete(f"/v1/sessions/s/messages/{reply.id}"))
    assert [event[1:] for event in caught_up(api, last.id)] == [("deleted", {"message_id": reply.id})]


def test_deleting_the_session_ends_the_stream_and_its_ids_do_not_fit_a_namesake(api, elsewhere):
    with following(elsewhere) as events:
        first = next(events)
        body(api.delete("/v1/sessions/s"))
        create(api, "s", messages=named("new"))
        assert [event.data["error"]["code"] for event in events] == ["session_not_found"]
    error(api.get(EVENTS, headers={"last-event-id": first.id}), 410)


@pytest.mark.parametrize("rest", ["", ".x", ".9", ".1.1", ".1.2.0", ".1" * 700])
def test_a_made_up_event_id_is_refused(api, rest):
    error(api.get(EVENTS, headers={"last-event-id": f"{session(api, 's')['number']}{rest}"}), 422)


def test_revoking_a_key_ends_its_tokens_streams_and_so_does_expiry(server, api):
    service = make_key(server.store, "--service")
    minter = server.client(service, x_on_behalf_of=api.headers["x-on-behalf-of"])
    lasting = body(minter.post("/v1/tokens"), 201)["token"]
    brief = body(api.post("/v1/tokens", json={"expires_in": 2}), 201)["token"]
    with following(server.client(brief)) as expiring, following(server.client(lasting)) as revoked:
        cli("keys", "revoke", service, "--db", server.store)
        assert "revoked" in list(revoked)[-1].data["error"]["message"]
        assert "expired" in list(expiring)[-1].data["error"]["message"]


def test_streams_have_a_cap_of_their_own_and_leave_room_for_requests(elsewhere):
    with contextlib.ExitStack() as streams:
        for _ in range(3):
            streams.enter_context(following(elsewhere))
        assert error(elsewhere.get(EVENTS), 503)["code"] == "overloaded"
        body(ask(elsewhere, user("Hi")))


@pytest.mark.anyio
async def test_a_stream_reads_a_backlog_a_little_at_a_time_and_then_sends_heartbeats(server, api, monkeypatch):
    append(api, "s", *[user("x" * 10_000)] * 100)
    monkeypatch.setattr(events_api, "HEARTBEAT_SECONDS", 0.01)
    owner, grant = Owner("default", api.headers["x-on-behalf-of"]), Grant("jwt", None, (), ALL_SCOPES, None)
    async with opened(server.store) as db:
        live = Live(db, ChatSettings())
        call = RequestContext(db, owner, grant, "", None, None, live, {}.get)
        stream, sizes = await events_api.follow_session(call, "s", EventQuery(after=1)), []
        while not (sent := await anext(stream.rest)).startswith(b":"):
            sizes.append(len(sent))
        await stream.rest.aclose()
        await live.close(0)
    assert max(sizes) < 70_000 and sum(sizes) > 1_000_000
