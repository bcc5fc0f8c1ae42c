"""Real graphs leave the same states as on LangGraph's `InMemorySaver`."""

import dataclasses
import datetime
import decimal
import enum
import operator
import uuid
from typing import Annotated, TypedDict

import pydantic
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command, Send, interrupt

from tests.checkpointer.graphs import (
    DURABILITIES,
    STATES,
    ListState,
    agent,
    ask,
    chain,
    echo,
    history_of,
    on,
    only_on,
    say,
    state_texts,
    talk,
    transcript,
)


def in_memory():
    return InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=True))


def assert_same_history(saver, build, run):
    ours, theirs = build(saver), build(in_memory())
    assert run(ours) == run(theirs)
    assert history_of(ours) == history_of(theirs) != []


@pytest.mark.anyio
@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("durability", DURABILITIES)
async def test_an_agent_with_tools_sync_and_async(saver, chat, state, durability):
    ours, theirs = agent(saver, STATES[state]), agent(in_memory(), STATES[state])
    for graph in (ours, theirs):
        for turn in range(2):
            await graph.ainvoke(ask(f"Oslo {turn}"), on(), durability=durability)
            graph.invoke(ask(f"Bergen {turn}"), on(), durability=durability)

    assert history_of(ours) == history_of(theirs)
    assert [one.values async for one in ours.aget_state_history(on())] == [
        one.values for one in theirs.get_state_history(on())
    ]
    assert transcript(chat) == state_texts(theirs) and len(transcript(chat)) == 16


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_subgraph_is_interrupted_and_resumed_without_doubling_messages(saver, chat, state, durability):
    def build(checkpointer):
        inner = chain(None, echo, lambda _: say(interrupt("Sure?")), state=STATES[state])
        return chain(checkpointer, inner, echo, state=STATES[state])

    def run(graph):
        talk(graph, "hi", durability=durability)
        paused = graph.get_state(on(), subgraphs=True).tasks[0].state.values
        return paused, graph.invoke(Command(resume="yes"), on(), durability=durability)

    assert_same_history(saver, build, run)
    assert transcript(chat) == ["hi", "re hi", "yes", "re yes"]


class StockDeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


class Tone(enum.StrEnum):
    DRY = "dry"


class Ticket(pydantic.BaseModel):
    price: decimal.Decimal


class Shout(HumanMessage):
    volume: int = 11


ODD_MESSAGES = {
    "artifact": ToolMessage("x", tool_call_id="c", id="m", artifact=[b"\xff", {1, 2}, Ticket(price="1.50"), {3: 4}]),
    "times": AIMessage("x", id="m", response_metadata={"at": datetime.date(2020, 1, 2), "u": uuid.UUID(int=1)}),
    "infinity": AIMessage("x", id="m", response_metadata={"logprob": float("-inf")}),
    "enum": AIMessage("x", id="m", additional_kwargs={"tone": Tone.DRY}),
    "subclass": Shout("x", id="m", volume=3),
    "extra field": HumanMessage("x", id="m", mood="fine"),
    "NUL": HumanMessage("a\0b", id="m\0"),
    "half an emoji": HumanMessage("cut \ud83d", id="m"),
    "long id": HumanMessage("x", id="m" * 300),
    "blocks": HumanMessage([{"type": "text", "text": "x"}, "bare", {"type": "image", "base64": "AA=="}], id="m"),
    "odd blocks": AIMessage([{"text": 5}, {"type": "text", "text": None}, {"type": 7}], id="m"),
    "broken call": AIMessage("", id="m", invalid_tool_calls=[{"name": "f", "args": "{", "id": None, "error": "e"}]),
    "large": HumanMessage("é" * 1_000_000, id="m"),
}


@pytest.mark.parametrize("kind", ODD_MESSAGES)
def test_an_odd_message_comes_back_as_it_does_from_memory(saver, chat, kind):
    def run(graph):
        graph.invoke({"messages": [ODD_MESSAGES[kind]]}, on())
        graph.invoke(ask("again"), on())
        first = graph.get_state(on()).values["messages"][0]
        return repr(first), type(first)

    assert_same_history(saver, lambda checkpointer: chain(checkpointer, lambda _: None), run)
    assert len(chat.messages()) == 2


@only_on("sqlite")
@pytest.mark.parametrize("state", [MessagesState, StockDeltaState])
@pytest.mark.parametrize(
    "given",
    [
        "hi",
        [("user", "hi")],
        [{"role": "user", "content": "hi"}],
        [{"role": "human", "content": "hi", "name": "Ada"}],
        [{"type": "human", "content": "hi"}],
        [{"role": "assistant", "content": "hi", "tool_calls": [{"name": "f", "args": {}, "id": "c"}]}],
    ],
    ids=str,
)
def test_every_spelling_of_a_message_reaches_the_transcript(saver, chat, state, given):
    chain(saver, state=state).invoke({"messages": given}, on())
    assert transcript(chat) == ["hi", "re hi"]


@only_on("sqlite")
def test_dicts_in_langchains_spellings_reach_the_transcript_and_stay_dicts(saver, chat):
    given = [
        {"role": "human", "content": "a"},
        {"type": "ai", "content": "b", "id": "b"},
        {"role": "tool", "content": "c"},
    ]
    graph = chain(saver, lambda _: None, state=ListState)
    for _ in range(2):
        graph.invoke({"messages": given}, on())
        given = []
    assert [type(one) for one in graph.get_state(on()).values["messages"]] == [dict] * 3
    assert transcript(chat) == ["a", "b", "c"]


class ModelState(pydantic.BaseModel):
    messages: Annotated[list, add_messages]
    ticket: Ticket | None = None


@dataclasses.dataclass
class DataclassState:
    messages: Annotated[list, add_messages]
    ticket: Ticket | None = None


@only_on("sqlite")
@pytest.mark.parametrize("state", [ModelState, DataclassState])
def test_state_and_input_may_be_classes(saver, chat, state):
    assert_same_history(
        saver,
        lambda checkpointer: chain(
            checkpointer, lambda values: say(f"{values.ticket.price} {len(values.messages)}"), state=state
        ),
        lambda graph: [graph.invoke(state(**ask(text), ticket=Ticket(price=2)), on()) for text in "ab"],
    )
    assert transcript(chat) == ["a", "2 1", "b", "2 3"]


@only_on("sqlite")
def test_a_delta_channel_may_have_any_reducer(saver):
    class Totals(TypedDict):
        total: Annotated[int, DeltaChannel(lambda total, writes: total + sum(writes), snapshot_frequency=3)]
        files: Annotated[dict, DeltaChannel(lambda files, writes: files | dict(writes), snapshot_frequency=4)]

    def count(values):
        return {"total": 1, "files": [f"f{values['total'] % 3}", "x" * 100 * values["total"]]}

    assert_same_history(
        saver,
        lambda checkpointer: chain(checkpointer, count, state=Totals),
        lambda graph: [graph.invoke({"total": turn}, on()) for turn in range(7)],
    )


def test_a_wide_fan_out_keeps_its_order(saver, chat):
    def build(checkpointer):
        builder = StateGraph(STATES["delta"]).add_node("leaf", lambda sent: say(f"{sent['at']} {sent['last'].id}"))
        return builder.add_conditional_edges(
            START, lambda values: [Send("leaf", {"at": at, "last": values["messages"][-1]}) for at in range(12)]
        ).compile(checkpointer)

    assert_same_history(saver, build, lambda graph: graph.invoke(ask("go"), on()))
    assert transcript(chat) == state_texts(build(saver))


@only_on("sqlite")
def test_a_message_changed_in_place_is_stored_as_changed(saver, chat):
    def redact(values):
        values["messages"][0].content += "!"
        return {"messages": values["messages"][:1]}

    graph = chain(saver, redact)
    talk(graph, "a", "b", durability="sync")
    assert state_texts(graph) == transcript(chat) == ["a!!", "b"]
    assert {"a!", "a!!"} <= {one["values"]["messages"][0].content for one in history_of(graph)[1:]}


@only_on("sqlite")
def test_the_functional_api(saver):
    def build(checkpointer):
        @task
        def answer(question):
            return AIMessage(f"re {question.content}", id=f"re {question.id}")

        @entrypoint(checkpointer)
        def workflow(given, previous=None):
            reply = answer(given["messages"][0]).result()
            return entrypoint.final(value=[reply, interrupt("Sure?")], save=[*(previous or []), reply])

        return workflow

    def run(graph):
        return [(talk(graph, text), graph.invoke(Command(resume=text), on())) for text in "ab"]

    assert_same_history(saver, build, run)


def test_large_values_and_a_long_first_checkpoint(saver, chat):
    class Documents(TypedDict):
        messages: Annotated[list, add_messages]
        pages: Annotated[list, operator.add]

    given = {"messages": [HumanMessage(str(at), id=str(at)) for at in range(1100)], "pages": [bytes(range(256)) * 8000]}
    assert_same_history(saver, lambda one: chain(one, state=Documents), lambda graph: graph.invoke(given, on()))
    assert transcript(chat) == [*map(str, range(1100)), "re 1099"]


@only_on("sqlite")
def test_a_transcript_channel_is_refused_by_langgraph(saver):
    class Beta(TypedDict):
        messages: Annotated[list, TranscriptChannel]

    with pytest.raises(Exception, match="get_transcript"):
        talk(chain(saver, state=Beta), "hi")
