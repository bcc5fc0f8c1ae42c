"""Deleted messages and threads stay deleted, whatever a graph is doing."""

import itertools
import operator
from collections import deque
from typing import Annotated, TypedDict

import pydantic
import pytest
from langchain_core.messages import AnyMessage, HumanMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

from chatkeep import Chatkeep
from chatkeep.formats.stand_ins import REMOVED_RESULT
from chatkeep.langgraph import ChatkeepSaver
from tests.checkpointer.graphs import (
    DURABILITIES,
    STATES,
    ListState,
    agent,
    chain,
    echo,
    history_of,
    on,
    only_on,
    say,
    state_texts,
    stored_bytes,
    talk,
    transcript,
)
from tests.support.api import tool_call
from tests.support.stores import files_holding, on_store, problems, wait_until

WORD = "zqcanaryword"


def secret():
    return {"messages": [HumanMessage(WORD, id="secret")]}


@pytest.mark.parametrize("state", STATES)
def test_every_version_of_a_deleted_message_is_gone_and_the_graph_resumes(saver, chat, location, state):
    def confirm(values):
        return say(interrupt({"about": values["messages"][0]}))

    graph = chain(saver, chain(None, confirm, state=STATES[state]), echo, state=STATES[state])
    graph.invoke({"messages": [{"role": "user", "content": WORD, "id": "secret"}]}, on())
    graph.invoke(Command(resume="one"), on())
    graph.update_state(on(), {"messages": [HumanMessage(f"{WORD} edited", id="secret")]})
    talk(graph, "two")
    assert WORD.encode() in stored_bytes(location, saver.user)

    chat.delete_message("secret")

    assert WORD.encode() not in stored_bytes(location, saver.user)
    assert WORD not in repr(list(saver.list(None))) + repr(history_of(graph))
    graph.invoke(Command(resume="three"), on())
    assert state_texts(graph) == transcript(chat) == ["one", "re one", "two", "three", "re three"]


@only_on("sqlite")
def test_a_delta_channel_is_rebuilt_when_a_message_that_it_removed_is_deleted(saver, chat):
    graph = chain(saver, state=STATES["delta"])
    talk(graph, "a")
    graph.update_state(on(), {"messages": [RemoveMessage("a")]})
    chat.delete_message("a")
    assert state_texts(graph) == ["re a"]


class Job(pydantic.BaseModel):
    last: AnyMessage | None = None
    messages: Annotated[list, add_messages] = []


@only_on("sqlite")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda message: Job(last=message),
        lambda message: Job(messages=[message, "and text"]),
        lambda message: {"job": [[Job(messages=[message])]]},
        lambda message: {str(at): message for at in range(300)},
        lambda message: [0] * 150 + [message] + [0] * 150,
        lambda message: deque([0, message, {"also": message}]),
        lambda message: [[[[[[[[{"deep": message}]]]]]]]],
    ],
    ids=["model field", "mixed list", "nested model", "wide dict", "wide list", "deque", "deep"],
)
def test_a_message_is_deleted_wherever_a_value_holds_it(saver, chat, location, wrap):
    builder = StateGraph(MessagesState).add_node("leaf", lambda _: None)
    builder.add_conditional_edges(START, lambda values: [Send("leaf", wrap(values["messages"][0]))])
    graph = builder.compile(saver, interrupt_before=["leaf"])
    graph.invoke(secret(), on())
    [sent] = saver.get_tuple(on()).checkpoint["channel_values"]["__pregel_tasks"]
    assert sent.arg == wrap(secret()["messages"][0])

    chat.delete_message("secret")

    assert WORD.encode() not in stored_bytes(location, saver.user)
    assert graph.invoke(None, on()) == {"messages": []}


def test_a_deleted_message_leaves_the_files(sqlite_store):
    with Chatkeep(sqlite_store) as keep:
        graph = chain(ChatkeepSaver(keep, "ada"), lambda _: say("noted"))
        graph.invoke(secret(), on())
        graph.update_state(on(), {"messages": [HumanMessage(f"{WORD} edited", id="secret")]})
    assert files_holding(sqlite_store, WORD)
    with Chatkeep(sqlite_store) as keep:
        keep.user("ada").session("t").delete_message("secret")
    assert files_holding(sqlite_store, WORD) == []


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_run_in_progress_does_not_write_a_deleted_message_back(saver, chat, location, state, durability):
    def delete_and_rewrite(values):
        chat.delete_message("secret")
        return {"messages": [*values["messages"], HumanMessage(f"{WORD} again", id="secret")]}

    chain(saver, lambda _: say("noted"), state=STATES[state]).invoke(secret(), on())
    graph = chain(saver, delete_and_rewrite, lambda _: say("done"), state=STATES[state])
    talk(graph, "next", durability=durability)

    assert WORD.encode() not in stored_bytes(location, saver.user)
    assert state_texts(graph) == transcript(chat) == ["noted", "next", "done"]


@pytest.mark.parametrize(
    ("case", "durability"),
    [("new", "sync"), ("new", "async")]
    + [(case, one) for case in ("old", "subgraph", "reused") for one in DURABILITIES],
)
def test_a_run_does_not_bring_back_its_deleted_thread(keep, saver, location, caplog, case, durability):
    def delete(_):
        if durability == "async":  # Until the run has stored its question, there may be nothing to delete.
            wait_until(lambda: WORD in state_texts(chain(saver)))
        saver.delete_thread("t")
        if case == "reused":
            talk(chain(saver), "fresh")
        return say(f"{WORD} late")

    if case != "new":
        talk(chain(saver), "earlier")
    graph = chain(saver, chain(None, delete, echo) if case == "subgraph" else delete, chain(None), echo)

    assert graph.invoke(secret(), on(), durability=durability)["messages"][-1].content.startswith("re re")

    assert WORD.encode() not in stored_bytes(location, saver.user)
    assert [one["id"] for one in keep.user(saver.user).sessions()] == (["t"] if case == "reused" else [])
    assert "had been deleted" in caplog.text and WORD not in caplog.text
    talk(chain(saver), "after")
    assert state_texts(graph) == (["fresh", "re fresh"] if case == "reused" else []) + ["after", "re after"]


def test_a_new_threads_first_request_does_not_bring_it_back_when_it_is_repeated(keep, saver, monkeypatch):
    send, repeated = keep.connection.send, []

    async def repeat_after_a_delete(request):
        if request.endpoint.method == "PUT" and not repeated:
            repeated.append(request)
            await send(request)
            await saver.adelete_thread("t")
        return await send(request)

    monkeypatch.setattr(keep.connection, "send", repeat_after_a_delete)
    talk(chain(saver), "a")
    assert repeated and keep.user(saver.user).sessions() == []


@only_on("sqlite")
def test_update_state_starts_a_deleted_thread_afresh(saver, chat, location):
    graph = chain(saver, state=STATES["delta"])
    talk(graph, "a")
    chat.delete()
    graph.update_state(on(), say("b"), as_node="n0")
    assert state_texts(graph) == transcript(chat) == ["b"]
    assert on_store(location, problems) == []


def pairs_of(messages):
    calls = [call["id"] for one in messages for call in getattr(one, "tool_calls", ())]
    return calls, [one.tool_call_id for one in messages if one.type == "tool"]


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize(
    "doomed", [["result of ai 1"], ["ai 1"], ["result of ai 1", "ai 1"], ["ai 1", "result of ai 1"]]
)
def test_deleting_a_call_or_its_result_leaves_every_call_answered(keep, saver, chat, state, doomed):
    talk(agent(saver, STATES[state]), "Oslo", "Bergen")
    for message_id in doomed:
        chat.delete_message(message_id)
    left = [entry["id"] for entry in chat.messages()]

    for graph in (agent(saver, STATES[state]), agent(ChatkeepSaver(keep, saver.user), STATES[state])):
        messages = graph.get_state(on()).values["messages"]
        calls, results = pairs_of(messages)
        assert calls == results == (["ai 5"] if "ai 1" in doomed else ["ai 1", "ai 5"])
        assert "the 08:25 to Oslo" not in [one.content for one in messages]
    talk(chain(saver, state=STATES[state]), "Bodø")
    assert pairs_of(graph.get_state(on()).values["messages"]) == (calls, results)
    assert [entry["id"] for entry in chat.messages()] == [*left, "Bodø", "re Bodø"]
    assert REMOVED_RESULT not in transcript(chat, branches="all")


@only_on("sqlite")
def test_one_of_two_parallel_results_in_plain_dicts_gets_a_stand_in(saver, chat):
    results = [{"role": "tool", "tool_call_id": name, "content": name * 2} for name in "ab"]
    calling = {"role": "assistant", "content": None, "tool_calls": [tool_call("a"), tool_call("b")]}
    graph = chain(saver, lambda _: {"messages": [calling, *results]}, state=ListState)
    graph.invoke({"messages": []}, on())
    chat.delete_message(chat.messages()[1]["id"])
    assert graph.get_state(on()).values["messages"] == [calling, results[0] | {"content": REMOVED_RESULT}, results[1]]


@pytest.mark.parametrize("state", STATES)
def test_pruning_removes_what_a_subgraph_or_an_old_step_copied(saver, chat, location, state):
    class Quoting(STATES[state]):
        quote: str

    def quote(values):
        return {"quote": values["messages"][-1].content}

    graph = chain(saver, chain(None, quote, state=Quoting), quote, state=Quoting)
    graph.invoke(secret(), on())
    talk(graph, "b")
    chat.delete_message("secret")
    assert WORD.encode() in stored_bytes(location, saver.user)
    saver.prune(["t"])
    assert WORD.encode() not in stored_bytes(location, saver.user)
    assert state_texts(graph) == ["b"] and len(list(saver.list(on()))) == 1


@only_on("sqlite")
def test_pruning_keeps_a_subgraph_that_waits_and_one_that_keeps_state(saver):
    def count(values):
        return {"visits": [1]}

    class Visits(TypedDict):
        visits: Annotated[list, operator.add]

    counter = chain(True, count, state=Visits)
    graph = chain(
        saver,
        lambda _: say(f"visit {len(counter.invoke({'visits': []})['visits'])}"),
        chain(None, lambda _: say(f"draft {next(drafts)}"), lambda _: say(interrupt("Send it?"))),
    )
    drafts = itertools.count()
    for answer in ("yes", "no"):
        graph.invoke({"messages": []}, on())
        saver.prune(["t"])
        graph.invoke(Command(resume=answer), on())
        saver.prune(["t"])
    assert state_texts(graph) == ["visit 1", "draft 0", "yes", "visit 2", "draft 1", "no"]
