"""Moving threads in from LangGraph's own checkpointers."""

from datetime import datetime

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command, interrupt

from chatkeep import errors
from chatkeep.langgraph import ChatkeepSaver
from tests.checkpointer.graphs import (
    STATES,
    ask,
    chain,
    echo,
    first_seen,
    history_of,
    on,
    only_on,
    say,
    state_texts,
    stored_bytes,
    talk,
    transcript,
)
from tests.support.api import thread


@pytest.fixture
def postgres_source(postgres):
    with PostgresSaver.from_conn_string(postgres.new_database()) as source:
        source.setup()
        yield source


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def source(request):
    if request.param == "sqlite":
        with SqliteSaver.from_conn_string(":memory:") as opened:
            yield opened
    else:
        yield InMemorySaver() if request.param == "memory" else request.getfixturevalue("postgres_source")


def answer_or_pause(values):
    return say(interrupt("Sure?")) if values["messages"][-1].content == "pause" else echo(values)


@pytest.mark.parametrize("state", STATES)
def test_a_thread_moves_with_its_times_forks_and_pending_interrupt(keep, saver, location, source, state):
    inner = chain(None, answer_or_pause, state=STATES[state])
    old, new = (chain(one, inner, state=STATES[state]) for one in (source, saver))
    talk(old, "a")
    after_a = old.get_state(on()).config
    talk(old, "b")
    talk(old, "c", config=after_a)
    talk(old, "pause")

    assert saver.import_threads(source) == 1

    chat = keep.user(saver.user).session("t", create=False)
    assert history_of(new) == history_of(old)
    assert {one["id"]: datetime.fromisoformat(one["created_at"]) for one in chat.messages(branches="all")} == {
        name: datetime.fromisoformat(first.created_at) for name, first in first_seen(old).items()
    }
    stored = stored_bytes(location, saver.user)
    saver.import_threads(source, ["t"])
    assert stored_bytes(location, saver.user) == stored
    new.invoke(Command(resume="yes"), on())
    assert state_texts(new) == transcript(chat) == ["a", "re a", "c", "re c", "pause", "yes"]


@only_on("http")
def test_what_a_pruned_source_no_longer_dates_has_no_time(saver, web, postgres_source):
    old = chain(postgres_source)
    talk(old, "a", "b")
    postgres_source.prune(["t"])
    talk(old, "c")
    talk(old, "only run", config=on("whole"), durability="exit")
    saver.import_threads(postgres_source)
    assert [one["created_at"] is None for one in thread(web, "t")] == [True] * 4 + [False] * 2
    assert [one["created_at"] is None for one in thread(web, "whole")] == [False] * 2


@only_on("sqlite")
@pytest.mark.anyio
async def test_an_async_source_is_shared_out_by_user_id(keep, user_name):
    saver, users = ChatkeepSaver(keep), [f"{user_name}-{at}" for at in range(2)]
    async with AsyncSqliteSaver.from_conn_string(":memory:") as source:
        for name in users:
            await chain(source).ainvoke(ask(name), on(name, user_id=name))
        await chain(source).ainvoke(ask("hi"), on("nobody's"))
        with pytest.raises(errors.InvalidRequest, match="nobody's"):
            await saver.aimport_threads(source)
        with pytest.raises(errors.NotFound):
            await saver.aimport_threads(source, [*users, "missing"])
        assert keep.user(users[0]).sessions() == []
        assert await saver.aimport_threads(source, users) == 2
    assert [[one["id"] for one in keep.user(name).sessions()] for name in users] == [[name] for name in users]
