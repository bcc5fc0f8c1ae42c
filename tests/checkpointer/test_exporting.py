"""An export holds a thread's state, so that it resumes after an import."""

import json

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from chatkeep import Chatkeep
from chatkeep.langgraph import ChatkeepSaver
from chatkeep.transfer import archive, parts
from tests.checkpointer.graphs import (
    STATES,
    agent,
    chain,
    history_of,
    on,
    only_on,
    state_texts,
    stored_bytes,
    talk,
    transcript,
)
from tests.stored.contents import THREAD, graph_on, read_everything, write_everything
from tests.support.keeps import new_name
from tests.support.stores import on_store, problems


@pytest.fixture
def carry(keep, tmp_path):
    """Export one user and import that as another."""

    def carry(source, target):
        keep.user(source).export(tmp_path / "export")
        return keep.user(target).import_files(tmp_path / "export")

    return carry


def test_everything_travels_and_a_waiting_thread_resumes(new_store, tmp_path):
    write_everything(source := new_store())
    with Chatkeep(source) as old, Chatkeep(target := new_store()) as new:
        for app, name in (("default", "alice"), ("shop", "bob")):
            old.user(name, app=app).export(path := tmp_path / name)
            assert new.user(name, app=app).import_files(path)["ok"]
        then, now = read_everything(old), read_everything(new)
        assert (now["states"], now["records"]) == (then["states"], then["records"])
        assert new.user("alice").session("live").messages()[-1]["message"]["content"] == "So far"
        assert graph_on(new).invoke(Command(resume="Yes"), THREAD)["messages"][-1].content == "Yes"
        assert new.user("alice").session("graph").messages()[-1]["message"]["data"]["content"] == "Yes"
    assert on_store(target, problems) == []
    readable = [line.get("readable") for line in map(json.loads, (tmp_path / "alice").read_text().splitlines())]
    assert ["A long note. " * 50] in readable and "Book it?" in json.dumps(readable)


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("items_per_part", [3, 2000])
def test_edits_deletes_and_branches_travel_and_a_newer_export_adds_its_turns(
    keep, saver, chat, carry, location, monkeypatch, state, items_per_part
):
    monkeypatch.setattr(parts, "BATCH_ITEMS", items_per_part)
    graph, other = agent(saver, STATES[state]), new_name()
    theirs = agent(ChatkeepSaver(keep, other), STATES[state])
    talk(graph, "Oslo")
    first = graph.get_state(on()).config
    talk(graph, "Bergen")
    talk(graph, "Bodø", config=first)
    graph.update_state(on(), {"messages": [HumanMessage("Oslo S", id="Oslo")]})
    chat.delete_message("result of ai 1")
    chat.delete_message("ai 3")
    assert carry(saver.user, other)["created"] == 1
    assert history_of(theirs) == history_of(graph)
    assert carry(saver.user, other)["unchanged"] == 1

    talk(graph, "Alta")
    assert carry(saver.user, other)["updated"] == 1
    assert history_of(theirs) == history_of(graph)
    for one in (graph, theirs):
        talk(one, "Moss")
    assert state_texts(theirs) == state_texts(graph)
    assert len(keep.user(other).session("t").messages()) == len(chat.messages())
    assert on_store(location, problems) == []


@only_on("sqlite")
def test_a_thread_that_went_on_in_both_places_keeps_its_state_and_says_so(keep, saver, carry):
    ours, theirs = chain(saver), chain(ChatkeepSaver(keep, other := new_name()))
    talk(ours, "a")
    carry(saver.user, other)
    talk(theirs, "theirs")
    talk(ours, "ours")
    report = carry(saver.user, other)
    assert not report["ok"] and "graph's state" in report["failures"][0]["cause"] and report["messages_added"] == 2
    assert state_texts(theirs) == ["a", "re a", "theirs", "re theirs"]


def test_importing_again_brings_back_nothing_that_was_deleted_and_pruned(keep, saver, chat, location, tmp_path):
    class Quoting(STATES["add_messages"]):
        quote: str

    graph = chain(saver, lambda values: {"quote": values["messages"][-1].content * 100}, state=Quoting)
    graph.invoke({"messages": [HumanMessage("zqpin", id="secret")]}, on())
    talk(graph, "b")
    chat.set_summary("zqpin", through_id="b")
    keep.user(saver.user).export(path := tmp_path / "export")
    chat.delete_message("secret")
    saver.prune(["t"])
    assert keep.user(saver.user).import_files(path)["unchanged"] == 1
    assert b"zqpin" not in stored_bytes(location, saver.user) and "zqpin" not in repr(chat.context())


@only_on("sqlite")
def test_a_thread_that_runs_during_its_export_travels_as_it_was(keep, saver, carry, monkeypatch):
    async def after_a_turn(*args):
        await graph.aupdate_state(on(), {"messages": [HumanMessage("edited", id="a")]})
        await graph.ainvoke({"messages": [HumanMessage("late", id="late")]}, on())
        async for page in state_pages(*args):
            yield page

    graph, other, state_pages = chain(saver), new_name(), archive.state_pages
    talk(graph, "a")
    monkeypatch.setattr(archive, "state_pages", after_a_turn)
    assert carry(saver.user, other)["ok"]
    theirs = chain(ChatkeepSaver(keep, other))
    assert state_texts(theirs) == transcript(keep.user(other).session("t")) == ["a", "re a"]
