"""A fork's graph starts from the state as of the fork's last message."""

import operator
from typing import Annotated

import pytest
from langgraph.types import Command, interrupt

from chatkeep.formats.stand_ins import REMOVED_RESULT
from tests.checkpointer.graphs import (
    DURABILITIES,
    STATES,
    agent,
    ask,
    chain,
    echo,
    on,
    only_on,
    say,
    state_texts,
    stored_bytes,
    talk,
    transcript,
)
from tests.support.api import user
from tests.support.stores import on_store, problems


def counting(saver, state):
    class Counted(STATES[state]):
        asked: Annotated[list, operator.add]

    return chain(saver, echo, lambda values: {"asked": [values["messages"][-2].content]}, state=Counted)


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_fork_at_each_message_has_what_it_shows_and_goes_on_alone(saver, chat, state, durability):
    graph = counting(saver, state)
    talk(graph, *"abcd", durability=durability)
    said = transcript(chat)
    for count, text in enumerate(said, 1):
        fork = chat.fork(text)
        assert state_texts(graph, on(fork.id)) == transcript(fork) == said[:count]
        if text.startswith("re "):
            assert graph.get_state(on(fork.id)).values["asked"] == said[:count:2]
        if "d" not in said[:count]:  # An id that the fork left behind is free in it.
            talk(graph, "d", config=on(fork.id))
        talk(graph, "next", config=on(fork.id))
        assert state_texts(graph, on(fork.id)) == transcript(fork) == transcript(fork, branches="all")
        assert transcript(fork)[-2:] == ["next", "re next"]
    assert state_texts(graph) == transcript(chat) == said


@pytest.mark.parametrize("state", STATES)
def test_a_fork_holds_nothing_that_came_later_and_outlives_its_source(saver, chat, location, state):
    graph = counting(saver, state)
    talk(graph, "a", "b", "zqlater")
    chat.delete_message("a")
    fork = chat.fork("re b").fork("re a")
    chat.delete()
    assert b"zqlater" not in stored_bytes(location, saver.user)
    assert state_texts(graph, on(fork.id)) == ["re a"]
    assert on_store(location, problems) == []


@only_on("sqlite")
def test_a_fork_follows_its_own_branch_past_messages_from_other_doors(saver, chat):
    graph = chain(saver)
    talk(graph, "a")
    first = graph.get_state(on()).config
    talk(graph, "tea")
    [aside] = chat.append(user("aside"))
    talk(graph, "more")
    graph.invoke(ask("coffee"), first)
    assert state_texts(graph, on(chat.fork(aside["id"]).id)) == ["a", "re a", "tea", "re tea"]
    assert state_texts(graph, on(chat.fork().id)) == ["a", "re a", "coffee", "re coffee"]


def test_a_fork_of_a_thread_that_waits_can_be_answered_by_itself(saver, chat):
    drafts = []

    def draft(_):
        drafts.append(1)
        return say("draft")

    graph = chain(saver, chain(None, draft, lambda _: say(interrupt("Send it?"))))
    talk(graph, "a")
    fork = chat.fork()
    graph.invoke(Command(resume="no"), on(fork.id))
    graph.invoke(Command(resume="yes"), on())
    assert (transcript(fork), transcript(chat), drafts) == (["a", "draft", "no"], ["a", "draft", "yes"], [1])


@only_on("sqlite")
def test_a_pruned_thread_forks_with_its_later_messages_cut_and_no_call_unanswered(saver, chat):
    graph = agent(saver)
    talk(graph, "Oslo", "Bergen")
    saver.prune(["t"])
    assert state_texts(graph, on(chat.fork("ai 3").id)) == transcript(chat)[:4]
    assert state_texts(graph, on(chat.fork("ai 1").id)) == ["Oslo", "", REMOVED_RESULT]
