"""A turn outlives its caller, and holds its place in the store for every node to see."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.chat.support import ask, call_delta, expire_leases, following, stored, streaming, wait_for_reply
from tests.support.api import body, create, entries, error, session, tool_call, user
from tests.support.model import Stall
from tests.support.servers import Server
from tests.support.stores import on_store, problems, wait_until


@contextlib.contextmanager
def stalled_turn(api, model, *steps):
    """The model has said "Hel", that is stored, and "lo" waits for the test."""
    model.will("Hel", *steps, stall := Stall(), "lo")
    with streaming(api) as events:
        wait_for_reply(api, "Hel", "streaming")
        yield stall, events


def last_error(events):
    return list(events)[-1].data["error"]["code"]


def test_a_reply_is_finished_and_stored_after_its_caller_has_gone(api, model):
    with stalled_turn(api, model) as (stall, _):
        pass
    stall.released.set()
    wait_for_reply(api, "Hello", "complete")


def test_another_node_refuses_a_second_turn_and_cancels_the_first(api, elsewhere, model):
    with stalled_turn(api, model) as (stall, events):
        refused = ask(elsewhere, user("Again"))
        assert (error(refused, 409)["code"], refused.headers["x-should-retry"]) == ("reply_in_progress", "false")
        reply_id = session(api, "s")["head_id"]
        error(api.post(f"/v1/sessions/s/replies/{reply_id}/finish"), 409)
        assert body(elsewhere.post("/v1/sessions/s/cancel")) == {"message_id": reply_id}
        assert last_error(events) == "reply_ended"
    assert stall.abandoned.wait(30)
    assert stored(api) == [("Hi", "complete"), ("Hel", "incomplete")]
    body(ask(elsewhere, user("Again")))


@pytest.mark.parametrize("what", ["session", "message"])
def test_a_deleted_reply_stops_its_model_and_stays_deleted(api, model, what):
    with stalled_turn(api, model) as (stall, events):
        if what == "session":
            body(api.delete("/v1/sessions/s"))
            create(api, "s", messages=[user("Hi")])
        else:
            body(api.delete(f"/v1/sessions/s/messages/{session(api, 's')['head_id']}"))
        assert last_error(events) == "gone"
    assert stall.abandoned.wait(30)
    assert stored(api) == [("Hi", "complete")]


def test_a_repeated_key_waits_for_the_running_turn(api, elsewhere, model):
    model.will("Hel", stall := Stall(), "lo")
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(ask, client, user("Hi"), key="k") for client in (api, elsewhere)]
        assert stall.reached.wait(30)
        wait_for_reply(api, "Hel", "streaming")
        stall.released.set()
    assert body(answers[0].result()) == body(answers[1].result())
    assert len(model.requests) == 1


def test_two_workers_together_keep_a_user_to_the_cap(store, model):
    stall = Stall()
    for _ in range(8):
        model.will(stall)
    with (
        Server(store, "--workers", 2, "--max-turns", 3, env=model.environment) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        api = server.as_user()
        answers = [pool.submit(ask, api, user("Hi"), session_id=str(number)) for number in range(8)]
        wait_until(lambda: sum(answer.done() for answer in answers) + len(model.requests) == 8)
        model.scripts.clear()
        body(ask(server.as_user(), user("Someone else")))
        stall.released.set()
        assert sorted(answer.result().status_code for answer in answers) == [200] * 3 + [429] * 5
        assert len(body(api.get("/v1/sessions"))["data"]) == 3


def test_a_killed_server_leaves_what_was_stored_and_no_locked_session(store, model):
    with Server(store, env=model.environment, upkeep=True) as server:
        api = server.as_user()
        with stalled_turn(api, model, call_delta(0, '{"to', "c1", "find_train")):
            wait_until(lambda: "tool_calls" in entries(api, "s")[-1]["message"])
            server.kill()
        expire_leases(store)
        server.start()
        wait_for_reply(api, "Hel", "incomplete")
        assert entries(api, "s")[-1]["message"]["tool_calls"] == [tool_call("c1", arguments='{"to')]
        body(ask(api, user("Go on")))
    assert on_store(store, problems) == []


def test_shutdown_ends_event_streams_lets_one_turn_finish_and_cuts_another(store, model):
    with Server(store, "--shutdown-timeout", 4, env=model.environment) as server:
        patient, stuck = server.as_user(), server.as_user()
        with (
            stalled_turn(patient, model) as (stall, _),
            stalled_turn(stuck, model) as (_, cut),
            following(patient) as events,
        ):
            server.process.terminate()
            assert last_error(events) == "overloaded"
            stall.released.set()
            assert last_error(cut) == "turn_interrupted"
        assert server.process.wait(60) == 0
        server.start()
        assert (stored(patient)[-1], stored(stuck)[-1]) == (("Hello", "complete"), ("Hel", "incomplete"))


def test_a_model_that_stalls_times_out(sqlite_store, model):
    model.will(Stall())
    with Server(sqlite_store, "--model-timeout", 0.3, env=model.environment) as server:
        assert error(ask(server.as_user(), user("Hi")), 504)["code"] == "model_timeout"
