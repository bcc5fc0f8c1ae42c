"""`reply()` and `events()`, embedded and over HTTP."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from chatkeep import Chatkeep
from chatkeep.errors import ReplyEnded, SessionNotFound
from tests.support.api import assistant, named
from tests.support.servers import Server


def names(events, count):
    return [event["event"] for event in itertools.islice(events, count)]


def test_a_reply_is_followed_as_it_is_written_until_the_session_is_deleted(chat):
    events = chat.events()
    assert names(events, 1) == ["open"]
    with chat.reply(run_id="r") as reply:
        reply.write("Hel", {"content": "lo"})
        assert next(events)["data"]["id"] == reply.id
        chunk = next(events)
    assert chunk["data"]["delta"] == {"content": "Hello"}
    assert next(events)["data"] == chat.messages()[0]
    assert names(chat.events(last_event_id=chunk["id"], follow=False), 9) == ["open", "end"]
    chat.delete()
    with pytest.raises(SessionNotFound):
        next(events)


def test_an_exception_or_a_cancel_leaves_the_reply_incomplete(chat):
    with pytest.raises(KeyError), chat.reply() as reply:
        reply.write("One")
        raise KeyError
    with pytest.raises(ReplyEnded), chat.reply() as reply:
        reply.write("Two")
        assert chat.cancel() == reply.id
        reply.write("Three")
    found = [(entry["message"], entry["status"]) for entry in chat.messages()]
    assert found == [(assistant("One"), "incomplete"), (assistant("Two"), "incomplete")]


@pytest.mark.anyio
async def test_async_code_follows_a_reply_whose_lease_is_renewed_while_it_is_quiet(async_keep, user_name, monkeypatch):
    chat = await async_keep.user(user_name).session("trip")
    events = chat.events(after=0)
    async with chat.reply(lease_seconds=3) as reply:
        renewed, write = asyncio.Event(), reply.write
        loop = asyncio.get_running_loop()

        async def renew():
            await write()
            loop.call_soon_threadsafe(renewed.set)

        monkeypatch.setattr(reply, "write", renew)
        await asyncio.wait_for(renewed.wait(), 30)
        await write("Late")
        assert [(await anext(events))["event"] for _ in range(3)] == ["open", "message", "chunk"]
    assert (await anext(events))["data"]["message"] == assistant("Late")
    await events.aclose()


def test_closing_the_store_ends_a_waiting_reader(keep_options, user_name):
    with ThreadPoolExecutor() as pool, Chatkeep(**keep_options) as keep:
        events = keep.user(user_name).session("trip").events()
        next(events)
        rest = pool.submit(list, events)
        keep.user(user_name).info()
    assert rest.result() == []


def test_a_reader_resumes_by_itself_after_the_server_was_killed(sqlite_store):
    with Server(sqlite_store) as server, Chatkeep(server.url, key=server.service_key) as keep:
        chat = keep.user("alice").session("trip")
        chat.append(named("a"))
        events = chat.events(after=0)
        assert names(events, 2) == ["open", "message"]
        server.kill()
        server.start()
        chat.append(named("b"))
        assert next(events)["data"]["id"] == "b"
