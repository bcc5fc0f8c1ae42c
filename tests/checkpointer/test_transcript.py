"""What a graph's thread looks like through the history APIs."""

import json
from datetime import datetime
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from chatkeep import Chatkeep
from chatkeep.langgraph import ChatkeepSaver
from tests.checkpointer.graphs import (
    DURABILITIES,
    STATES,
    ListState,
    agent,
    chain,
    first_seen,
    on,
    only_on,
    state_texts,
    talk,
    transcript,
)
from tests.support.api import assistant, body, thread, user


def to_milliseconds(time):
    return datetime.fromisoformat(time).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@only_on("http")
@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("durability", DURABILITIES)
def test_history_gives_what_a_walk_of_the_checkpoints_gives(saver, web, state, durability):
    graph = agent(saver, STATES[state])
    for turn in range(3):
        talk(graph, f"Oslo {turn}", config=on(run_id=f"run {turn}"), durability=durability)
    seen, messages = first_seen(graph), graph.get_state(on()).values["messages"]

    shown = thread(web, "t")

    assert len(shown) == 12
    for one, message in zip(shown, messages, strict=True):
        assert (one["type"], one["content"]) == (message.type, message.content)
        assert one["created_at"] == to_milliseconds(seen[message.id].created_at)
        assert one["run_id"] == seen[message.id].metadata["run_id"]
        assert one["response_metadata"] == message.response_metadata
        assert one["tool_call_id"] == getattr(message, "tool_call_id", None)
        assert [
            (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in one["tool_calls"]
        ] == [(call["id"], call["name"], call["args"]) for call in getattr(message, "tool_calls", [])]


@only_on("http")
def test_the_other_apis_show_the_thread(saver, web):
    talk(agent(saver), "Oslo")
    number = body(web.get("/v1/sessions/t"))["number"]
    for path in ("/chat-history/sessions/t", f"/api/chat/messages/{number}", "/v1/conversations/t/items?order=asc"):
        shown = json.dumps(body(web.get(path)))
        assert shown.index('"Oslo"') < shown.rindex('"Take the 08:25 to Oslo"'), path


@pytest.mark.parametrize("state", STATES)
def test_times_survive_edits_pruning_and_reopening(store, state):
    def times(keep):
        return [(entry["id"], entry["created_at"]) for entry in keep.user("ada").session("t").messages()]

    with Chatkeep(store) as keep:
        graph = chain(ChatkeepSaver(keep, "ada"), state=STATES[state])
        talk(graph, "a", "b")
        before = times(keep)
        graph.update_state(on(), {"messages": [HumanMessage("A", id="a")]})
        assert state_texts(graph, list(graph.get_state_history(on()))[1].config)[0] == "a"
        graph.checkpointer.prune(["t"])
    with Chatkeep(store) as keep:
        talk(chain(ChatkeepSaver(keep, "ada"), state=STATES[state]), "c")
        assert times(keep)[:4] == before
        assert transcript(keep.user("ada").session("t")) == ["A", "re a", "b", "re b", "c", "re c"]


@pytest.mark.parametrize("state", STATES)
def test_the_graph_sees_its_summary_and_the_transcript_keeps_everything(saver, chat, state):
    graph = chain(saver, state=STATES[state])
    talk(graph, *map(str, range(15)))
    before, last_four = chat.messages(), graph.get_state(on()).values["messages"][-4:]

    graph.update_state(on(), {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), AIMessage("So far"), *last_four]})
    graph.update_state(on(), {"messages": [RemoveMessage("13")]})
    talk(graph, "more")

    assert state_texts(graph) == ["So far", "re 13", "14", "re 14", "more", "re more"]
    assert chat.messages()[:30] == before
    assert transcript(chat)[30:] == ["So far", "more", "re more"]


@pytest.mark.parametrize("state", STATES)
def test_time_travel_makes_a_branch_and_can_go_back_to_the_old_one(saver, chat, state):
    graph = chain(saver, state=STATES[state])
    talk(graph, "a")
    after_a = graph.get_state(on()).config
    talk(graph, "b")
    after_b = graph.get_state(on()).config

    talk(graph, "c", config=after_a)
    assert transcript(chat) == state_texts(graph) == ["a", "re a", "c", "re c"]
    assert state_texts(graph, after_b) == ["a", "re a", "b", "re b"]

    talk(graph, "d", config=after_b)
    assert transcript(chat) == state_texts(graph) == ["a", "re a", "b", "re b", "d", "re d"]
    assert len(chat.messages(branches="all")) == 8


@pytest.mark.parametrize("state", STATES)
def test_going_back_to_before_an_edit_shows_the_message_as_it_was(saver, chat, state):
    graph = chain(saver, state=STATES[state])
    talk(graph, "a")
    before = graph.get_state(on()).config
    graph.update_state(on(), {"messages": [HumanMessage("edited", id="a")]})
    graph.invoke(None, before)
    assert transcript(chat) == state_texts(graph) == ["a", "re a"]


@only_on("sqlite")
def test_a_message_appended_through_another_door_stays_in_the_transcript(saver, chat):
    graph = chain(saver)
    talk(graph, "a")
    chat.append(user("aside"))
    talk(graph, "b")
    assert transcript(chat) == ["a", "re a", "aside", "b", "re b"]
    assert state_texts(graph) == ["a", "re a", "b", "re b"]


def test_equal_messages_without_ids_are_each_kept(saver, chat):
    graph = chain(saver, lambda _: {"messages": [assistant("ok")]}, state=ListState)
    for _ in range(3):
        graph.invoke({"messages": [user("yes")]}, on())
    assert transcript(chat) == state_texts(graph) == ["yes", "ok"] * 3

    chat.delete_message(chat.messages()[2]["id"])
    assert state_texts(graph) == ["yes", "ok", "ok", "yes", "ok"]
    graph.invoke({"messages": [user("yes")]}, on())
    assert transcript(chat) == state_texts(graph) == ["yes", "ok", "ok", "yes", "ok", "yes", "ok"]


@only_on("sqlite")
@pytest.mark.parametrize("width", [2, 3, 4])
def test_a_sliding_window_of_messages_without_ids_loses_and_doubles_none(saver, chat, width):
    class Window(TypedDict):
        messages: list
        text: str

    def slide(values):
        return {"messages": [user("rules"), *[*values.get("messages", [])[1:], user(values["text"])][-width:]]}

    said = ["yes", "no", "yes", "maybe", "yes", "yes", "no", "maybe", "yes", "no"]
    graph = chain(saver, slide, state=Window)
    for text in said:
        graph.invoke({"text": text}, on())
    assert transcript(chat) == ["rules", *said]
    assert state_texts(graph) == ["rules", *said[-width:]]


@only_on("sqlite")
def test_another_channel_can_feed_the_transcript(keep, user_name, chat):
    class Notes(TypedDict):
        messages: list
        shown: list

    graph = chain(ChatkeepSaver(keep, user_name, messages_key="shown"), lambda _: None, state=Notes)
    graph.invoke({"messages": [user("scratch")], "shown": [user("hello")]}, on())
    assert transcript(chat) == ["hello"]
