"""A saver remembers the messages that it last loaded, and the graph can never tell."""

import contextlib
import random

import apsw
import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage

from chatkeep import Chatkeep
from chatkeep.langgraph import ChatkeepSaver, message_cache
from tests.checkpointer.graphs import STATES, ListState, chain, history_of, on, only_on, state_texts, talk, texts_of


@pytest.fixture
def answers(keep, monkeypatch):
    """Every answer that the store gives."""
    given, send = [], keep.connection.send

    async def send_and_note(request):
        given.append(await send(request))
        return given[-1]

    monkeypatch.setattr(keep.connection, "send", send_and_note)
    return given


@pytest.mark.parametrize("state", [*STATES.values(), ListState])
def test_a_turn_does_not_read_the_earlier_messages_again(saver, answers, state):
    graph = chain(saver, state=state)
    graph.invoke({"messages": [{"role": "user", "content": "quokka"}, HumanMessage("wombat")]}, on())
    talk(graph, *"abcdefgh")
    answers.clear()
    assert texts_of(graph.invoke({"messages": [HumanMessage("z")]}, on()))[:2] == ["quokka", "wombat"]
    assert b"re h" in b"".join(answers)
    assert not [answer for answer in answers if b"quokka" in answer or b"wombat" in answer]


@only_on("sqlite")
@pytest.mark.parametrize("state", STATES)
def test_each_load_has_objects_of_its_own(saver, state):
    graph = chain(saver, state=STATES[state])
    first = AIMessage([{"type": "text", "text": "one"}], id="1", response_metadata={"usage": {"tokens": 1}})
    graph.invoke({"messages": [first.model_copy(deep=True), HumanMessage("two")]}, on())
    for _ in range(3):
        loaded = graph.get_state(on()).values["messages"][0]
        assert loaded == first
        loaded.content[0]["text"], loaded.response_metadata["usage"]["tokens"], loaded.note = "changed", 2, "new"


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("seed", range(3))
def test_it_loads_what_a_new_saver_loads_whatever_others_do(keep, saver, chat, state, seed):
    def fresh():
        return chain(ChatkeepSaver(keep, saver.user), state=STATES[state])

    def any_id():
        return chance.choice(fresh().get_state(on()).values["messages"]).id

    def any_checkpoint():
        return chance.choice(list(fresh().get_state_history(on()))).config

    chance, watcher = random.Random(seed), chain(saver, state=STATES[state])
    changes = [
        lambda: None,
        lambda: chat.delete_message(any_id()),
        lambda: fresh().update_state(on(), {"messages": [AIMessage("rewritten", id=any_id())]}),
        lambda: fresh().update_state(on(), {"messages": [RemoveMessage(any_id())]}),
        lambda: talk(fresh(), f"fork {step}", config=any_checkpoint()),
        lambda: saver.prune(["t"]),
        lambda: saver.prune(["t"], strategy="delete"),
        chat.delete,
    ]
    for step, change in enumerate(chance.sample(changes, len(changes))):
        talk(fresh(), f"a{step}", f"b{step}")
        assert watcher.get_state(on()).values == fresh().get_state(on()).values
        change()
        assert watcher.get_state(on()).values == fresh().get_state(on()).values
    assert history_of(watcher) == history_of(fresh())


def test_an_earlier_checkpoint_has_the_messages_that_the_latest_dropped(saver):
    graph = chain(saver)
    talk(graph, "a", "b")
    whole = graph.get_state(on()).config
    graph.update_state(on(), {"messages": [RemoveMessage("a")]})
    assert state_texts(graph) == ["re a", "b", "re b"]
    assert state_texts(graph, whole) == ["a", "re a", "b", "re b"]


def test_a_store_restored_from_a_backup_is_read_afresh(sqlite_store):
    with (
        Chatkeep(sqlite_store) as keep,
        contextlib.closing(apsw.Connection(":memory:")) as backup,
    ):
        graph = chain(ChatkeepSaver(keep, "ada"))
        talk(graph, "kept")
        with contextlib.closing(apsw.Connection(str(sqlite_store))) as live:
            live.set_busy_timeout(30_000)
            copy(live, backup)
            talk(graph, "lost")
            assert state_texts(graph)[-1] == "re lost"
            copy(backup, live)
        talk(chain(ChatkeepSaver(keep, "ada")), "new", "newer")
        assert state_texts(graph) == ["kept", "re kept", "new", "re new", "newer", "re newer"]


def copy(source, target):
    with target.backup("main", source, "main") as copying:
        copying.step()


@only_on("sqlite")
def test_the_thread_used_longest_ago_is_forgotten_first(keep, user_name, answers, monkeypatch):
    monkeypatch.setattr(message_cache, "_MOST_BYTES", 50_000)
    graph = chain(ChatkeepSaver(keep, user_name), lambda _: {"messages": [AIMessage("ok")]})
    for name in "abc":
        graph.invoke({"messages": [HumanMessage(name * 20_000)]}, on(name))
        graph.get_state(on(name))
    answers.clear()
    for name in "cba":
        assert state_texts(graph, on(name)) == [name * 20_000, "ok"]
    assert [len(answer) > 20_000 for answer in answers] == [False, False, True]
