"""Random operations on a graph, done alike on `ChatkeepSaver` and on LangGraph's `InMemorySaver`.

Set CHATKEEP_TEST_SEEDS for a longer search.
"""

import itertools
import os
import random

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Send, interrupt

from chatkeep.langgraph import ChatkeepSaver
from tests.checkpointer.graphs import DURABILITIES, STATES, chain, history_of, on, transcript
from tests.support.stores import on_store, problems

SEEDS = int(os.environ.get("CHATKEEP_TEST_SEEDS", "1"))
MOVES = ["answer", "answer", "edit", "remove", "summarise", "pause", "fan", "nest"]


def build(saver, state):
    """The last message names the move that the graph makes."""
    numbers = itertools.count()

    def new(text):
        return AIMessage(text, id=f"ai{next(numbers)}")

    def act(values):
        first, *_, last = values["messages"][:1] + values["messages"]
        match last.content:
            case "edit":
                return {"messages": [first.model_copy(update={"content": f"edited {next(numbers)}"}), new("done")]}
            case "remove" if first is not last:
                return {"messages": [RemoveMessage(first.id), new("done")]}
            case "summarise":
                return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), new("summary"), *values["messages"][-2:]]}
            case "pause":
                return {"messages": [new(interrupt({"about": last}))]}
        return {"messages": [new("answer")]}

    def route(values):
        last = values["messages"][-1]
        if last.content == "fan":
            return [Send("leaf", {"messages": values["messages"], "name": f"{last.id}-{at}"}) for at in range(2)]
        return "nested" if last.content == "nest" else "act"

    builder = StateGraph(state).add_node(act).add_node("nested", chain(None, act, act, state=state))
    builder.add_node("leaf", lambda sent: {"messages": AIMessage(str(len(sent["messages"])), id=sent["name"])})
    return builder.add_conditional_edges(START, route).compile(saver)


def operate(graph, seed, step):
    """Do one thing, chosen by the seed and the graph's own history alone."""
    choose = random.Random(f"{seed} {step}")
    states = list(graph.get_state_history(on()))
    kind = choose.choice(["turn"] * 4 + ["update", "fork", "replay", "back"]) if states else "turn"
    question = {"messages": [HumanMessage(choose.choice(MOVES), id=f"q{step}")]}
    durability = choose.choice(DURABILITIES)
    earlier = choose.choice(states) if states else None
    if states and states[0].interrupts and choose.random() < 0.7:
        graph.invoke(Command(resume="resumed"), on(), durability=durability)
    elif kind == "fork":
        graph.invoke(question, earlier.config, durability=durability)
    elif kind == "replay" and earlier.next:
        graph.invoke(None, earlier.config, durability=durability)
    elif kind in ("update", "back") and (start := earlier if kind == "back" else states[0]).values.get("messages"):
        target = choose.choice(start.values["messages"])
        change = choose.choice(
            [target.model_copy(update={"content": f"set {step}"}), RemoveMessage(target.id), *question["messages"]]
        )
        graph.update_state(start.config, {"messages": [change]}, as_node="act")
    else:
        graph.invoke(question, on(), durability=durability)
    return kind, durability


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_operations_leave_the_same_history(keep, saver, chat, location, state, seed, request):
    seed = f"{seed} {request.node.callspec.params['keep_options']}"
    ours, theirs = build(saver, STATES[state]), build(InMemorySaver(), STATES[state])
    done, first_times = [], {}
    for step in range(12):
        done.append(operate(theirs, seed, step))
        operate(ours, seed, step)
        now = ours.get_state(on()).values.get("messages", [])
        assert now == theirs.get_state(on()).values.get("messages", []), done

        shown = {entry["id"].partition("~")[0]: entry["message"]["data"]["content"] for entry in chat.messages()}
        assert len(shown) == len(transcript(chat)), done
        assert {one.id: shown.get(one.id) for one in now} == {one.id: one.content for one in now}, done
        times = {entry["id"]: entry["created_at"] for entry in chat.messages(branches="all")}
        assert first_times.items() <= times.items(), done
        first_times = times
        if step == 6:  # As after a restart.
            ours.checkpointer = ChatkeepSaver(keep, saver.user)

    expected = history_of(theirs)
    assert history_of(ours) == expected
    saver.copy_thread("t", "copy")
    saver.prune(["t"])
    assert ours.get_state(on()).values == expected[-1]["values"]
    assert [one["values"] for one in history_of(ours, on("copy"))] == [one["values"] for one in expected]
    assert on_store(location, problems) == []
