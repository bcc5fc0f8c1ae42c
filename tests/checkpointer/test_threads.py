"""Listing, pruning, copying and sharing threads."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint

from chatkeep import Chatkeep, errors
from chatkeep.langgraph import ChatkeepSaver
from tests.checkpointer.graphs import (
    STATES,
    ask,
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
from tests.support.keeps import new_name


def test_writes_may_come_before_their_checkpoint(saver):
    checkpoint, [message] = empty_checkpoint(), ask("early")["messages"]
    saver.put_writes(on(checkpoint_id=checkpoint["id"]), [("messages", [message])], "task")
    assert saver.get_tuple(on()) is None
    saver.put(on(), checkpoint, {"step": -1}, {})
    assert saver.get_tuple(on()).pending_writes == [("task", "messages", [message])]


@pytest.mark.parametrize("state", STATES)
def test_two_programs_take_turns_on_a_thread_and_then_race(keep_options, saver, chat, state):
    with Chatkeep(**keep_options) as second:
        graphs = [chain(one, state=STATES[state]) for one in (saver, ChatkeepSaver(second, saver.user))]
        for turn in range(4):
            talk(graphs[turn % 2], str(turn))
        assert transcript(chat) == state_texts(graphs[0]) == [f"{re}{n}" for n in range(4) for re in ("", "re ")]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda graph, texts: talk(graph, *texts), graphs, ["abc", "xyz"]))
    assert {f"{re}{text}" for text in "abcxyz" for re in ("", "re ")} <= set(transcript(chat, branches="all"))
    talk(graphs[0], "end")
    # A delta channel is replayed from its ancestors' writes, which a racing run may add to after a fork.
    compared = slice(-2, None) if state == "delta" else slice(None)
    assert transcript(chat)[compared] == state_texts(graphs[0])[compared]
    assert set(state_texts(graphs[0])) <= set(transcript(chat, branches="all"))


@pytest.mark.anyio
@pytest.mark.parametrize("state", STATES)
async def test_many_threads_run_at_once(keep, saver, state):
    graph, threads = chain(saver, state=STATES[state]), [f"t{number}" for number in range(30)]

    async def converse(thread):
        for turn in "ab":
            result = await graph.ainvoke(ask(thread + turn), on(thread))
        return [message.content for message in result["messages"]]

    expected = [[f"{re}{thread}{turn}" for turn in "ab" for re in ("", "re ")] for thread in threads]
    assert await asyncio.gather(*map(converse, threads)) == expected
    assert [transcript(keep.user(saver.user).session(thread)) for thread in threads] == expected


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_run_carries_on_through_a_prune(saver, chat, state, durability):
    def prune_and_restore(_):
        saver.prune(["t"])
        return {"messages": [HumanMessage("a", id="a")]}  # The version that the prune has just swept away.

    graph = chain(saver, state=STATES[state])
    talk(graph, "a")
    graph.update_state(on(), {"messages": [HumanMessage("edited", id="a")]})
    talk(chain(saver, prune_and_restore, echo, state=STATES[state]), "b", durability=durability)
    assert state_texts(graph) == transcript(chat) == ["a", "re a", "b", "re b"]


@only_on("sqlite")
def test_a_thread_pruned_of_everything_keeps_its_transcript_and_starts_again(saver, chat):
    graph = chain(saver)
    talk(graph, "a")
    with pytest.raises(errors.InvalidRequest, match="list of ids"):
        saver.prune("trip", strategy="delete")
    saver.prune(["t", "missing"], strategy="delete")
    assert history_of(graph) == []
    talk(graph, "b")
    assert (state_texts(graph), transcript(chat)) == (["b", "re b"], ["a", "re a", "b", "re b"])


@pytest.mark.parametrize("state", STATES)
def test_deleting_runs_leaves_later_states_whole_and_the_last_run_can_be_undone(saver, state):
    graph = chain(saver, state=STATES[state])
    for text in "abcd":
        talk(graph, text, config=on(run_id=text))
    saver.copy_thread("t", "copy")

    saver.delete_for_runs(["a", "b", "d"])

    assert {one.metadata["run_id"] for one in saver.list(None)} == {"c"}
    for thread_id in ("t", "copy"):
        talk(graph, thread_id, config=on(thread_id))
        assert state_texts(graph, on(thread_id))[::2] == ["a", "b", "c", thread_id]


def test_a_copy_outlives_its_source(keep, saver):
    graph = chain(saver, state=STATES["delta"])
    talk(graph, "a", "b", "c")
    before = history_of(graph)
    saver.copy_thread("t", "copy")
    with pytest.raises(errors.Conflict):
        saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    with pytest.raises(errors.SessionNotFound):
        saver.copy_thread("t", "another")
    assert history_of(graph, on("copy")) == before
    assert transcript(keep.user(saver.user).session("copy")) == state_texts(graph, on("copy"))


def test_users_are_kept_apart(keep):
    shared, ada, bob = ChatkeepSaver(keep), new_name(), new_name()
    graph = chain(shared)
    talk(graph, "mine", config=on(user_id=ada, run_id="r"))
    talk(graph, "his", config=on(user_id=bob, run_id="r"))
    assert state_texts(graph, on(user_id=bob)) == ["his", "re his"]
    assert state_texts(chain(shared.for_user(bob)), on(user_id=ada)) == ["his", "re his"]

    shared.for_user(bob).delete_for_runs(["r"])
    shared.for_user(bob).delete_thread("t")

    assert state_texts(graph, on(user_id=ada)) == ["mine", "re mine"]
    assert list(shared.for_user(bob).list(None)) == []
    for call in (lambda: talk(graph, "hi"), lambda: list(shared.list(None)), lambda: shared.delete_thread("t")):
        with pytest.raises(errors.InvalidRequest, match="Whose thread"):
            call()


@only_on("sqlite")
def test_apps_are_kept_apart(keep, saver):
    talk(chain(saver), "hi")
    assert list(ChatkeepSaver(keep, saver.user, app="other").list(None)) == []


def test_list_spans_threads_and_filters(saver):
    graph = chain(saver, chain(None))
    for thread_id in "tu":
        talk(graph, "hi", config={**on(thread_id), "metadata": {"o'dd key": thread_id}})
    everything = list(saver.list(None))
    ids = [one.checkpoint["id"] for one in everything]

    assert len(ids) == 12 and ids == sorted(ids, reverse=True)
    assert list(saver.list(None, filter={"o'dd key": "t"})) == list(saver.list(on())) == everything[6:]
    assert list(saver.list(None, before=everything[2].config, limit=2)) == everything[3:5]
    assert [one.metadata["step"] for one in saver.list(None, filter={"source": "input"}, limit=3)] == [-1] * 3
    assert list(saver.list(None, limit=0)) == []


@only_on("sqlite")
@pytest.mark.parametrize("state", STATES)
def test_storage_grows_linearly(saver, location, state):
    graph = chain(saver, lambda values: say(f"{len(values['messages'])} {'x' * 100}"), state=STATES[state])
    sizes = [0]
    for batch in range(3):
        talk(graph, *(f"{batch} {turn}" for turn in range(20)))
        sizes.append(len(stored_bytes(location, saver.user)))
    assert sizes[3] - sizes[2] < 1.05 * sizes[1]
