"""Small graphs, and ways to look at what they leave behind."""

import itertools
import operator
import zlib
from base64 import b64decode
from typing import Annotated, TypedDict

import msgspec
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import InjectedToolCallId
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition

from chatkeep.history.checkpoints.compression import inflate
from chatkeep.history.checkpoints.rows import Thread
from chatkeep.history.sessions.rows import SessionRow
from tests.support.servers import query


def add_batches(messages, writes):
    for write in writes:
        messages = add_messages(messages, write)
    return messages


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(add_batches, snapshot_frequency=5)]


class ListState(TypedDict):
    messages: Annotated[list, operator.add]


STATES = {"add_messages": MessagesState, "delta": DeltaState}
DURABILITIES = ["sync", "async", "exit"]


def on(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def ask(text):
    """An input whose message has its text as its id."""
    return {"messages": [HumanMessage(text, id=text)]}


def say(text):
    return {"messages": [AIMessage(text, id=text)]}


def echo(state):
    return say(f"re {state['messages'][-1].content}")


def chain(saver, *nodes, state=MessagesState):
    """A graph that runs the nodes in order. By default it answers "x" with "re x"."""
    builder, previous = StateGraph(state), START
    for place, node in enumerate(nodes or [echo]):
        builder.add_node(f"n{place}", node, input_schema=state).add_edge(previous, f"n{place}")
        previous = f"n{place}"
    return builder.compile(saver)


def talk(graph, *texts, config=None, **options):
    for text in texts:
        graph.invoke(ask(text), config or on(), **options)


def texts_of(values):
    return [one["content"] if isinstance(one, dict) else one.content for one in values.get("messages", [])]


def state_texts(graph, config=None):
    return texts_of(graph.get_state(config or on()).values)


def transcript(chat, **options):
    return [entry["message"].get("data", entry["message"])["content"] for entry in chat.messages(**options)]


def history_of(graph, config=None):
    """Every state of a thread, oldest first, without the ids and times that differ between two runs."""
    states = list(graph.get_state_history(config or on()))[::-1]
    places = {state.config["configurable"]["checkpoint_id"]: place for place, state in enumerate(states)}
    return [
        {
            "values": state.values,
            "next": state.next,
            "step": (state.metadata.get("source"), state.metadata["step"]),
            "parent": state.parent_config and places.get(state.parent_config["configurable"]["checkpoint_id"]),
            "tasks": [(task.name, task.result, [one.value for one in task.interrupts]) for task in state.tasks],
        }
        for state in states
    ]


def stored_bytes(store, user):
    """All that a user's threads hold, with whatever is deflated or in base64 unpacked."""
    of_user = f"WHERE owner IN (SELECT id FROM owners WHERE user_name = '{user}')"
    changed_with_time = {"indexed_seq", "title_segment", "written_at"}
    columns = {*SessionRow.__struct_fields__, *Thread.__struct_fields__[1:]} - changed_with_time
    selects = (f"{', '.join(sorted(columns))} FROM sessions", "* FROM messages")
    found = [repr(row).encode() for select in selects for row in query(store, f"SELECT {select} {of_user}")]
    for (state,) in query(store, f"SELECT state FROM checkpoints {of_user}"):
        found.append(inflate(msgspec.msgpack.decode(state)[1]))
    found += [inflate(writes) for (writes,) in query(store, f"SELECT writes FROM checkpoint_writes {of_user}")]
    for (body,) in query(store, f"SELECT body FROM pieces {of_user} AND body IS NOT NULL"):
        piece = msgspec.json.decode(body)
        if piece["format"] == "blob":
            found.append(zlib.decompress(b64decode(piece["message"])))
        else:
            found += [body, b64decode(piece["message"].get("chatkeep_exact", [""])[-1])]
    return b"\n".join(sorted(found))


def only_on(kind):
    """For tests in which the other kinds of store could make no difference."""
    return pytest.mark.parametrize("keep_options", [kind], indirect=True, scope="session")


class ScriptedModel(BaseChatModel):
    """Looks up a train for each question, then gives the tool's answer."""

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None):
        last, name = messages[-1], f"ai {len(messages)}"
        calls = [{"name": "find_train", "args": {"to": last.content}, "id": name}] if last.type == "human" else []
        text = "" if calls else f"Take {last.content}"
        reply = AIMessage(text, id=name, tool_calls=calls, response_metadata={"model_name": name})
        return ChatResult(generations=[ChatGeneration(message=reply)])


def find_train(to: str, call_id: Annotated[str, InjectedToolCallId]):
    """Find a train."""
    return ToolMessage(f"the 08:25 to {to}", tool_call_id=call_id, id=f"result of {call_id}")


def agent(saver, state=MessagesState):
    builder = StateGraph(state).add_node("tools", ToolNode([find_train]))
    builder.add_node("model", lambda values: {"messages": [ScriptedModel().invoke(values["messages"])]})
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile(saver)


def first_seen(graph, config=None):
    """By message id, the oldest state that holds it."""
    return {one.id: state for state in graph.get_state_history(config or on()) for one in state.values["messages"]}


def summarising_agent(saver):
    summariser = GenericFakeChatModel(messages=(f"zqgist {at}" for at in itertools.count()))
    middleware = SummarizationMiddleware(summariser, trigger=("messages", 7), keep=("messages", 3))
    model = GenericFakeChatModel(messages=(f"Answer {at}" for at in itertools.count()))
    return create_agent(model, middleware=[middleware], checkpointer=saver)
