"""Titles and summaries that the model writes in the background."""

import json

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from chatkeep import Chatkeep
from chatkeep.langgraph import ChatkeepSaver
from tests.chat.support import Reply, ask
from tests.checkpointer.graphs import summarising_agent
from tests.support.api import (
    append,
    assistant,
    body,
    change,
    create,
    entries,
    entry,
    session,
    session_path,
    tool_call,
    user,
)
from tests.support.model import DROP, GREETING, STOP, USAGE, Refusal, ScriptedModel, Stall, chunk
from tests.support.servers import Server, cli, query
from tests.support.stores import count, wait_until

BUDGET = 600
OPTIONS = ("--auto-titles", "--auto-summaries", "--context-tokens", BUDGET)
UNTITLED = "New Chat"
QUESTION, ANSWER = "Find me a train", "Take the 08:25"
EXCHANGE = [entry(user(QUESTION), id="q"), entry(assistant(ANSWER), id="a")]
SUMMARY = session_path("s", "/summary")


@pytest.fixture(scope="module")
def own_model():
    with ScriptedModel() as running:
        yield running


@pytest.fixture(scope="module")
def server(new_store, own_model):
    with Server(new_store(), *OPTIONS, env=own_model.environment, upkeep=True) as running:
        yield running


@pytest.fixture(autouse=True)
def model(own_model, server):
    """No test's sessions are left to take another's scripts."""
    own_model.scripts.clear()
    own_model.requests.clear()
    yield own_model
    settle(server)


def settle(server):
    wait_until(lambda: not count(server.store, "sessions WHERE reviewed_seq < last_seq"))


def title(api, session_id="s"):
    return session(api, session_id)["title"]


def stalled(model, *steps):
    stall = Stall()
    model.will(stall, *steps)
    return stall


def reach(stall):
    assert stall.reached.wait(60)


def quoted(request):
    """The conversation that the model was shown, as pairs of a speaker and a text."""
    return [pair for line in request["messages"][1]["content"].split("\n") for pair in json.loads(line).items()]


def usage(api):
    return [one["data"] for one in body(api.get(session_path("s", "/metrics")))["data"] if "purpose" in one["data"]]


def hits(api, word):
    return body(api.get("/v1/search", params={"q": word}))["data"]


def keep_of(server, api):
    return Chatkeep(server.url, key=server.service_key), api.headers["x-on-behalf-of"]


def through_append(server, api):
    create(api, "s")
    append(api, "s", {"role": "system", "content": "Be brief."}, user(QUESTION))
    append(api, "s", assistant(GREETING))
    return "s"


def through_a_streamed_reply(server, api):
    create(api, "s", messages=[user(QUESTION)])
    body(Reply(api).write(GREETING).finish())
    return "s"


def through_completions(server, api):
    body(ask(api, user(QUESTION)))
    return "s"


def through_agent(server, api):
    assert api.post("/agent/travel/chat", json={"message": QUESTION}).status_code == 200
    return "default"


def through_conversations(server, api):
    return body(api.post("/v1/conversations", json={"items": [user(QUESTION), assistant(GREETING)]}))["id"]


def through_langgraph(server, api):
    keep, name = keep_of(server, api)
    builder = StateGraph(MessagesState).add_node("guide", lambda state: {"messages": [("ai", GREETING)]})
    with keep:
        graph = builder.add_edge(START, "guide").compile(checkpointer=ChatkeepSaver(keep, name))
        graph.invoke({"messages": [("user", QUESTION)]}, {"configurable": {"thread_id": "s"}})
    return "s"


@pytest.mark.parametrize(
    "door",
    [
        through_append,
        through_a_streamed_reply,
        through_completions,
        through_agent,
        through_conversations,
        through_langgraph,
    ],
)
def test_a_title_follows_the_first_exchange_from_every_door_and_is_written_once(server, api, model, door):
    session_id = door(server, api)
    settle(server)
    assert title(api, session_id) == GREETING
    assert quoted(model.requests[-1]) == [("user", QUESTION), ("assistant", GREETING)]
    model.requests.clear()
    append(api, session_id, user("And back?"), assistant("At six"))
    settle(server)
    assert not model.requests


def test_a_title_waits_for_an_answer_in_words(server, api, model):
    create(api, "s", messages=[user(QUESTION), {"role": "assistant", "tool_calls": [tool_call("c")]}])
    settle(server)
    assert not model.requests
    append(api, "s", {"role": "tool", "tool_call_id": "c", "content": "08:25"}, assistant(f"<think>Hm</think>{ANSWER}"))
    settle(server)
    assert [quoted(one) for one in model.requests] == [[("user", QUESTION), ("assistant", ANSWER)]]


@pytest.mark.parametrize(
    "steps",
    [
        ['**Title:** "Trains north".\nI hope that helps.'],
        ["<think>\nThe user wants", " a train.\n</think>\n\nTrains north"],
        ["The template opened this.</think>Trains north"],
        ["[THINK]Hm[/THINK]Trains north"],
        [{"reasoning_content": "Hm"}, "Trains\0 north"],
    ],
)
def test_only_the_title_is_kept_of_an_answer(server, api, model, steps):
    model.will(*steps)
    create(api, "s", messages=EXCHANGE)
    settle(server)
    assert title(api) == "Trains north"


def test_a_persons_title_stays_even_if_it_is_set_while_the_model_answers(server, api, model):
    create(api, "named", title=QUESTION, messages=EXCHANGE)
    stall = stalled(model, "Trains")
    create(api, "s", messages=EXCHANGE)
    reach(stall)
    change(api, "s", title="Mine")
    stall.released.set()
    settle(server)
    assert (title(api, "named"), title(api), len(model.requests)) == (QUESTION, "Mine", 1)


def test_a_renamed_session_keeps_its_title_when_its_messages_go(server, api):
    create(api, "s", messages=EXCHANGE)
    settle(server)
    change(api, "s", title="Mine")
    api.delete(session_path("s", "/messages")).raise_for_status()
    assert title(api) == "Mine"


def test_two_servers_write_each_title_once(server, api, model):
    with Server(server.store, *OPTIONS, env=model.environment) as second:
        stalls = [stalled(model, "Trains") for _ in range(6)]  # More than one server takes on.
        for at in range(12):
            create(api, f"s{at}", messages=EXCHANGE)
        for stall in stalls:
            reach(stall)
        for stall in stalls:
            stall.released.set()
        settle(second)
    assert len(model.requests) == 12 and UNTITLED not in {title(api, f"s{at}") for at in range(12)}


def test_a_turn_does_not_wait_for_a_stalled_review(server, api, model):
    model.will(ANSWER)
    stall = stalled(model, "Trains")
    body(ask(api, user(QUESTION)))
    reach(stall)
    assert body(ask(api, user("And back?")))["choices"][0]["message"]["content"] == GREETING
    assert title(api) == QUESTION
    stall.released.set()
    settle(server)
    assert title(api) == "Trains"


@pytest.mark.parametrize(
    ("failure", "charged"),
    [
        ([Refusal(400, b'{"error": {"message": "zqsaid is not allowed"}}')], 1),
        (["zqhalf", DROP], 1),
        (["<think>zqthought that never ends"], 2),
        (["zqthought that meets the cap", chunk({}, "length"), STOP], 2),
    ],
)
def test_a_failure_is_logged_without_text_and_tried_again(server, api, model, failure, charged):
    model.will(*failure)
    model.will("zqtitle")
    logged = len(server.log)
    create(api, "s", messages=[user("zqsaid"), assistant("zqanswered")])
    settle(server)
    assert (title(api), len(usage(api))) == ("zqtitle", charged)
    assert "writing a title or a summary failed" in server.log[logged:] and "zq" not in server.log


def delete(message_id, session_id="s"):
    return lambda api: api.delete(session_path(session_id, f"/messages/{message_id}")).raise_for_status()


def replace(message_id, message):
    return lambda api: body(api.put(session_path("s", f"/messages/{message_id}"), json={"message": message}))


def clear(api):
    api.delete(session_path("s", "/messages")).raise_for_status()


def reset(api):
    body(api.post("/agent/travel/reset", json={"session_id": "s"}))


removals = pytest.mark.parametrize(
    "remove",
    [delete("q"), delete("a"), replace("q", user("A bus")), replace("a", assistant("No")), clear, reset],
    ids=["delete-question", "delete-answer", "replace-question", "replace-answer", "clear", "reset"],
)


@removals
def test_a_title_goes_with_its_messages_and_leaves_search(server, api, model, remove):
    model.will("zqtitle")
    create(api, "s", messages=EXCHANGE)
    settle(server)
    assert len(hits(api, "zqtitle")) == 1
    remove(api)
    assert (title(api), hits(api, "zqtitle")) == (UNTITLED, [])
    append(api, "s", user("A ferry"), assistant("At noon"))
    settle(server)
    assert title(api) == GREETING


@removals
def test_a_title_is_not_stored_if_its_messages_go_while_the_model_answers(server, api, model, remove):
    stall = stalled(model, "zqtitle")
    create(api, "s", messages=EXCHANGE)
    reach(stall)
    remove(api)
    stall.released.set()
    append(api, "s", user("A ferry"), assistant("At noon"))
    settle(server)
    assert title(api) == GREETING


def test_a_title_outlives_later_messages_and_goes_from_a_fork_with_the_forks_own(server, api):
    create(api, "s", messages=[*EXCHANGE, entry(user("And back?"), id="later")])
    settle(server)
    body(api.post(session_path("s", "/fork"), json={"id": "fork"}), 201)
    delete("later")(api)
    settle(server)
    assert title(api, "fork") == GREETING
    delete("a", "fork")(api)
    assert (title(api), title(api, "fork")) == (GREETING, UNTITLED)


def turns(first, last):
    """Some eight of these fill the budget."""
    speakers = {"Question": user, "Answer": assistant}
    return [say(f"{kind} {at}:" + " word" * 20) for at in range(first, last) for kind, say in speakers.items()]


def start_long(api, *leading):
    create(api, "s", title="Mine", messages=[*leading, *EXCHANGE, *turns(0, 10)])


def context(api):
    return body(api.get(session_path("s", "/context"), params={"max_tokens": BUDGET}))


def test_a_summary_covers_what_the_window_drops_and_rolls_on(server, api, model):
    for at in range(40):
        model.will(f"<think>Hm</think>Gist {at}")
    start_long(api, {"role": "system", "content": "Be brief."})
    settle(server)
    append(api, "s", *turns(10, 40))
    settle(server)
    calls = [quoted(one) for one in model.requests]
    assert [one[0] for one in calls[1:]] == [("summary", f"Gist {at}") for at in range(len(calls) - 1)]
    found = context(api)
    system, summary, *kept = [one["content"] for one in found["messages"]]
    assert (system, found["dropped"]) == ("Be brief.", 0) and summary.endswith(f"\nGist {len(calls) - 1}")
    read = [text for call in calls for speaker, text in call if speaker != "summary"]
    assert len(calls) > 2 and [*read, *kept] == [one["message"]["content"] for one in entries(api, "s")][1:]
    model.scripts.clear()
    body(ask(api, user("So?")))
    assert summary in model.requests[len(calls)]["messages"][1]["content"]


def test_a_summary_of_a_tool_loop_reads_its_steps_and_leaves_the_task(server, api, model):
    steps = []
    for at in range(12):
        steps.append({"role": "assistant", "tool_calls": [tool_call(f"c{at}")], "reasoning_content": "zqthought"})
        steps.append({"role": "tool", "tool_call_id": f"c{at}", "content": f"Result {at}" + " word" * 20})
    create(api, "s", title="Mine", messages=[user(QUESTION), *steps])
    settle(server)
    assert [speaker for speaker, _ in quoted(model.requests[0])][:3] == ["user", "tool call", "tool result"]
    assert "Result 0" in str(model.requests[0]) and "zqthought" not in str(model.requests)
    found = context(api)
    assert (found["dropped"], found["messages"][1]) == (0, user(QUESTION))


def test_titles_and_summaries_count_as_usage(server, api, model):
    create(api, "s", messages=turns(0, 10))
    settle(server)
    purposes = ["title"] + ["summary"] * (len(model.requests) - 1)
    assert "summary" in purposes
    assert usage(api) == [{"model": "small", "purpose": purpose, **USAGE} for purpose in purposes]


def test_a_refused_title_does_not_hold_up_the_summary(server, api, model, monkeypatch):
    monkeypatch.setattr(model, "find_fault", lambda request, _: "a title" in str(request) and "Refused")
    create(api, "s", messages=turns(0, 10))
    wait_until(lambda: api.get(SUMMARY).is_success)
    assert title(api) == UNTITLED
    change(api, "s", title="Mine")


@removals
@pytest.mark.parametrize("is_answering", [False, True])
def test_a_summary_goes_with_its_messages(server, api, model, remove, is_answering):
    stall = stalled(model, "zqgist")
    start_long(api)
    reach(stall)
    if not is_answering:
        stall.released.set()
        settle(server)
        assert body(api.get(SUMMARY))["content"]
    remove(api)
    assert api.get(SUMMARY).status_code == 404
    model.requests.clear()
    stall.released.set()
    append(api, "s", *turns(10, 20))
    settle(server)
    assert model.requests and "zqgist" not in str([model.requests, context(api)])


def test_a_summary_that_a_caller_sets_meanwhile_stays_until_more_is_dropped(server, api, model):
    stall = stalled(model, "Late")
    start_long(api)
    reach(stall)
    theirs = body(api.put(SUMMARY, json={"content": "Theirs", "through_id": entries(api, "s")[-3]["id"]}))
    stall.released.set()
    settle(server)
    assert (body(api.get(SUMMARY)), len(model.requests)) == (theirs, 1)
    append(api, "s", *turns(10, 20))
    settle(server)
    assert quoted(model.requests[1])[:2] == [("summary", "Theirs"), ("user", turns(9, 10)[0]["content"])]


def test_a_graph_that_summarises_within_the_budget_is_left_to_it(server, api, model):
    keep, name = keep_of(server, api)
    create(api, "s", title="Mine")
    with keep:
        agent = summarising_agent(ChatkeepSaver(keep, name))
        for question in turns(0, 16)[::2]:
            agent.invoke({"messages": [question]}, {"configurable": {"thread_id": "s"}})
    settle(server)
    assert "zqgist" in body(api.get(SUMMARY))["content"] and not model.requests


def test_a_frameworks_summary_that_opens_the_session_is_carried_on(server, api, model):
    data = {"content": "Theirs", "additional_kwargs": {"lc_source": "summarization"}}
    start_long(api, {"type": "human", "data": data})
    settle(server)
    assert quoted(model.requests[0])[:2] == [("summary", "Theirs"), ("user", QUESTION)]


def test_shutdown_abandons_a_stalled_review_and_the_next_start_takes_it_up(store, model):
    stall = stalled(model)
    with Server(store, *OPTIONS, env=model.environment) as running:
        api = running.as_user()
        create(api, "s", messages=EXCHANGE)
        reach(stall)
        assert running.stop() == 0 and stall.abandoned.wait(60)
        running.start()
        settle(running)
        assert title(api) == GREETING and "Traceback" not in running.log


@pytest.mark.parametrize(("option", "purpose"), [("--auto-titles", "title"), ("--auto-summaries", "summary")])
def test_each_is_off_by_default_and_an_idle_session_is_left_alone(store, model, option, purpose):
    with Server(store, "--context-tokens", BUDGET, env=model.environment) as plain:
        api = plain.as_user("ann")
        for session_id in ("idle", "s"):
            create(api, session_id, messages=turns(0, 10))
        body(ask(api, user(QUESTION)))
        assert plain.stop() == 0 and len(model.requests) == 1
        assert not count(store, "sessions WHERE reviewed_seq > 0 OR review_after <> ''")
        query(store, "UPDATE sessions SET updated_at = '2020' || substr(updated_at, 5) WHERE id = 'idle'")
    with Server(store, option, "--context-tokens", BUDGET, env=model.environment) as running:
        api = running.as_user("ann")
        wait_until(lambda: count(store, "sessions WHERE reviewed_seq < last_seq") == 1)
        assert {one["purpose"] for one in usage(api)} == {purpose} and title(api, "idle") == UNTITLED


def test_a_reviewed_store_is_checked_copied_and_erased(store, new_store, model):
    copy = new_store()
    with Server(store, *OPTIONS, env=model.environment) as running:
        api = running.as_user("ann")
        create(api, "s", messages=[*EXCHANGE, *turns(0, 10)])
        settle(running)
        cli("copy", "--db", store, copy)
        for each in (store, copy):
            cli("check", "--db", each)
        stall = stalled(model, "Late")
        create(api, "other", messages=EXCHANGE)
        reach(stall)
        cli("erase", "--db", store, "--user", "ann", "--yes")
        stall.released.set()
        assert running.stop() == 0
    assert [count(store, table) for table in ("sessions", "summaries", "metrics")] == [0, 0, 0]
    with Chatkeep(copy) as keep:
        chat = keep.user("ann").session("s")
        assert (chat.info()["title"], chat.summary()["content"]) == (GREETING, GREETING)
        chat.delete_message("a")
        assert (chat.info()["title"], count(copy, "summaries")) == (UNTITLED, 0)
